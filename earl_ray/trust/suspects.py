"""The table of an audit: labels, likeliest wrong first, and how likely each is wrong."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from earl_ray.parts.random_labels import label_likelihoods, likeliest_random_share
from earl_ray.samples.dataset import Split, sample_ids
from earl_ray.trust.calibration import Calibration, calibrated, fit_calibration, samples_to_calibrate

# The prior on the share of random labels, as pseudo-counts: one random label among ten.
_PRIOR_RANDOM = 1
_PRIOR_TRUE = 9


def judge_labels(
    logits: np.ndarray, labels: np.ndarray, calibration: Calibration | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's likeliest class, and the probability that its label is wrong.

    The logits must be of a model that has not learnt these labels. Without a `calibration`, one is fitted to them.
    """
    counts = np.bincount(labels, minlength=logits.shape[1])
    if calibration is None:
        # Evenly spaced, because a table may be sorted by class.
        some = slice(None, None, max(1, len(labels) // samples_to_calibrate(len(counts))))
        calibration = fit_calibration(logits[some], labels[some], counts + np.isfinite(logits[some]).any(0))
    probabilities = calibrated(logits, calibration)
    own = probabilities[np.arange(len(labels)), labels]
    return probabilities.argmax(1), probability_wrong(own, max(1, int(np.isfinite(logits).any(0).sum())))


def probability_wrong(own: np.ndarray, classes: int) -> np.ndarray:
    """Each label's posterior of being wrong. `own` is what a model that has not seen the label gives its class.

    How far a label is believed follows from the share of random labels among these, which is estimated too.
    """
    share = likeliest_random_share(own, 1 / classes, more_random=_PRIOR_RANDOM, more_true=_PRIOR_TRUE)
    is_random = share / classes / label_likelihoods(own, 1 / classes, share)
    # A random label is right by chance as often as its class is the true one.
    return is_random * (1 - own)


def ranked_labels(
    logits: np.ndarray, labels: Sequence[str], class_names: Sequence[str], calibration: Calibration | None
) -> pd.DataFrame:
    """New labels, likeliest wrong first. Those of classes that the model lacks cannot be judged, and come last."""
    names, given = np.array(class_names, object), np.array(labels, object)
    numbers = pd.Index(names).get_indexer(pd.Index(given))
    is_known = (numbers >= 0) & np.isfinite(logits).any(0)[numbers]
    suggestions, wrong = np.zeros(len(given), np.int64), np.full(len(given), np.nan)
    if is_known.any():
        suggestions[is_known], wrong[is_known] = judge_labels(logits[is_known], numbers[is_known], calibration)
    suggestions[~is_known] = calibrated(logits[~is_known], calibration).argmax(1)

    scores = (pd.Series(wrong).rank(method="min") - 1).to_numpy() / max(1, is_known.sum())
    return audit_table(np.arange(len(given)), given, names[suggestions], scores, wrong)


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
