"""A model's predictions for a file or a folder."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from earl_ray.architecture.base import Note
from earl_ray.datasets.own.describing import remarks_on_empty_cells
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.files.reading import list_location, reading
from earl_ray.model.model import Model
from earl_ray.plurals import counted
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats import FileFormat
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


def predict(model: Model, location: str, note: Note, *, with_probabilities: bool = False) -> pd.DataFrame:
    """A row for each row or file of the input, in order. A row without any input has no prediction."""
    with reading(f"Cannot read {location}"):
        given = _read_unlabelled(location, model)
    with model.sample_format.stored(given.samples, source=location) as samples:
        if remarks := "; ".join(remarks_on_empty_cells(model.sample_format.source_columns, given.samples)):
            note(f"Data: {counted(len(samples), 'sample')}; {remarks}.")
        for remark in model.remarks_on(given.samples):
            note(remark)
        probabilities, novelty = model.classify(samples)
    columns = {
        "prediction": np.array(model.class_names, object)[probabilities.argmax(1)],
        "confidence": probabilities.max(1),
        "novelty": novelty,
    }
    if with_probabilities:
        columns |= {f"probability_{name}": each for name, each in zip(model.class_names, probabilities.T, strict=True)}
    predicted = pd.DataFrame(columns, given.positions)
    return given.rows.join(predicted).fillna(dict.fromkeys([*given.rows.columns[1:], "prediction"], ""))


def _read_unlabelled(location: str, model: Model) -> Unlabelled:
    """Read a table, a folder or one file as the inputs of a model."""
    sample_format = model.sample_format
    directory, names = list_location(location)
    if len(names) == 1 and is_table(names[0]):
        return _from_table(directory, names[0], model)
    if not isinstance(sample_format, FileFormat):
        needed = ", ".join(sample_format.source_columns.names)
        raise ValueError(f"the model reads {sample_format.kind}, so give a table with the columns {needed}")
    every = names if len(names) == 1 and not names[0].endswith("/") else sorted(directory.files_below(_FOLDER_LEVELS))
    files = [name for name in every if sample_format.is_sample(name)]
    if not files:
        raise ValueError(f"it holds no {sample_format.kind}")
    positions = np.arange(len(files))
    return Unlabelled(EncodedFiles(directory, files), pd.DataFrame({"row": positions + 1, "file": files}), positions)


def _from_table(directory: Directory, name: str, model: Model) -> Unlabelled:
    sample_format = model.sample_format
    keys = sample_format.source_columns.names
    table = read_table(
        directory, name, [*keys, *IMAGE_NAMES] if sample_format.kind == "images" else keys, model.knows_category
    )
    schema = schema_for(table, sample_format.source_columns, sample_format.kind).schema

    rows = pd.DataFrame({"row": np.arange(table.rows_in_file) + 1})
    readable = [column.name for column in schema if column.kind in ("image", "text")]
    namings = ("id", *readable, "image", "text")
    if naming := next((column for column in namings if column in table.columns and column != "row"), None):
        rows[naming] = pd.Series(table.texts(naming).to_pylist(), table.positions)

    if all(name in table.columns for name in schema.names):
        table = table.only(_has_input(table, schema.names))
    if not table.rows:
        raise ValueError(f"it holds no {sample_format.kind}")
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
