"""New data, in the stored form that an export takes."""

from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from earl_ray.cache.weights import Weights
from earl_ray.datasets.columns import as_list_column, has_image, read_inputs
from earl_ray.datasets.own.column_kinds import IMAGE_NAMES, image_column
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import Encoded, EncodedFiles
from earl_ray.files.pictures import is_picture
from earl_ray.files.reading import list_location
from earl_ray.files.rowfile import LazyArray, RowFile
from earl_ray.samples.dataset import Samples
from earl_ray.samples.decoding import decode_each
from earl_ray.settings.catalog import DatasetFacts
from earl_ray.settings.columns import NUMBERS, Column, stored_values
from earl_ray.settings.trial import Settings
from earl_ray.store.card import Preprocessing
from earl_ray.tables.reading import FileTable, is_table, read_table

# The type of the stored values of each kind of sample but text.
SAMPLE_TYPES = {"images": "uint8", "numbers": "float64", "skeletons": "float32"}
# As deep as class folders may go.
_FOLDER_LEVELS = 8


class Unlabelled(NamedTuple):
    """Samples to predict, and the rows of the input that they came from."""

    samples: Samples
    # A row for each row or file of the input: `row`, from 1, and a column that names the sample if there is one.
    rows: pd.DataFrame
    # Each sample's position in `rows`. A row without any input has no sample.
    positions: np.ndarray


def format_of(
    samples: Samples, columns: Sequence[Column], facts: DatasetFacts, settings: Settings, weights: Weights | None
) -> Preprocessing:
    """The stored form that these samples have, and that all of their model's must have. `columns` are a table's."""
    values = stored_values(columns)
    if isinstance(samples, pa.Table):
        shape, names = [len(values)] if values else [], samples.column_names
    else:
        assert isinstance(samples, np.ndarray | LazyArray)
        shape, names = list(samples.shape[1:]), list(values) or [column.name for column in columns]
    mean, std = weights.normalisation(facts.brightest) if weights else (facts.mean, facts.std)
    return Preprocessing(
        kind=facts.kind,
        shape=shape,
        columns=names,
        categorical=[position for position, kind in enumerate(values.values()) if kind == "category"],
        table=list(columns),
        image_size=settings.image_size,
        mean=list(mean),
        std=list(std),
        brightest=facts.brightest,
        flips=facts.flips,
    )


def read_unlabelled(location: str, known: Preprocessing) -> Unlabelled:
    """Read a table, a folder or one file as the inputs of a model."""
    directory, names = list_location(location)
    if len(names) == 1 and is_table(names[0]):
        return _from_table(directory, names[0], known)
    if known.kind not in ("images", "skeletons"):
        needed = ", ".join(column.name for column in known.source_columns)
        raise ValueError(f"the model reads {known.kind}, so give a table with the columns {needed}")
    every = names if len(names) == 1 and not names[0].endswith("/") else sorted(directory.files_below(_FOLDER_LEVELS))
    files = [
        name for name in every if (is_picture(name) if known.kind == "images" else name.lower().endswith(".skeleton"))
    ]
    if not files:
        raise ValueError(f"it holds no {known.kind}")
    positions = np.arange(len(files))
    return Unlabelled(EncodedFiles(directory, files), pd.DataFrame({"row": positions + 1, "file": files}), positions)


def _from_table(directory: Directory, name: str, known: Preprocessing) -> Unlabelled:
    columns = known.source_columns
    keys = [column.name for column in columns]
    table = read_table(directory, name, [*keys, *IMAGE_NAMES] if known.kind == "images" else keys)
    if known.kind == "images":
        columns = [image_column(table, columns, partial(has_image, directory, table))]
    names = [column.name for column in columns]

    rows = pd.DataFrame({"row": np.arange(table.rows_in_file) + 1})
    readable = [column.name for column in columns if column.kind in ("image", "text")]
    namings = ("id", *readable, "image", "text")
    if naming := next((column for column in namings if column in table.columns and column != "row"), None):
        rows[naming] = pd.Series(table.texts(naming).to_pylist(), table.positions)

    if all(name in table.columns for name in names):
        table = table.only(_has_input(table, names))
    if known.kind == "skeletons" or not table.rows:
        raise ValueError(f"it holds no {known.kind}")
    return Unlabelled(read_inputs(directory, [table], columns), rows, table.positions)


def _has_input(table: FileTable, columns: list[str]) -> np.ndarray:
    """Whether each row has a value in any of these columns."""
    has_input = np.zeros(table.rows, bool)
    for column in columns:
        is_empty = pc.or_(table.columns[column].is_null(nan_is_null=True), pc.equal(table.texts(column), ""))
        has_input |= ~is_empty.to_numpy()
        if has_input.all():
            break
    return has_input


def random_samples(known: Preprocessing, count: int) -> Samples:
    """Made-up stored samples of this format. They are the same at every call."""
    if known.kind == "text":
        columns = dict.fromkeys(known.columns, pa.array(["an example of a few words"] * count, pa.string()))
        if known.table_values:
            columns[NUMBERS] = as_list_column(np.zeros((count, known.table_values)))
        return pa.table(columns)
    return (
        np.random.default_rng(0).integers(known.brightest, size=(count, *known.shape)).astype(SAMPLE_TYPES[known.kind])
    )


def stored(parts: list[Samples], known: Preprocessing, scratch: Path) -> np.ndarray | RowFile | pa.Table:
    """The parts end to end. What is decoded goes to the scratch file."""
    if known.kind == "text":
        values = pa.list_(pa.float64(), known.table_values)
        schema = pa.schema({name: values if name == NUMBERS else pa.large_string() for name in known.columns})
        return pa.concat_tables([part.cast(schema) for part in parts if isinstance(part, pa.Table)])
    if known.kind == "numbers":
        return np.concatenate([part for part in parts if isinstance(part, np.ndarray)])
    with scratch.open("wb") as file:
        for part in parts:
            for sample in _decoded(part, known):
                file.write(sample.tobytes())
    return RowFile(scratch, (sum(map(len, parts)), *known.shape), SAMPLE_TYPES[known.kind])


def _decoded(part: Samples, known: Preprocessing) -> Iterable[np.ndarray]:
    if not isinstance(part, Encoded):
        return np.asarray(part)
    samples = decode_each(part, known.kind, known.shape[0])
    is_grey = known.kind == "images" and known.shape[2] == 1
    if is_grey:
        samples = (np.asarray(Image.fromarray(each).convert("L")) for each in samples)
    return (
        samples
        if known.brightest == 255
        else ((each * (known.brightest / 255)).round().astype(np.uint8) for each in samples)
    )
