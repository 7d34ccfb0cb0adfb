"""New data, in the stored form that an export takes."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
from PIL import Image

from earl_ray.data.dataset import Samples
from earl_ray.data.decoding import decode_each
from earl_ray.data.files.encoded import Encoded, EncodedFiles
from earl_ray.data.files.pictures import is_picture
from earl_ray.data.files.tables import is_table, read_table
from earl_ray.data.layouts.columns import read_inputs
from earl_ray.data.rowfile import RowFile
from earl_ray.data.sources import open_place
from earl_ray.models.folder import SAMPLE_TYPES
from earl_ray.results.card import Preprocessing

_FOLDER_LEVELS = 8


def read_unlabelled(location: str, known: Preprocessing) -> tuple[Samples, dict[str, list[str]]]:
    """The samples, and a column that names them if there is one."""
    place, names = open_place(location)
    if len(names) == 1 and is_table(names[0]):
        columns = ["image", "img"] if known.kind == "images" else known.columns
        table = read_table(place, names[0], columns)
        if known.kind == "images":
            columns = ["img" if "img" in table else "image"]
        if known.kind == "skeletons" or not table.rows:
            raise ValueError(f"it holds no {known.kind}")
        naming = [name for name in ("id", "image", "text") if name in table.columns][:1]
        return read_inputs(place, [table], known.kind, columns), {
            name: table.texts(name).to_pylist() for name in naming
        }
    if known.kind not in ("images", "skeletons"):
        raise ValueError(f"the model reads {known.kind}, so give a table with the columns {', '.join(known.columns)}")
    every = names if len(names) == 1 and not names[0].endswith("/") else sorted(place.files_below(_FOLDER_LEVELS))
    files = [
        name for name in every if (is_picture(name) if known.kind == "images" else name.lower().endswith(".skeleton"))
    ]
    if not files:
        raise ValueError(f"it holds no {known.kind}")
    return EncodedFiles(place, files), {"file": files}


def stored(parts: list[Samples], known: Preprocessing, scratch: Path) -> np.ndarray | RowFile | pa.Table:
    """The parts end to end. What is decoded goes to the scratch file."""
    if known.kind == "text":
        schema = pa.schema(dict.fromkeys(known.columns, pa.large_string()))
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
