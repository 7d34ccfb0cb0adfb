"""`ContinualClassifier` on a made-up mixed table: one row, and time and memory against the number of rows."""

import multiprocessing
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OrdinalEncoder
from threadpoolctl import threadpool_limits

from earl_ray import ContinualClassifier
from earl_ray.console.text import table

_ROWS = (10_000, 100_000, 1_000_000)
_TEST_ROWS = 10_000
_SINGLE_ROWS = 200
_NUMBERS = 10
# How many values each column of categories has.
_CATEGORIES = (3, 10, 40, 200)
_CLASSES = 5
_MISSING_SHARE = 0.02


def measure() -> str:
    """Each line comes from a process of its own, on one thread. Times are CPU seconds. It needs Linux."""
    lines = []
    for rows in _ROWS:
        for name in _CONTENDERS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                lines.append([f"{rows:,}", name, *pool.submit(_measure_one, name, rows).result()])
    return table(["rows", "model", "fit s", "predict all s", "one row ms", "peak MB", "accuracy"], lines)


def mixed_table(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Numbers with gaps, categories and a date, with labels that depend on all three."""
    random = np.random.default_rng(0)
    weights = random.normal(size=(_NUMBERS + 1, _CLASSES))
    effects = [random.normal(size=(count, _CLASSES)) for count in _CATEGORIES]
    numbers = random.normal(size=(rows, _NUMBERS))
    days = random.integers(1000, size=rows)
    scores = np.column_stack([np.sin(numbers), days % 7 > 4]) @ weights
    numbers[random.random(numbers.shape) < _MISSING_SHARE] = np.nan
    frame = pd.DataFrame(numbers).add_prefix("number_").assign(day=np.datetime64("2024-01-01") + days)
    for position, effect in enumerate(effects):
        codes = random.integers(len(effect), size=rows)
        scores += effect[codes]
        frame[f"word_{position}"] = pd.array([f"w{code}" for code in range(len(effect))], "str").take(codes)
    return frame, scores.argmax(1)


def _boosting() -> Any:
    """scikit-learn needs to be told how to read the words and the date."""
    words = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=np.nan)
    weekday = FunctionTransformer(lambda frame: frame["day"].dt.weekday.to_frame())
    columns = make_column_transformer(
        (words, make_column_selector("word_")), (weekday, ["day"]), remainder="passthrough"
    )
    return make_pipeline(columns, HistGradientBoostingClassifier(categorical_features=range(len(_CATEGORIES))))


_CONTENDERS: dict[str, Callable[[], Any]] = {"ContinualClassifier": ContinualClassifier, "boosting": _boosting}


def _measure_one(name: str, rows: int) -> list[str]:
    frame, labels = mixed_table(rows + _TEST_ROWS)
    model = _CONTENDERS[name]()
    single_rows = [frame[row : row + 1] for row in range(rows, rows + _SINGLE_ROWS)]
    with threadpool_limits(1):
        fit = _cpu_seconds(lambda: model.fit(frame[:rows], labels[:rows]))
        predict = _cpu_seconds(lambda: model.predict(frame[:rows]))
        one_row = _cpu_seconds(lambda: [model.predict(row) for row in single_rows]) / _SINGLE_ROWS
        accuracy = model.score(frame[rows:], labels[rows:])
    # In kilobytes. `getrusage` would include the peak of the process that started this one.
    megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000
    return [f"{fit:.1f}", f"{predict:.1f}", f"{1000 * one_row:.1f}", f"{megabytes:.0f}", f"{100 * accuracy:.1f}"]


def _cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started
