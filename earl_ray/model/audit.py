"""Auditing labels with a model: those that it has learnt, and new ones.

A method without leave-one-out predictions cannot judge its own training labels. A ridge model does that for it.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from earl_ray.architecture import architecture_for
from earl_ray.datasets.own.describing import describe_samples
from earl_ray.model.model import Model
from earl_ray.model.trainer import Trainer
from earl_ray.protocol.stream import Stream, Task
from earl_ray.samples.dataset import Samples, take, texts_of
from earl_ray.samples.identity import sample_hashes
from earl_ray.settings.backbones import PATCH_SIDE, PATCHES, is_pretrained, patch_filters_for
from earl_ray.settings.dataset_facts import Kind
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.trial import OPTIMIZER_SETTINGS, PART_SETTINGS, Settings
from earl_ray.settings.usercode import TrialCode
from earl_ray.tables.schema import NO_COLUMNS
from earl_ray.trust.auditor import Audit
from earl_ray.trust.checking import marked_for_checking
from earl_ray.trust.learnt_samples import LearntSamples
from earl_ray.trust.suspects import ranked_labels

# With so many samples, the standard error of an estimated noise rate is about 0.01.
_ENOUGH_TO_ESTIMATE = 20_000
# A ranking gains next to nothing from more of either, and its time grows with their square.
_MOST_RANDOM_FEATURES = 1024
_MOST_PATCH_FILTERS = 256
# A small dataset gets fewer random features, in proportion to its size.
_RANDOM_FEATURES_FOR_A_SAMPLE = 4


def audit_labels(model: Model, samples: Samples, labels: Sequence[str]) -> tuple[pd.DataFrame, float]:
    """Judge the labels, given as class names, of stored samples. Also gives a lower bound on their noise rate.

    The table has the columns that every audit has, likeliest wrong first. `sample_id` counts from 0.
    A sample that the model has a record of is judged as if it had not been learnt.
    """
    logits, record = model.logits(samples), LearntSamples.from_tensors(model.saved.tensors)
    if len(record.hashes):
        distinct, firsts = np.unique(record.hashes, return_index=True)
        places = pd.Index(distinct).get_indexer(pd.Index(record.hashes_of(samples, np.arange(len(samples)))))
        if len(rows := np.flatnonzero(places >= 0)):
            logits[rows] = _as_if_not_learnt(model, take(samples, rows), record.only(firsts[places[rows]]))
    return ranked_labels(logits, labels, model.class_names, model.calibration)


def _as_if_not_learnt(model: Model, samples: Samples, record: LearntSamples) -> np.ndarray:
    """The leave-one-out logits of samples that were learnt as this record of them says."""
    # A copy was skipped, and stands for its original.
    weights = np.where(record.weights > 0, record.weights, 1)
    with Trainer.resumed(model, samples, record.labels, model.class_names, [], weights=weights) as trainer:
        logits = trainer.learner.leave_one_out(len(model.saved.held_samples) + np.arange(len(weights)))
    assert logits is not None
    return np.where(np.isin(np.arange(logits.shape[1]), model.seen_classes), logits, -np.inf)


def to_be_checked(audit: pd.DataFrame, samples: Samples) -> pd.DataFrame:
    """An audit's table with any texts of these stored samples, and marked for a person to check."""
    if isinstance(samples, pa.Table):
        audit.insert(1, "text", describe_samples(texts_of(samples).take(audit["sample_id"].to_numpy()), NO_COLUMNS, {}))
    return marked_for_checking(audit)


def audit_learnt_labels(
    trainer: Trainer, tasks_are_fixed: bool, has_classes_per_task: bool = False, *, ranks_all: bool = True
) -> Audit:
    """Rank the labels that the trainer has learnt, likeliest wrong first.

    Without `ranks_all`, it may rank only as many as its estimates need. That of a buffer's purity needs all.
    """
    learner, settings = trainer.learner, trainer.settings
    auditor = trainer.auditor if ranks_all or learner.buffer.size else trainer.auditor.thinned(_ENOUGH_TO_ESTIMATE)
    ids = auditor.ids
    # A learner that met a sample in every task has learnt its label even with one of those left out.
    own_logits = None if auditor.repeats_rows else _without_their_labels(trainer, ids)
    logits = _without_their_labels(_stand_in(trainer, ids), ids) if own_logits is None else own_logits
    assert logits is not None
    is_deep = not (settings.is_dense or settings.has_fixed_features)
    return auditor.audit(
        logits,
        learner.buffer.ids,
        # The papers' datasets have too few equal inputs to matter.
        sample_hashes(trainer.train.samples, ids) if settings.has_own_data else ids,
        tasks_are_fixed=tasks_are_fixed,
        has_classes_per_task=has_classes_per_task,
        uses_training_losses=is_deep and own_logits is None,
    )


def _without_their_labels(trainer: Trainer, ids: np.ndarray) -> np.ndarray | None:
    """Leave-one-out logits, if the learner has them. A copy gets those of its original, which was learnt for it."""
    distinct, positions = np.unique(trainer.originals[ids], return_inverse=True)
    logits = trainer.learner.leave_one_out(distinct)
    return None if logits is None else logits[positions]


def _stand_in(trainer: Trainer, ids: np.ndarray) -> Trainer:
    """A ridge model that has learnt these training samples at once, on features that no label has changed."""
    own, labels = trainer.architecture, trainer.stream.labels
    settings = _stand_in_settings(trainer.settings, own.sample_format.kind, len(ids))
    code = TrialCode(RECIPES[settings.method])
    architecture = architecture_for(settings, code, own.sample_format, own.weights, own.hardware, own.note)
    stream = Stream(labels, [Task(0, np.unique(labels[ids]), ids, epochs=1)])
    return Trainer(architecture, trainer.class_names, trainer.train, stream, ids).learn_through()


def _stand_in_settings(settings: Settings, kind: Kind, samples: int) -> Settings:
    """The trial's settings, with features that no label has changed.

    Those are a pretrained backbone's as it was published, `patches` in place of a deep network for images, and
    otherwise the stored values themselves.
    """
    own: dict[str, bool | int] = {"follow_drift": False, "keep_rows": 0}
    if is_pretrained(settings.backbone) or settings.backbone == PATCHES:
        features = replace(settings, freeze=True)
    elif kind == "images" and not settings.is_dense:
        filters = min(_MOST_PATCH_FILTERS, patch_filters_for(samples))
        features = replace(settings, backbone=PATCHES, freeze=True, image_size=PATCH_SIDE, patch_filters=filters)
    else:
        features = replace(settings, backbone="linear")
    if features.backbone != PATCHES:
        own["random_features"] = min(_MOST_RANDOM_FEATURES, _RANDOM_FEATURES_FOR_A_SAMPLE * samples)
    unused = dict.fromkeys((*OPTIMIZER_SETTINGS, *PART_SETTINGS, "buffer_size"))
    return Settings.from_flat({**features.flat(), **unused, **own, "method": "ridge", "epochs": 1, "augment": False})
