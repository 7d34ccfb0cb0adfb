"""The default method on drifting streams, beside boosting and River, and its audit of real tables.

`table_data.py` says what `--data` must hold. River must be installed.
"""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from threadpoolctl import threadpool_limits

from analysis.benchmarks.audit import FIRST_SEED, RANKING_COLUMNS, rankings
from analysis.benchmarks.table_data import DRIFTING, STATIC, accuracy, inputs, read, with_noise
from analysis.trials import start
from earl_ray import ContinualClassifier
from earl_ray.console.text import table
from earl_ray.testing.trials import CPU, finish
from earl_ray.trial.training import Training

_STREAM_NOISE = 0.2


def measure(data: str | None, seeds: int = 1) -> str:
    """The streams, and then the audit, which is of the first seed alone."""
    if data is None:
        return "Skipped: it needs --data."
    with threadpool_limits(1):
        return "\n\n".join([drift(Path(data), range(FIRST_SEED, FIRST_SEED + seeds)), audits(Path(data), FIRST_SEED)])


def drift(data: Path, seeds: range) -> str:
    """Each batch is tested before it is learnt, and batches count equally. Boosting is trained anew on all the past."""
    lines = []
    for name in DRIFTING:
        for rate in (0, _STREAM_NOISE):
            streams = {seed: with_noise(read(data, name, seed), rate, seed) for seed in seeds}
            results = [[_prequential(each, rows, seed) for each in _CONTENDERS] for seed, rows in streams.items()]
            accuracies, seconds = np.mean(results, axis=0).T
            times = " / ".join(f"{each:.0f}" for each in seconds)
            lines.append([name, f"{rate:g}", *(f"{each:.1f}" for each in accuracies), times])
    return table(["stream", "noise", "default", "boosting", "adaptive random forest", "CPU seconds"], lines)


def audits(data: Path, seed: int) -> str:
    """The estimated noise rate of each table, and the ranking of Adult's labels with a tenth of them flipped."""
    rates, lines, ranked = (0, 0.1, 0.25, 0.4), [], []
    for name in (*STATIC, *DRIFTING):
        estimates = []
        for rate in rates:
            rows = with_noise(read(data, name, seed), rate, seed).query("split == 'train'")
            training = _start(rows.drop(columns=["true_label", "split"]), seed, test_share=0)
            estimates.append(f"{finish(training).row['estimated_noise_rate']:.3f}")
            if (name, rate) == ("adult", 0.1):
                ranked = rankings(training, (rows["label"] != rows["true_label"]).to_numpy(), inverse_penalties=[0.01])
        lines.append([name, *estimates])
    estimated = table(["estimated noise at", *(f"{rate:g}" for rate in rates)], lines)
    return f"{estimated}\n\nAdult with 10% of its labels flipped\n{table(RANKING_COLUMNS, ranked)}"


def _start(rows: pd.DataFrame, seed: int, **settings: Any) -> Training:
    with tempfile.TemporaryDirectory() as folder:
        rows.to_parquet(path := Path(folder, "table.parquet"), index=False)
        return start(CPU, data=str(path), seed=seed, **settings)


# From the batches and a seed, the model after each batch.
Contender = Callable[[list[pd.DataFrame], int], Iterator[Any]]


def _prequential(contender: Contender, rows: pd.DataFrame, seed: int) -> tuple[float, float]:
    """The mean accuracy and the CPU seconds."""
    began, batches = time.process_time(), [batch for _, batch in rows.groupby("task")]
    scores = [accuracy(model, batch) for model, batch in zip(contender(batches[:-1], seed), batches[1:], strict=True)]
    return float(np.mean(scores)), time.process_time() - began


def _default(batches: list[pd.DataFrame], seed: int) -> Iterator[Any]:
    model = ContinualClassifier(random_state=seed)
    return (model.partial_fit(inputs(batch), batch["label"]) for batch in batches)


def _boosting(batches: list[pd.DataFrame], seed: int) -> Iterator[Any]:
    for last in range(len(batches)):
        past = pd.concat(batches[: last + 1])
        yield HistGradientBoostingClassifier(random_state=seed).fit(inputs(past), past["label"])


def _river(batches: list[pd.DataFrame], seed: int) -> Iterator[Any]:
    forest = _AdaptiveForest(seed)
    return map(forest.learn, batches)


class _AdaptiveForest:
    """River's adaptive random forest with its defaults. It gets the labels when the others do: batch by batch."""

    def __init__(self, seed: int) -> None:
        from river.forest import ARFClassifier

        self._forest = ARFClassifier(seed=seed)

    def learn(self, batch: pd.DataFrame) -> "_AdaptiveForest":
        for row, label in zip(inputs(batch).to_dict("records"), batch["label"], strict=True):
            self._forest.learn_one(row, label)
        return self

    def predict(self, rows: pd.DataFrame) -> np.ndarray:
        return np.array([self._forest.predict_one(row) for row in rows.to_dict("records")])


_CONTENDERS: tuple[Contender, ...] = (_default, _boosting, _river)
