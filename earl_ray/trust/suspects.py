"""The table of an audit: labels, likeliest wrong first, and how likely each is wrong."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from earl_ray.parts.random_labels import label_likelihoods, likeliest_random_share
from earl_ray.samples.dataset import Split, sample_ids
from earl_ray.trust.calibration import Calibration, calibrated, fit_calibration, samples_to_calibrate

# The prior on the share of random labels, as pseudo-counts: one random label among ten.
_PRIOR_RANDOM = 1
_PRIOR_TRUE = 9


class Judged(NamedTuple):
    """What predictions that were made without some labels say of them."""

    # Each sample's likeliest class.
    suggestions: np.ndarray
    probability_wrong: np.ndarray
    # The share of wrong labels if all of them were drawn at random.
    least_noise_rate: float


def judge_labels(logits: np.ndarray, labels: np.ndarray, calibration: Calibration | None = None) -> Judged:
    """The logits must be of a model that has not learnt these labels. Without a `calibration`, one is fitted."""
    counts = np.bincount(labels, minlength=logits.shape[1])
    if calibration is None:
        # Evenly spaced, because a table may be sorted by class.
        some = slice(None, None, max(1, len(labels) // samples_to_calibrate(len(counts))))
        calibration = fit_calibration(logits[some], labels[some], counts + np.isfinite(logits[some]).any(0))
    probabilities = calibrated(logits, calibration)
    own = probabilities[np.arange(len(labels)), labels]
    return Judged(probabilities.argmax(1), *_probability_wrong(own, max(1, int(np.isfinite(logits).any(0).sum()))))


def _probability_wrong(own: np.ndarray, classes: int) -> tuple[np.ndarray, float]:
    """For each label, and a lower bound on the mean. `own` is what a model that has not seen a label gives its class.

    People who err guess among a sample's likely classes. Such labels are distributed as true ones are, so the data
    give only two limits: all wrong labels are random ones, or no label adds anything to what its input shows.
    """
    share = likeliest_random_share(own, 1 / classes, more_random=_PRIOR_RANDOM, more_true=_PRIOR_TRUE)
    is_random = share / classes / label_likelihoods(own, 1 / classes, share)
    # A random label is right by chance as often as its class is the true one.
    lowest, highest = is_random * (1 - own), 1 - own
    # Between the limits, the value nearest to even odds claims the least.
    cautious = np.clip(0.5, lowest, highest)
    # The lower limit is believed as far as random labels account for the model's doubt.
    explained = lowest.sum() / highest.sum() if highest.any() else 1
    return explained * lowest + (1 - explained) * cautious, float(lowest.mean())


def ranked_labels(
    logits: np.ndarray, labels: Sequence[str], class_names: Sequence[str], calibration: Calibration | None
) -> tuple[pd.DataFrame, float]:
    """New labels, likeliest wrong first, and a lower bound on their noise rate.

    Those of classes that the model lacks cannot be judged, and come last.
    """
    names, given = np.array(class_names, object), np.array(labels, object)
    numbers = pd.Index(names).get_indexer(pd.Index(given))
    is_known = (numbers >= 0) & np.isfinite(logits).any(0)[numbers]
    suggestions, wrong, bound = np.zeros(len(given), np.int64), np.full(len(given), np.nan), np.nan
    if is_known.any():
        suggestions[is_known], wrong[is_known], bound = judge_labels(logits[is_known], numbers[is_known], calibration)
    suggestions[~is_known] = calibrated(logits[~is_known], calibration).argmax(1)

    scores = (pd.Series(wrong).rank(method="min") - 1).to_numpy() / max(1, is_known.sum())
    return audit_table(np.arange(len(given)), given, names[suggestions], scores, wrong), bound


def audit_table(
    ids: np.ndarray, labels: np.ndarray, suggestions: np.ndarray, scores: np.ndarray, probability_wrong: np.ndarray
) -> pd.DataFrame:
    """The columns that every audit has, likeliest wrong first. Classes are given by their names."""
    columns = {"label": labels, "suggested_label": suggestions, "score": scores, "probability_wrong": probability_wrong}
    return likeliest_wrong_first(pd.DataFrame({"sample_id": ids, **columns}))


def likeliest_wrong_first(audit: pd.DataFrame) -> pd.DataFrame:
    """Rows that are equally likely to be wrong keep their order."""
    return audit.sort_values("probability_wrong", ascending=False, kind="stable", ignore_index=True)


def with_users_ids(audit: pd.DataFrame, train: Split, test: Split) -> pd.DataFrame:
    """With the samples named as the user's data names them, in place of their positions in `train` and then `test`."""
    positions = audit["sample_id"].to_numpy()
    audit = audit.assign(sample_id=sample_ids(train, test)[positions])
    if train.names is not None:
        names = [
            *train.names.to_pylist(),
            *([None] * len(test.labels) if test.names is None else test.names.to_pylist()),
        ]
        audit.insert(1, "id", np.array(names, object)[positions])
    return audit
