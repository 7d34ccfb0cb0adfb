"""Auditing the labels in a file or a folder with a saved model."""

import numpy as np
import pandas as pd

from earl_ray.architecture.base import Note
from earl_ray.datasets.own.describing import with_samples
from earl_ray.model.audit import audit_labels
from earl_ray.model.model import Model
from earl_ray.serving.update import read_new_data
from earl_ray.trust.checking import marked_for_checking
from earl_ray.trust.suspects import with_users_ids


def audit_new_labels(model: Model, location: str, label_column: str | None, note: Note) -> tuple[pd.DataFrame, float]:
    """All the data's labels, those of any test rows too, likeliest wrong first, and a lower bound on the noise rate."""
    new = read_new_data(model, location, label_column, to_learn=False)[0]
    train, test = new.train, new.test
    labels = np.array(new.class_names, object)[np.concatenate([train.labels, test.labels])]
    note(f"Data: {len(labels):,} samples; {new.how}.")
    for split in (train, test):
        for remark in model.remarks_on(split.inputs):
            note(remark)
    with model.sample_format.stored(train.inputs, test.inputs, source=location) as samples:
        audit, lower_bound = audit_labels(model, samples, labels.tolist())
    return marked_for_checking(with_samples(with_users_ids(audit, train, test), new)), lower_bound
