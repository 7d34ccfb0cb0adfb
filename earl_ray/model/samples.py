"""New data, in the stored form that an export takes."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.files.reading import list_location
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats import FileFormat, SampleFormat
from earl_ray.tables.inference import IMAGE_NAMES, schema_for
from earl_ray.tables.reading import is_table, read_table
from earl_ray.tables.table import UserTable

# As deep as class folders may go.
_FOLDER_LEVELS = 8


class Unlabelled(NamedTuple):
    """Samples to predict, and the rows of the input that they came from."""

    samples: Samples
    # A row for each row or file of the input: `row`, from 1, and a column that names the sample if there is one.
    rows: pd.DataFrame
    # Each sample's position in `rows`. A row without any input has no sample.
    positions: np.ndarray


def read_unlabelled(location: str, known: SampleFormat) -> Unlabelled:
    """Read a table, a folder or one file as the inputs of a model."""
    directory, names = list_location(location)
    if len(names) == 1 and is_table(names[0]):
        return _from_table(directory, names[0], known)
    if not isinstance(known, FileFormat):
        needed = ", ".join(known.source_columns.names)
        raise ValueError(f"the model reads {known.kind}, so give a table with the columns {needed}")
    every = names if len(names) == 1 and not names[0].endswith("/") else sorted(directory.files_below(_FOLDER_LEVELS))
    files = [name for name in every if known.is_sample(name)]
    if not files:
        raise ValueError(f"it holds no {known.kind}")
    positions = np.arange(len(files))
    return Unlabelled(EncodedFiles(directory, files), pd.DataFrame({"row": positions + 1, "file": files}), positions)


def _from_table(directory: Directory, name: str, known: SampleFormat) -> Unlabelled:
    keys = known.source_columns.names
    table = read_table(directory, name, [*keys, *IMAGE_NAMES] if known.kind == "images" else keys)
    schema = schema_for(table, known.source_columns, known.kind).schema

    rows = pd.DataFrame({"row": np.arange(table.rows_in_file) + 1})
    readable = [column.name for column in schema if column.kind in ("image", "text")]
    namings = ("id", *readable, "image", "text")
    if naming := next((column for column in namings if column in table.columns and column != "row"), None):
        rows[naming] = pd.Series(table.texts(naming).to_pylist(), table.positions)

    if all(name in table.columns for name in schema.names):
        table = table.only(_has_input(table, schema.names))
    if not table.rows:
        raise ValueError(f"it holds no {known.kind}")
    return Unlabelled(schema.encode(table), rows, table.positions)


def _has_input(table: UserTable, columns: list[str]) -> np.ndarray:
    """Whether each row has a value in any of these columns."""
    has_input = np.zeros(table.rows, bool)
    for column in columns:
        is_empty = pc.or_(table.columns[column].is_null(nan_is_null=True), pc.equal(table.texts(column), ""))
        has_input |= ~is_empty.to_numpy()
        if has_input.all():
            break
    return has_input
