"""A user's data in words: its samples, for a person who checks their labels, and how its columns were read."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.datasets.own.labelled import Labelled
from earl_ray.plurals import counted, listed
from earl_ray.samples.dataset import Dataset, Samples, Split, sample_ids, take, texts_of, values_of
from earl_ray.tables.categories import CategoryColumn
from earl_ray.tables.column import ValueColumn
from earl_ray.tables.dates import may_be_dates
from earl_ray.tables.inference import with_reasons
from earl_ray.tables.numbers import NumberColumn
from earl_ray.tables.schema import Column, Schema
from earl_ray.tables.table import UserTable

# A wider row is cut to its first columns.
_MOST_COLUMNS = 20
# Enough to judge a label by, and far below the most that a spreadsheet's cell holds.
_LONGEST_TEXT = 2000


def describe(dataset: Dataset, split: Split, ids: np.ndarray) -> list[str] | None:
    """For these samples of one of the dataset's splits: the text, the row, or the path that a table gives an image."""
    if dataset.facts.kind in ("text", "numbers"):
        return describe_samples(take(split.inputs, ids), dataset.schema, dataset.category_names)
    return None if split.files is None else split.files.take(ids).to_pylist()


def with_samples(audit: pd.DataFrame, data: Dataset | Labelled) -> pd.DataFrame:
    """An audit of this data, with a column `text` or `image` before `label` if the samples can be shown so."""
    ids = sample_ids(data.train, data.test)
    splits = [data.train, data.test] if audit["sample_id"].isin(ids[len(data.train.labels) :]).any() else [data.train]
    if isinstance(data.train.inputs, pa.Table) or values_of(data.train.inputs) is not None:
        name, shown = "text", [describe_samples(each.inputs, data.schema, data.category_names) for each in splits]
    elif data.train.files is not None:
        name, shown = "image", [each.files.to_pylist() for each in splits if each.files is not None]
    else:
        return audit
    words = list(chain(*shown))
    by_sample_id = pd.Series(words, ids[: len(words)])
    audit = audit.drop(columns=name, errors="ignore")
    audit.insert(list(audit.columns).index("label"), name, audit["sample_id"].map(by_sample_id))
    return audit


def describe_samples(samples: Samples, schema: Schema, category_names: Mapping[float, str]) -> list[str]:
    """For each sample, its texts and then the values of its other columns. `category_names` are by code."""
    parts = [texts.to_pylist() for texts in texts_of(samples).columns] if isinstance(samples, pa.Table) else []
    if (values := values_of(samples)) is not None:
        cells = []
        for column in list(dict.fromkeys(schema.value_columns))[:_MOST_COLUMNS]:
            stored = values[:, schema.value_columns.index(column)].tolist()
            cells.append([f"{column.name} {_as_word(value, column, category_names)}" for value in stored])
        parts.append([", ".join(row) for row in zip(*cells, strict=True)])
    return [" | ".join(row)[:_LONGEST_TEXT] for row in zip(*parts, strict=True)]


def _as_word(value: float, column: ValueColumn, category_names: Mapping[float, str]) -> str:
    if math.isnan(value):
        return "missing"
    return category_names.get(value, "?") if isinstance(column, CategoryColumn) else column.word(value)


def spellings_of_codes(tables: list[UserTable], schema: Schema) -> dict[float, str]:
    """A spelling for each code in the columns of categories."""
    columns = [column for column in schema if isinstance(column, CategoryColumn)]
    return {code: word for table in tables for column in columns for code, word in column.names_by_code(table).items()}


def remarks_on_columns(schema: Schema, left_out: dict[str, str], inputs: Samples, labels: np.ndarray) -> Iterator[str]:
    """Which columns are read as what, which are not, where values are missing, and what gives the label away."""
    by_kind = {kind: [column.name for column in schema if isinstance(column, kind)] for kind in get_args(Column)}
    kinds = "; ".join(f"{kind.heading} in {listed(names)}" for kind, names in by_kind.items() if names)
    yield f"{counted(len(schema), 'input')}: {kinds}"
    if left_out:
        yield f"not used: {with_reasons(left_out)}"
    yield from remarks_on_empty_cells(schema, inputs)
    if (values := values_of(inputs)) is None:
        return
    names = [column.name for column in schema.value_columns]
    # With two rows a class or fewer, a column may follow the label by chance.
    classes = len(np.unique(labels))
    if classes > 1 and len(labels) > 2 * classes and len(copies := _copies_of_label(values, labels)):
        yield f"beware, the label can be read off {listed(list(dict.fromkeys(names[each] for each in copies)))}"


def doubts_about_columns(schema: Schema, known: int, inputs: Samples, spellings: Mapping[float, str]) -> Iterator[str]:
    """What may be meant otherwise than it is read, in the columns after the first `known`. `spellings` are by code."""
    if known == len(schema) or (values := values_of(inputs)) is None:
        return
    new = set(schema.names[known:])
    # Of a date's several values, only the first is looked at.
    names, firsts = np.unique([column.name for column in schema.value_columns], return_index=True)
    constant, like_dates = [], []
    for name, first in zip(names.tolist(), firsts, strict=True):
        if name not in new:
            continue
        column, cells = schema.value_columns[first], values[:, first]
        if (cells == cells[0]).all():
            constant.append(name)
        if isinstance(column, NumberColumn) and may_be_dates(cells):
            like_dates.append(name)
        if isinstance(column, CategoryColumn) and (twins := _with_needless_stop(column, cells, spellings)):
            yield f"categories of {name} that differ from another only in a final full stop: {listed(twins)}"
    if constant:
        yield f"the same in every row, and inputs unless named in ignore: {listed(constant)}"
    if like_dates:
        yield f"read as numbers, so end the name in _date if they are day numbers or Unix times: {listed(like_dates)}"


def _with_needless_stop(column: CategoryColumn, cells: np.ndarray, spellings: Mapping[float, str]) -> list[str]:
    """The words among these codes that are another one with a full stop, in quotation marks."""
    codes = set(np.unique(cells).tolist()) & spellings.keys()
    words = sorted(spellings[code] for code in codes)
    stopped = {word: column.code(word[:-1]) for word in words if word.endswith(".")}
    return [repr(word) for word, bare in stopped.items() if bare in codes and bare != column.code(word)]


def remarks_on_empty_cells(schema: Schema, inputs: Samples) -> Iterator[str]:
    """How many texts are empty, and how many values each other column lacks."""
    if isinstance(inputs, pa.Table):
        for texts, heading in zip(texts_of(inputs).columns, ("empty texts", "empty second texts"), strict=False):
            if empty := pc.sum(pc.equal(pc.utf8_trim_whitespace(texts), "")).as_py():
                yield f"{heading}: {empty:,}"
    if (values := values_of(inputs)) is not None:
        counts = dict(zip([column.name for column in schema.value_columns], np.isnan(values).sum(0), strict=True))
        if missing := [f"{count:,} in {name}" for name, count in counts.items() if count]:
            yield f"missing values: {listed(missing, longest=60)}"


def _copies_of_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns that hold one value for each class, and another for every other."""
    _, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    constant = np.flatnonzero((values == values[first][classes]).all(0))
    sorted_values = np.sort(values[first][:, constant], axis=0)
    differs_by_class = (np.diff(sorted_values, axis=0) != 0).all(0)
    return constant[differs_by_class]
