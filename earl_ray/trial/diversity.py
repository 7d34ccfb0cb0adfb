"""The buffers of a store, seen through one model's features (Section 5.1 of the earlier EARL paper)."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from earl_ray.datasets.assets import AssetLoader
from earl_ray.errors import InputError
from earl_ray.model.model import Model
from earl_ray.results.load import Results
from earl_ray.samples.dataset import Dataset, take
from earl_ray.store.schema import Row


def buffer_diversity(results: Results, model: str | PathLike[str]) -> pd.DataFrame:
    """For each class of each final buffer: its share, its purity, and the mean deviation of its features.

    `model` is an export, in the paper that of a `joint` trial on the same data.
    """
    loader = AssetLoader()
    loader.allow_downloads()
    rows = []
    with Model.opened(Path(model)) as reference:
        for trial in results.rows:
            entries = results.details("buffer", [trial["trial_id"]])
            if not len(entries):
                continue
            dataset = _dataset_of(trial, reference, loader)
            if dataset.fingerprint != trial["data_fingerprint"] or dataset.facts.class_names != reference.class_names:
                raise InputError(f"The data of trial {trial['trial_id']} has changed, or is not that of {model}.")
            train, final = dataset.train, entries[entries.task == entries.task.max()]
            for label, own in final.groupby("label"):
                ids = own.sample_id.to_numpy() if train.rows is None else train.rows.searchsorted(own.sample_id)
                spread = reference.embed(take(train.inputs, ids)).std(0, dtype=np.float64).mean()
                purity = (own.true_label.dropna() == label).mean()
                rows.append((trial["trial_id"], label, len(own) / len(final), purity, spread))
    return pd.DataFrame(rows, columns=["trial_id", "label", "share", "purity", "diversity"])


def _dataset_of(trial: Row, reference: Model, loader: AssetLoader) -> Dataset:
    """The trial's data, at the size that the model reads."""
    return loader.dataset(trial, reference.settings.image_size)
