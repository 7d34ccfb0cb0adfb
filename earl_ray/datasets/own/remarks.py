"""What a user should know of how a table's columns were read."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.datasets.classes import listed
from earl_ray.datasets.own.column_kinds import with_reasons
from earl_ray.samples.dataset import Samples, texts_of, values_of
from earl_ray.settings.columns import Column, stored_values

_HEADINGS = {"number": "numbers", "category": "categories", "date": "dates", "text": "text", "image": "images"}


def remarks_on_columns(
    columns: Sequence[Column], left_out: dict[str, str], inputs: Samples, labels: np.ndarray
) -> Iterator[str]:
    """Which columns are read as what, which are not, where values are missing, and what gives the label away."""
    for kind, heading in _HEADINGS.items():
        if names := [column.name for column in columns if column.kind == kind]:
            yield f"{heading} in {listed(names)}"
    if left_out:
        yield f"not used: {with_reasons(left_out)}"
    yield from remarks_on_empty_cells(columns, inputs)
    if (values := values_of(inputs)) is None:
        return
    names = _column_of_each_value(columns)
    # With two rows a class or fewer, a column may follow the label by chance.
    classes = len(np.unique(labels))
    if classes > 1 and len(labels) > 2 * classes and len(copies := _copies_of_label(values, labels)):
        yield f"beware, the label can be read off {listed(list(dict.fromkeys(names[each] for each in copies)))}"


def remarks_on_empty_cells(columns: Sequence[Column], inputs: Samples) -> Iterator[str]:
    """How many texts are empty, and how many values each other column lacks."""
    if isinstance(inputs, pa.Table):
        for texts, heading in zip(texts_of(inputs).columns, ("empty texts", "empty second texts"), strict=False):
            if empty := pc.sum(pc.equal(pc.utf8_trim_whitespace(texts), "")).as_py():
                yield f"{heading}: {empty:,}"
    if (values := values_of(inputs)) is not None:
        counts = dict(zip(_column_of_each_value(columns), np.isnan(values).sum(0), strict=True))
        if missing := [f"{count:,} in {name}" for name, count in counts.items() if count]:
            yield f"missing values: {listed(missing, longest=60)}"


def _column_of_each_value(columns: Sequence[Column]) -> list[str]:
    # The parts of a date are named by their column, a space and the part.
    return [name.partition(" ")[0] for name in stored_values(columns)]


def _copies_of_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns that hold one value for each class, and another for every other."""
    _, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    constant = np.flatnonzero((values == values[first][classes]).all(0))
    sorted_values = np.sort(values[first][:, constant], axis=0)
    differs_by_class = (np.diff(sorted_values, axis=0) != 0).all(0)
    return constant[differs_by_class]
