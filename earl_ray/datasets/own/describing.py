"""Stored texts and rows as words, for a person who checks their labels."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa

from earl_ray.datasets.own.labelled import Labelled
from earl_ray.samples.dataset import Dataset, Samples, Split, sample_ids, take, texts_of, values_of
from earl_ray.settings.columns import DATE_PARTS, Column, stored_values

# A wider row is cut to its first columns.
_MOST_COLUMNS = 20
# Enough to judge a label by, and far below the most that a spreadsheet's cell holds.
_LONGEST_TEXT = 2000
_SECONDS_A_DAY = 86_400


def describe(dataset: Dataset, split: Split, ids: np.ndarray) -> list[str] | None:
    """For these samples of one of the dataset's splits: the text, the row, or the path that a table gives an image."""
    if dataset.facts.kind in ("text", "numbers"):
        return describe_samples(take(split.inputs, ids), dataset.columns, dataset.category_names)
    return None if split.files is None else split.files.take(ids).to_pylist()


def with_samples(audit: pd.DataFrame, data: Dataset | Labelled) -> pd.DataFrame:
    """An audit of this data, with a column `text` or `image` before `label` if the samples can be shown so."""
    ids = sample_ids(data.train, data.test)
    splits = [data.train, data.test] if audit["sample_id"].isin(ids[len(data.train.labels) :]).any() else [data.train]
    if isinstance(data.train.inputs, pa.Table) or values_of(data.train.inputs) is not None:
        name, shown = "text", [describe_samples(each.inputs, data.columns, data.category_names) for each in splits]
    elif data.train.files is not None:
        name, shown = "image", [each.files.to_pylist() for each in splits if each.files is not None]
    else:
        return audit
    words = list(chain(*shown))
    by_sample_id = pd.Series(words, ids[: len(words)])
    audit = audit.drop(columns=name, errors="ignore")
    audit.insert(list(audit.columns).index("label"), name, audit["sample_id"].map(by_sample_id))
    return audit


def describe_samples(samples: Samples, columns: Sequence[Column], category_names: Mapping[float, str]) -> list[str]:
    """For each sample, its texts and then the values of its other columns. `category_names` are by code."""
    parts = [texts.to_pylist() for texts in texts_of(samples).columns] if isinstance(samples, pa.Table) else []
    if (values := values_of(samples)) is not None:
        positions = {name: position for position, name in enumerate(stored_values(columns))}
        shown = [column for column in columns if column.kind != "text"][:_MOST_COLUMNS]
        cells = []
        for column in shown:
            name = f"{column.name} {DATE_PARTS[0]}" if column.kind == "date" else column.name
            stored = values[:, positions[name]].tolist()
            cells.append([f"{column.name} {_as_word(value, column, category_names)}" for value in stored])
        parts.append([", ".join(row) for row in zip(*cells, strict=True)])
    return [" | ".join(row)[:_LONGEST_TEXT] for row in zip(*parts, strict=True)]


def _as_word(value: float, column: Column, category_names: Mapping[float, str]) -> str:
    if math.isnan(value):
        return "missing"
    if column.kind == "date":
        time = datetime.fromtimestamp(round(value * _SECONDS_A_DAY), UTC)
        return f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return category_names.get(value, "?") if column.kind == "category" else f"{value:.10g}"
