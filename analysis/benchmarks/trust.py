"""Whether a model's probabilities, novelty and audit can be trusted, on real data.

`--data` is a folder with `own/letter.csv`, `own/adult/`, `own/banking77/`, `own/out_of_scope.csv` and
`own/noisyag_news/`. With `--cifar100`, the checked interval is also tried on CIFAR-100N.
"""

import io
import tempfile
import time
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from sklearn.metrics import average_precision_score, roc_auc_score

import earl_ray
from analysis.trials import start
from earl_ray.cli import main
from earl_ray.console.text import table
from earl_ray.datasets.assets import AssetLoader
from earl_ray.learn.hardware import Hardware
from earl_ray.model.model import Model
from earl_ray.samples.dataset import Split
from earl_ray.trust.checking import calibrated_on, estimate_noise

# The design was settled on lower seeds, and on samples held out of the training sets.
_FIRST_SEED = 10
_BINS = 15
_RARITY = 50
_CHECKED = 200
_DRAWS = 500
_CORRECTED = 500
_ADULT_COLUMNS = (
    "age workclass fnlwgt education education_num marital_status occupation relationship race sex capital_gain "
    "capital_loss hours_per_week native_country label"
)


def measure(data: str | None, cifar100: str | None, human: str | None, seeds: int = 2) -> str:
    """Means over seeds, with the default method."""
    if data is None:
        return "This needs --data."
    own, numbers = Path(data, "own"), range(_FIRST_SEED, _FIRST_SEED + seeds)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        parts = [calibration(own, folder, numbers), rare_class(own, folder, numbers), corrections(own, folder, numbers)]
        return "\n\n".join([*parts, intervals(own, folder, cifar100, human)])


