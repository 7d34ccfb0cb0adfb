"""A model's predictions for a file or a folder."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from earl_ray.datasets.own.remarks import remarks_on_empty_cells
from earl_ray.datasets.sources import reading
from earl_ray.model.features import Note
from earl_ray.model.model import Model
from earl_ray.model.samples import read_unlabelled, stored
from earl_ray.plurals import counted


def predict(model: Model, location: str, note: Note, *, with_probabilities: bool = False) -> pd.DataFrame:
    """A row for each row or file of the input, in order. A row without any input has no prediction."""
    known = model.sample_format
    with tempfile.NamedTemporaryFile() as scratch:
        with reading(f"Cannot read {location}"):
            given = read_unlabelled(location, known)
            samples = stored([given.samples], known, Path(scratch.name))
        if remarks := "; ".join(remarks_on_empty_cells(known.source_columns, given.samples)):
            note(f"Data: {counted(len(samples), 'sample')}; {remarks}.")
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
