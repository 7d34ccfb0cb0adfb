"""A model's predictions for a file or a folder."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from earl_ray.data.sources import reading
from earl_ray.models.model import Model
from earl_ray.models.samples import read_unlabelled, stored


def predict(model: Model, location: str) -> pd.DataFrame:
    """A row for each row or file of the input, in order. A row without any input has no prediction."""
    known = model.architecture.sample_format
    with tempfile.NamedTemporaryFile() as scratch:
        with reading(f"Cannot read {location}"):
            given = read_unlabelled(location, known)
            samples = stored([given.samples], known, Path(scratch.name))
        labels, confidences = model.predict(samples)
    predictions = np.array(model.class_names, object)[labels]
    predicted = pd.DataFrame({"prediction": predictions, "confidence": confidences}, given.positions)
    return given.rows.join(predicted).fillna(dict.fromkeys([*given.rows.columns[1:], "prediction"], ""))