def calibration(own: Path, folder: Path, seeds: range, **settings: Any) -> str:
    """Expected calibration error against true labels, before and after calibration, and novelty on banking77."""
    sources: dict[str, dict[str, Any]] = {
        "letter": {"data": own / "letter.csv"},
        "Adult": {"data": _adult(own / "adult", folder)},
        "banking77": {"data": own / "banking77", "label_column": "category"},
    }
    out_of_scope = pa.table({"text": pd.read_csv(own / "out_of_scope.csv")["text"].tolist()})
    lines = []
    for name, source in sources.items():
        for noise in (0, 0.2):
            runs: list[list[Any]] = []
            for seed in seeds:
                model, test = _trained(**source, **settings, noise_rate=noise, seed=seed)
                probabilities, novelty = model.classify(test.inputs)
                separation = np.nan
                if name == "banking77":
                    both = np.concatenate([novelty, model.classify(out_of_scope).novelty])
                    separation = roc_auc_score(np.arange(len(both)) >= len(novelty), both)
                accuracy = np.mean(probabilities.argmax(1) == test.labels)
                runs.append([accuracy, calibration_error(probabilities, test.labels), np.mean(novelty > 1), separation])
            means = [f"{each:.3f}".replace("nan", "") for each in np.mean(runs, 0)]
            lines.append([name, f"{noise:g}", *means[:2], f"{np.max(runs, 0)[1]:.3f}", *means[2:]])
    return table(["data", "noise", "accuracy", "ECE", "worst ECE", "novelty above 1", "novelty AUROC"], lines)


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, in bins of equal width."""
    confidences = probabilities.max(1)
    bins = np.minimum(confidences * _BINS, _BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, confidences - (probabilities.argmax(1) == labels))).sum() / len(labels))


def rare_class(own: Path, folder: Path, seeds: range, **settings: Any) -> str:
    """letter's H against the rest, with H thinned out to 1:50."""
    letters, runs = pd.read_csv(own / "letter.csv"), []
    is_rare = letters["label"].isin(["H"])
    common = letters[~is_rare].assign(label="common")
    for seed in seeds:
        rare = letters[is_rare].sample(len(common) // _RARITY, random_state=seed).assign(label="rare")
        pd.concat([common, rare]).sample(frac=1, random_state=seed).to_csv(folder / "rare.csv", index=False)
        model, test = _trained(data=folder / "rare.csv", seed=seed, **settings)
        probabilities = model.probabilities(test.inputs)
        precision = average_precision_score(test.labels, probabilities[:, 1])
        runs.append([precision, np.mean(probabilities.argmax(1) == test.labels), np.mean(test.labels == 0)])
    means = [f"{each:.3f}" for each in np.mean(runs, 0)]
    return table(["data", "average precision", "accuracy", "always common"], [["H at 1:50", *means]])


def corrections(own: Path, folder: Path, seeds: range) -> str:
    """NoisyAG-News, with 500 labels replaced by the true ones."""
    source, truth = _noisy_ag(own, folder)
    runs = []
    for seed in seeds:
        store = folder / f"news-{seed}"
        accuracies = [earl_ray.run(dataset="custom", data=source, seed=seed, save_model=True, store=store).faa]
        audit = _audit(store, folder)
        for ids in (audit["sample_id"][:_CORRECTED], audit["sample_id"].sample(_CORRECTED, random_state=seed)):
            pd.DataFrame({"sample_id": ids, "verified_label": truth[ids]}).to_csv(folder / "fixed.csv", index=False)
            started = time.process_time()
            accuracies.append(
                earl_ray.run(dataset="custom", data=source, seed=seed, corrections=folder / "fixed.csv").faa
            )
        runs.append([*accuracies, time.process_time() - started])
    header = ["data", "as labelled", "top 500 corrected", "500 at random", "CPU seconds to run again"]
    return table(header, [["NoisyAG-News", *(f"{each:.2f}" for each in np.mean(runs, 0))]])


def intervals(own: Path, folder: Path, cifar100: str | None, human: str | None) -> str:
    """How often the interval from 200 checked labels covers the true rate. A draw without an interval is a miss."""
    lines = []
    for name, audit, truth in _audits_of_human_labels(own, folder, cifar100, human):
        verified = truth[audit["sample_id"]]
        is_wrong = verified != audit["label"]
        random, rate = np.random.default_rng(_FIRST_SEED), is_wrong.mean()
        draws = [audit["random_check"].to_numpy(), *(random.permutation(len(audit)) < _CHECKED for _ in range(_DRAWS))]
        marked, *others = (estimate_noise(audit.assign(verified_label=np.where(each, verified, ""))) for each in draws)
        assert marked
        coverage = np.mean([each is not None and each.low <= rate <= each.high for each in others])
        checked = calibrated_on(audit.assign(verified_label=verified), audit["random_check"])
        means = (each["probability_wrong"].mean() for each in (audit, checked))
        figures = (rate, *means, is_wrong[:_CORRECTED].mean(), coverage)
        lines.append([name, *(f"{each:.3f}" for each in figures), f"{marked.low:.3f} to {marked.high:.3f}"])
    header = ["data", "true rate", "mean probability_wrong", "once checked", "wrong in top 500", "coverage"]
    return table([*header, "from the marked sample"], lines)


def _audits_of_human_labels(
    own: Path, folder: Path, cifar100: str | None, human: str | None
) -> Iterator[tuple[str, pd.DataFrame, np.ndarray]]:
    """A name, an audit, and the true class names by sample id."""
    source, truth = _noisy_ag(own, folder)
    pd.read_parquet(source).query("split == 'train'").drop(columns="split").to_parquet(folder / "train.parquet")
    earl_ray.run(data=folder / "train.parquet", test_share=0, seed=_FIRST_SEED, save_model=True, store=folder / "news")
    yield "NoisyAG-News", _audit(folder / "news", folder), truth
    if cifar100:
        given: dict[str, Any] = {"dataset": "cifar100", "data": cifar100, "noise": "human", "noise_file": human}
        given |= {
            "method": "ridge",
            "backbone": "timm:resnet18.a1_in1k",
            "image_size": 128,
            "interpolation": "bilinear",
        }
        earl_ray.run(**given, seed=_FIRST_SEED, save_model=True, store=folder / "cifar")
        loader = AssetLoader()
        dataset = loader.gather(loader.settings(given))[1].dataset
        yield "CIFAR-100N", _audit(folder / "cifar", folder), np.array(dataset.facts.class_names)[dataset.truth]


def _trained(data: Path, **settings: Any) -> tuple[Model, Split]:
    given = {"dataset": "custom", "data": str(data), **settings}
    training = start(Hardware(torch.device("cpu")), **given)
    for _ in training.epochs():
        pass
    loader = AssetLoader()
    return training.trainer.model(), loader.gather(loader.settings(given))[1].dataset.test


def _audit(store: Path, folder: Path) -> pd.DataFrame:
    with redirect_stdout(io.StringIO()):
        assert main(["audit", str(store), "--out", str(folder / "audit.csv")]) == 0
    return pd.read_csv(folder / "audit.csv", dtype={"label": str, "suggested_label": str})


def _adult(source: Path, folder: Path) -> Path:
    """With a header, and without the full stop after each test label."""
    splits = [
        pd.read_csv(
            source / f"adult-{split}.csv", names=_ADULT_COLUMNS.split(), skipinitialspace=True, comment="|"
        ).assign(split=split, label=lambda rows: rows["label"].str.removesuffix("."))
        for split in ("train", "test")
    ]
    pd.concat(splits).to_csv(folder / "adult.csv", index=False)
    return folder / "adult.csv"


def _noisy_ag(own: Path, folder: Path) -> tuple[Path, np.ndarray]:
    """A table without the true training labels, and those labels by sample id."""
    train, test = (
        pd.read_parquet(own / f"noisyag_news/{split}.parquet").assign(split=split) for split in ("train", "test")
    )
    pd.concat([train, test])[["text", "label", "split"]].to_parquet(folder / "news.parquet", index=False)
    return folder / "news.parquet", train["true_label"].astype(str).to_numpy()
