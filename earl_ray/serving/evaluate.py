"""Scoring a model on labelled data, and testing whether it is worse than the model that it is to replace."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import bdtr

from earl_ray.architecture.base import Note
from earl_ray.errors import InputError
from earl_ray.model import held_samples
from earl_ray.model.model import Model
from earl_ray.plurals import counted, listed
from earl_ray.protocol.stream import Stream, Task
from earl_ray.samples.dataset import Samples, sample_ids
from earl_ray.samples.identity import sample_hashes
from earl_ray.serving.update import read_new_data
from earl_ray.serving.update_scores import Compared, accuracy_in_words, forgetting_in_words
from earl_ray.trust.copies import find_originals
from earl_ray.trust.learnt_samples import LearntSamples

# The level of the two-sided test. A model that is as good as the old one is called worse in half as many cases.
_SIGNIFICANT = 0.05


class PairedErrors(NamedTuple):
    """Two models on the same samples, by the numbers of samples that only one of them gets right."""

    only_new: int
    only_old: int

    @property
    def p_value(self) -> float:
        """Of McNemar's exact test, two-sided."""
        return min(1.0, 2 * float(bdtr(min(self), sum(self), 0.5))) if any(self) else 1.0

    @property
    def is_worse(self) -> bool:
        """Whether the new model is significantly less accurate."""
        return self.only_new < self.only_old and self.p_value < _SIGNIFICANT

    def in_words(self) -> str:
        """The counts and the verdict."""
        verdict = "significantly better than" if self.p_value < _SIGNIFICANT else "not significantly different from"
        return (
            f"Only the new model is right on {counted(self.only_new, 'sample')}, and only the old one on "
            f"{self.only_old:,} (McNemar's exact test: p = {self.p_value:.2g}).\n"
            f"The new model is {'significantly worse than' if self.is_worse else verdict} the old one."
        )


def score(model: Model, location: str, label_column: str | None, note: Note) -> pd.DataFrame:
    """By sample id, the `label` and the `prediction` as class names, and whether the sample `is_copy` of another.

    Of data with a split, only the test rows count.
    """
    new = read_new_data(model, location, label_column, to_learn=False)[0]
    has_split = len(new.test.labels) > 0
    scored = new.test if has_split else new.train
    labels = np.array(new.class_names, object)[scored.best_labels]
    note(f"Data: {counted(len(labels), 'test sample' if has_split else 'sample')}; {new.how}.")
    for remark in model.remarks_on(scored.inputs):
        note(remark)

    is_known = pd.Index(labels).isin([model.class_names[each] for each in model.seen_classes])
    unknown = listed([f"{name!r} ({count:,})" for name, count in pd.Series(labels[~is_known]).value_counts().items()])
    if not is_known.any():
        raise InputError(f"{model.saved.folder} knows none of the classes of {location}: {unknown}.")
    if unknown:
        note(f"Samples of classes that it lacks count as wrong: {unknown}.")

    with model.sample_format.stored(scored.inputs, source=location) as samples:
        predictions = np.array(model.class_names, object)[model.predict(samples)[0]]
        is_learnt = _is_learnt(model, samples)
        rows = np.arange(len(labels))
        stream = Stream(scored.labels, [Task(0, np.unique(scored.labels), rows, epochs=1)])
        is_copy = find_originals(samples, stream, LearntSamples(), model.sample_format.table) != rows
    note(f"Accuracy: {accuracy_in_words(labels, predictions)}")
    if is_learnt.any():
        on_others = (
            "" if is_learnt.all() else f" On the others it is {np.mean((labels == predictions)[~is_learnt]):.2%}."
        )
        note(
            f"Beware, it has learnt the inputs of at least {is_learnt.sum():,} of these samples, so its accuracy on "
            f"new ones may be lower.{on_others}"
        )
    ids = sample_ids(new.train, new.test)[-len(labels) :]
    return pd.DataFrame({"label": labels, "prediction": predictions, "is_copy": is_copy}, ids)


def compare(new: pd.DataFrame, old: pd.DataFrame, note: Note) -> PairedErrors:
    """Test two models' results of `score` against each other, and note the classes that got worse."""
    if not new.index.equals(old.index):
        raise InputError("The two models read the column split differently. Give a file with only the rows to score.")
    # The test takes its samples for independent. One model may read a column that tells two samples apart.
    if (is_copy := new["is_copy"] & old["is_copy"]).any():
        note(f"Samples that only repeat another are left out of the comparison: {is_copy.sum():,}.")
        new, old = new[~is_copy], old[~is_copy]
    is_right, was_right = (each["label"].eq(each["prediction"]).to_numpy() for each in (new, old))
    # The models may number and spell their classes differently, so a wrong prediction is given as no class.
    labels, names = pd.factorize(new["label"])
    compared = Compared("sample", labels, np.where(was_right, labels, -1), np.where(is_right, labels, -1))
    note(forgetting_in_words(list(names), np.arange(len(names)), [compared]))
    return PairedErrors(int(np.sum(is_right & ~was_right)), int(np.sum(was_right & ~is_right)))


def _is_learnt(model: Model, samples: Samples) -> np.ndarray:
    """Whether the model knows each stored sample again, by its hashes or from its buffer."""
    learnt = LearntSamples.from_tensors(model.saved.tensors)
    known = learnt.hashes
    if len(held := model.saved.held_samples):
        known = np.append(known, sample_hashes(held_samples.samples(held, model.saved.card)))
    return (
        np.isin(learnt.hashes_of(samples, np.arange(len(samples))), known)
        if len(known)
        else np.zeros(len(samples), bool)
    )
