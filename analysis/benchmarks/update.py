"""Tasks 1 to 3, then an update with 4 and 5, against one run on all five: a tenth of Fashion-MNIST, as PNG files."""

import io
import statistics
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import earl_ray
from earl_ray.cli import main
from earl_ray.console.text import table
from earl_ray.datasets.sources import load_dataset
from earl_ray.protocol.stream import noisy_labels
from earl_ray.samples.dataset import Split
from earl_ray.settings.resolve import resolve


def measure(fashion: str | None, seeds: int = 3) -> str:
    dataset = load_dataset("fashion_mnist", fashion)
    labels = noisy_labels(dataset, resolve({"dataset": "fashion_mnist", "noise_rate": 0.4, "train_per_class": 600}))
    test = _as_table(dataset.test, dataset.test.labels, np.arange(3000), "test")
    samples, lines = pd.concat([_as_table(dataset.train, labels, np.flatnonzero(labels >= 0), "train"), test]), []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for name, part in (("all", samples), ("old", samples.query("label < 6")), ("new", samples.query("label >= 6"))):
            part.to_parquet(f"{name}.parquet", index=False)
        test.to_parquet("test.parquet")
        for method in ("earl", "earl_plus"):
            runs = [[_accuracy(method, seed, updated, test) for seed in range(seeds)] for updated in (False, True)]
            lines.append([method, *(f"{statistics.fmean(each):.1f} ± {statistics.stdev(each):.1f}" for each in runs)])
    return table(["method", "one run", "updated"], lines)


def _as_table(split: Split, labels: np.ndarray, rows: np.ndarray, role: str) -> pd.DataFrame:
    def png(pixels: np.ndarray) -> bytes:
        Image.fromarray(pixels[..., 0]).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    return pd.DataFrame({"image": map(png, split.array[rows]), "label": labels[rows], "split": role})


def _accuracy(method: str, seed: int, updated: bool, test: pd.DataFrame) -> float:
    (here := Path(f"{method}-{seed}-{updated}")).mkdir()
    part = {"data": "old.parquet", "tasks": 3} if updated else {"data": "all.parquet", "tasks": 5}
    schedule = {"backbone": "mlp", "epochs": 10, "lr": 0.01, "buffer_size": 500}
    earl_ray.run(dataset="custom", method=method, seed=seed, save_model=True, store=here / "store", **part, **schedule)
    commands = [
        f"export {here}/store --out {here}/first",
        *[f"update {here}/first new.parquet --out {here}/second --set tasks=2"] * updated,
        f"predict {here}/{'second' if updated else 'first'} test.parquet --out {here}/out.csv",
    ]
    with redirect_stdout(io.StringIO()):
        assert all(main(command.split()) == 0 for command in commands)
    return 100 * float(np.mean(pd.read_csv(here / "out.csv").prediction.to_numpy() == test.label.to_numpy()))
