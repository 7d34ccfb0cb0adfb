"""The buffers of a store, seen through one model's features (the earlier paper's Section 5.1)."""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from earl_ray.data.materials import Supplies
from earl_ray.errors import InputError
from earl_ray.learn.hardware import best_device
from earl_ray.models.folder import Export
from earl_ray.models.predict import inputs_for
from earl_ray.results.load import Results


def buffer_diversity(results: Results, model: str | PathLike[str]) -> pd.DataFrame:
    """For each class of each final buffer: its share, its purity, and the mean deviation of its features.

    `model` is an export, in the paper that of a `joint` trial on the same data.
    """
    export, supplies, rows = Export(Path(model)), Supplies(), []
    supplies.allow_downloads()
    network = export.network(best_device())
    features = torch.nn.Sequential(*list(network)[:-2], network.get_submodule("classifier.features"))
    for trial in results.rows:
        entries = results.details("buffer", [trial["trial_id"]])
        if not len(entries):
            continue
        source = {name: trial.get(name) for name in ("dataset", "data", "label_column")}
        dataset = supplies.gather(supplies.settings({**export.card.settings, **source, "noise": "none"}))[1].dataset
        if (
            dataset.fingerprint != trial["data_fingerprint"]
            or list(dataset.facts.class_names) != export.card.class_names
        ):
            raise InputError(f"The data of trial {trial['trial_id']} has changed, or is not that of {model}.")
        inputs, given_rows = inputs_for(export, dataset.train.inputs), dataset.train.rows
        last = entries[entries.task == entries.task.max()]
        for label, own in last.groupby("label"):
            ids = own.sample_id.to_numpy() if given_rows is None else given_rows.searchsorted(own.sample_id)
            spread = inputs.apply(features, ids.copy(), 64).std(0, dtype=np.float64).mean()
            known = own.true_label.dropna()
            rows.append((trial["trial_id"], label, len(own) / len(last), (known == label).mean(), spread))
    return pd.DataFrame(rows, columns=["trial_id", "label", "share", "purity", "diversity"])
