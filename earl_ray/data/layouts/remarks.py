"""What a user should know of how a table's columns were read."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.data.classes import listed
from earl_ray.data.dataset import Samples, values_of
from earl_ray.data.layouts.column_kinds import with_reasons
from earl_ray.spec.columns import Column, stored_values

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
    if isinstance(inputs, pa.Table) and (empty := pc.sum(pc.equal(inputs["text"], "")).as_py()):
        yield f"empty texts: {empty:,}"
    if (values := values_of(inputs)) is None:
        return
    # The parts of a date are named by their column, a space and the part.
    names = [name.partition(" ")[0] for name in stored_values(columns)]
    missing = {name: count for name, count in zip(names, np.isnan(values).sum(0), strict=True) if count}
    if missing:
        yield f"missing values: {listed([f'{count:,} in {name}' for name, count in missing.items()], longest=60)}"
    # With two rows a class or fewer, a column may follow the label by chance.
    classes = len(np.unique(labels))
    if classes > 1 and len(labels) > 2 * classes and len(copies := _copies_of_label(values, labels)):
        yield f"beware, the label can be read off {listed(list(dict.fromkeys(names[each] for each in copies)))}"


def _copies_of_label(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The columns that hold one value for each class, and another for every other."""
    _, first, classes = np.unique(labels, return_index=True, return_inverse=True)
    constant = np.flatnonzero((values == values[first][classes]).all(0))
    sorted_values = np.sort(values[first][:, constant], axis=0)
    differs_by_class = (np.diff(sorted_values, axis=0) != 0).all(0)
    return constant[differs_by_class]
