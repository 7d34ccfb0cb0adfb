"""Which fixed features suit a user's images: `ridge` on small samples of three datasets, read as a user's own data.

`--data` names a folder with `cifar10/`, `eurosat/` and `mnist/`. The default was chosen by these figures, so the
models are judged on held-out training images, and no test image is used.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from analysis.trials import start
from earl_ray import ContinualClassifier
from earl_ray.console.text import table
from earl_ray.datasets.assets import AssetLoader
from earl_ray.samples.dataset import Split, take
from earl_ray.settings.backbones import PATCH_FILTERS, PATCHES
from earl_ray.testing.trials import CPU, finish

_DINO = "hf:facebook/dinov2-small"
FEATURES: dict[str, dict[str, Any]] = {
    "patches": {"backbone": PATCHES},
    "ResNet-18": {"backbone": "timm:resnet18.a1_in1k"},
    "DINOv2-small": {"backbone": _DINO, "inner_layers": 0},
    "DINOv2-small, inner layers": {"backbone": _DINO, "inner_layers": 3},
}
CASES: dict[str, dict[str, Any]] = {
    "15 a class": {"train_per_class": 15},
    "50 a class": {},
    "50, 40% noise": {"noise_rate": 0.4},
}
# Photographs, satellite images and handwriting, each with its images' side.
_SIDES = {"cifar10": 32, "eurosat": 64, "mnist": 28}
# Of each class, this many images are there to train on, and as many are held out.
_OF_A_CLASS = 50
# One batch of an encoder on a CPU.
_IMAGES_TO_TIME = 32


def measure(data: str | None, seeds: int = 3) -> str:
    """FAA on each dataset, and the time that each kind of features takes."""
    if data is None:
        return "This benchmark needs --data."
    with threadpool_limits(1):
        scores = [line for name in _SIDES for line in lines_for(Path(data), name, seeds)]
        times = [[features, f"{milliseconds(given):.0f}"] for features, given in FEATURES.items()]
    return "\n\n".join([table(["data", "features", *CASES], scores), table(["features", "CPU ms an image"], times)])


def lines_for(data: Path, name: str, seeds: int) -> Iterator[list[str]]:
    """A line for each kind of features."""
    train = AssetLoader().dataset({"dataset": name, "data": str(data / name)}, _SIDES[name]).train
    (x_train, y_train), (x_held_out, y_held_out) = _share(train, 0), _share(train, 1)
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "images.npz")
        np.savez(file, x_train=x_train, y_train=y_train, x_test=x_held_out, y_test=y_held_out)
        for features, given in FEATURES.items():
            yield [name, features, *(faa(file, seeds, **given, **case) for case in CASES.values())]


def _share(split: Split, number: int) -> tuple[np.ndarray, np.ndarray]:
    """Random images of each class, with their labels. Shares of different numbers have none in common."""
    order = np.random.default_rng(0).permutation(len(split.labels))
    by_class = [order[split.labels[order] == label] for label in np.unique(split.labels)]
    ids = np.sort(np.concatenate([each[number * _OF_A_CLASS :][:_OF_A_CLASS] for each in by_class]))
    return np.asarray(take(split.inputs, ids)), split.labels[ids]


def faa(file: Path, seeds: int, **given: Any) -> str:
    """The mean and the deviation over seeds, which draw the subset, the noise and the random features."""
    rows = [finish(start(CPU, data=str(file), method="ridge", seed=seed, **given)).row for seed in range(seeds)]
    faas = [row["faa"] for row in rows]
    return f"{statistics.fmean(faas):.1f} ± {statistics.stdev(faas):.1f}"


def milliseconds(given: dict[str, Any]) -> float:
    """The CPU time to predict one image of 32 pixels. `patches` has all its filters, as on a large dataset."""
    images = np.random.default_rng(0).integers(256, size=(_IMAGES_TO_TIME, 32, 32, 3), dtype=np.uint8)
    filters: dict[str, Any] = {"patch_filters": PATCH_FILTERS} if given["backbone"] == PATCHES else {}
    model = ContinualClassifier(**given, **filters).fit(images[:4], [0, 1, 0, 1])
    # The first call builds the encoder.
    model.predict(images[:1])
    began = time.process_time()
    model.predict(images)
    return 1000 * (time.process_time() - began) / len(images)
