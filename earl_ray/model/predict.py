"""A model's predictions for a file or a folder."""

import numpy as np
import pandas as pd

from earl_ray.architecture.base import Note
from earl_ray.datasets.own.describing import remarks_on_empty_cells
from earl_ray.datasets.sources import reading
from earl_ray.model.model import Model
from earl_ray.model.samples import read_unlabelled
from earl_ray.plurals import counted


def predict(model: Model, location: str, note: Note, *, with_probabilities: bool = False) -> pd.DataFrame:
    """A row for each row or file of the input, in order. A row without any input has no prediction."""
    with reading(f"Cannot read {location}"):
        given = read_unlabelled(location, model.sample_format)
    with model.sample_format.stored(given.samples, source=location) as samples:
        if remarks := "; ".join(remarks_on_empty_cells(model.sample_format.source_columns, given.samples)):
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
