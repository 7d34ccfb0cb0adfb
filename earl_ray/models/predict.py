"""An export's predictions for new data."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import torch
from torch import nn

from earl_ray.data.rowfile import RowFile
from earl_ray.data.sources import reading
from earl_ray.learn.hardware import best_device
from earl_ray.learn.inputs import Arrays, Inputs
from earl_ray.models.folder import Export
from earl_ray.models.samples import read_unlabelled, stored
from earl_ray.trial.features import encoder_inputs

_CHUNK = 64


def predict(export: Export, location: str) -> pd.DataFrame:
    """A row for each row or file of the input, in order. A row without any input has no prediction."""
    with tempfile.NamedTemporaryFile() as scratch:
        with reading(f"Cannot read {location}"):
            given = read_unlabelled(location, export.card.preprocessing)
            ready = stored([given.samples], export.card.preprocessing, Path(scratch.name))
        labels, confidences = classify(export, ready)
    predictions = np.array(export.card.class_names, object)[labels]
    predicted = pd.DataFrame({"prediction": predictions, "confidence": confidences}, given.positions)
    return given.rows.join(predicted).fillna(dict.fromkeys([*given.rows.columns[1:], "prediction"], ""))


def classify(export: Export, samples: np.ndarray | RowFile | pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's likeliest class, and its probability."""
    network, inputs = export.network(best_device()), inputs_for(export, samples)

    def best(some: torch.Tensor) -> torch.Tensor:
        return torch.stack(network(some).softmax(1).max(1), 1)

    confidences, labels = inputs.apply(best, np.arange(len(samples)), _CHUNK).T
    return labels.astype(np.int64), confidences


def inputs_for(export: Export, samples: np.ndarray | RowFile | pa.Table) -> Inputs:
    if export.weights and isinstance(samples, pa.Table):
        return encoder_inputs(samples, export.weights, export.settings.max_tokens or 0, best_device())
    return Arrays(samples, nn.Identity(), best_device())
