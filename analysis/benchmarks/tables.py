"""The default method on real tables, beside scikit-learn: accuracy, drifting streams, and the audit.

`--data` is a folder whose `own/` holds `letter.csv`, `pendigits.csv`, `gas_drift.parquet`, `elec2.parquet` and
`adult/` with `adult-train.csv` and `adult-test.csv`. The tables with a header have their classes in `label`.
"""

import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from threadpoolctl import threadpool_limits

from analysis.benchmarks.audit import FIRST_SEED, RANKING_COLUMNS, rankings
from analysis.trials import start
from earl_ray import ContinualClassifier
from earl_ray.console.text import table
from earl_ray.protocol.noise import symmetric
from earl_ray.testing.trials import CPU, finish
from earl_ray.trial.training import Training

_TEST_SHARE = 0.2
# Elec2 has no batches of its own, so it is cut into this many, in time order.
_ELEC2_BATCHES = 20
_STATIC = ("letter", "pendigits", "adult")
_DRIFTING = ("gas_drift", "elec2")
_NOT_INPUTS = ["label", "true_label", "split", "task"]


def measure(data: str | None, seeds: int = 3) -> str:
    """Three tables. The last is of the first seed alone."""
    if data is None:
        return "Skipped: it needs --data."
    folder, all_seeds = Path(data, "own"), range(FIRST_SEED, FIRST_SEED + seeds)
    with threadpool_limits(1):
        return "\n\n".join([accuracies(folder, all_seeds), drift(folder, all_seeds), audits(folder, FIRST_SEED)])


def accuracies(folder: Path, seeds: range) -> str:
    """The default learns task by task, and the peers learn everything at once. All are tested on true labels."""
    return _comparison("table", _STATIC, 0.3, _accuracies, folder, seeds)


def drift(folder: Path, seeds: range) -> str:
    """Each batch is tested before it is learnt. The peers are trained anew on all the past. Batches count equally."""
    return _comparison("stream", _DRIFTING, 0.2, _prequential, folder, seeds)


def audits(folder: Path, seed: int) -> str:
    """The estimated noise rate of each table, and the ranking of Adult's labels with a tenth of them flipped."""
    rates, lines, ranked = (0, 0.1, 0.25, 0.4), [], []
    for name in (*_STATIC, *_DRIFTING):
        estimates = []
        for rate in rates:
            rows = _with_noise(_read(folder, name, seed), rate, seed).query("split == 'train'")
            training = _start(rows.drop(columns=["true_label", "split"]), seed, test_share=0)
            estimates.append(f"{finish(training).row['estimated_noise_rate']:.3f}")
            if (name, rate) == ("adult", 0.1):
                ranked = rankings(training, (rows["label"] != rows["true_label"]).to_numpy(), inverse_penalties=[0.01])
        lines.append([name, *estimates])
    estimated = table(["estimated noise at", *(f"{rate:g}" for rate in rates)], lines)
    return f"{estimated}\n\nAdult with 10% of its labels flipped\n{table(RANKING_COLUMNS, ranked)}"


def _comparison(
    heading: str,
    names: Sequence[str],
    noise_rate: float,
    protocol: Callable[[pd.DataFrame, int], np.ndarray],
    folder: Path,
    seeds: range,
) -> str:
    """A line for each of the named tables, without noise and with it."""
    lines = []
    for name in names:
        for rate in (0, noise_rate):
            by_seed = [protocol(_with_noise(_read(folder, name, seed), rate, seed), seed) for seed in seeds]
            lines.append([name, f"{rate:g}", *_means_and_lead(by_seed)])
    return table([heading, "noise", "default", "boosting", "logistic", "lead", "CPU seconds"], lines)


def _read(folder: Path, name: str, seed: int) -> pd.DataFrame:
    """With the columns `label` and `split`, and `task` for a stream. A stream has no test rows."""
    if name == "adult":
        parts = [
            pd.read_csv(folder / f"adult/adult-{split}.csv", header=None, skipinitialspace=True).assign(split=split)
            for split in ("train", "test")
        ]
        rows = pd.concat(parts, ignore_index=True)
        labels = rows.pop(rows.columns[-2]).str.rstrip(".")
        return rows.rename(columns=lambda column: column if column == "split" else f"x{column}").assign(label=labels)
    if name in _STATIC:
        rows = pd.read_csv(folder / f"{name}.csv")
        is_test = np.random.default_rng(seed).permutation(len(rows)) < _TEST_SHARE * len(rows)
        return rows.assign(split=np.where(is_test, "test", "train"))
    rows = pd.read_parquet(folder / f"{name}.parquet").assign(split="train")
    return rows if "task" in rows else rows.assign(task=np.arange(len(rows)) * _ELEC2_BATCHES // len(rows))


def _with_noise(rows: pd.DataFrame, rate: float, seed: int) -> pd.DataFrame:
    """This share of each class's training rows gets another class, at random."""
    numbers, classes = pd.factorize(rows["label"])
    is_train = (rows["split"] == "train").to_numpy()
    numbers[is_train] = symmetric(numbers[is_train], rate, len(classes), np.random.default_rng([seed, 1]))
    return rows.assign(true_label=rows["label"], label=classes[numbers])


def _start(rows: pd.DataFrame, seed: int, **settings: Any) -> Training:
    with tempfile.TemporaryDirectory() as folder:
        rows.to_parquet(path := Path(folder, "table.parquet"), index=False)
        return start(CPU, data=str(path), seed=seed, **settings)


def _accuracies(rows: pd.DataFrame, seed: int) -> np.ndarray:
    """The accuracy and the CPU seconds of each of the three."""
    began = time.process_time()
    results = [(finish(_start(rows, seed)).row["test_accuracy"], time.process_time() - began)]
    return np.array([*results, *_peers(rows.query("split == 'train'"), rows.query("split == 'test'"), seed)])


def _prequential(rows: pd.DataFrame, seed: int) -> np.ndarray:
    """The mean accuracy and the total CPU seconds of each of the three."""
    model, by_batch = ContinualClassifier(random_state=seed), []
    batches = [batch for _, batch in rows.groupby("task")]
    for number, batch in enumerate(batches[1:]):
        began = time.process_time()
        model.partial_fit(_inputs(batches[number]), batches[number]["label"])
        own = _accuracy(model, batch), time.process_time() - began
        by_batch.append([own, *_peers(pd.concat(batches[: number + 1]), batch, seed)])
    return np.mean(by_batch, axis=0) * [1, len(by_batch)]


def _peers(train: pd.DataFrame, test: pd.DataFrame, seed: int) -> Iterator[tuple[float, float]]:
    words = make_column_selector(dtype_exclude="number")
    encoded = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), words), remainder=StandardScaler())
    boosting = HistGradientBoostingClassifier(categorical_features=words(_inputs(train)) or None, random_state=seed)
    for model in (boosting, make_pipeline(encoded, LogisticRegression(max_iter=1000))):
        began = time.process_time()
        yield _accuracy(model.fit(_inputs(train), train["label"]), test), time.process_time() - began


def _inputs(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.drop(columns=_NOT_INPUTS, errors="ignore")


def _accuracy(model: Any, rows: pd.DataFrame) -> float:
    return 100 * float(np.mean(model.predict(_inputs(rows)) == rows["true_label"].to_numpy()))


def _means_and_lead(by_seed: list[np.ndarray]) -> list[str]:
    accuracy, seconds = np.mean(by_seed, axis=0).T
    lead = accuracy[0] - accuracy[1:].max()
    return [*(f"{each:.2f}" for each in accuracy), f"{lead:+.2f}", " / ".join(f"{each:.1f}" for each in seconds)]
