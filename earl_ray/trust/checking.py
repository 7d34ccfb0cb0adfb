"""What the labels that a person has checked add to an audit: its noise rate, and calibrated probabilities."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from earl_ray.datasets.own.verified import VERIFIED, read_verified
from earl_ray.randomness import Source, generator

RANDOM_CHECK = "random_check"
CONFIDENCE = 0.95
# So many labels give an interval of at most 7 points on either side.
_RANDOM_SAMPLE = 200
# Checked rows that were not marked count as a random sample unless a test of their ranks has a p-value below this.
_LEAST_P_VALUE = 0.001
# With fewer, that test could not tell.
_FEWEST_UNMARKED = 30
# Checked rows that are no random sample gather in this share of the ranking, at its top.
_TOP_SHARE = 0.02
# Checked labels correct the log odds by a Gaussian process over the ranking, with this length scale in shares of it.
_LENGTH_SCALE = 0.1
# The prior's deviation for the slope of the log odds. Those of the shift and of the process's terms are 1.
_SLOPE_DEVIATION = 0.5
# A probability counts as at least so far from 0 and from 1, so that checked labels can overrule it.
_LEAST_DOUBT = 1e-4


class NoiseEstimate(NamedTuple):
    """The share of wrong labels among all of an audit's, with its Clopper-Pearson interval."""

    # In the random sample.
    wrong: int
    checked: int
    rate: float
    low: float
    high: float
    # Whether the sample is the marked one, or else rows that the user chose and that look random.
    is_marked: bool


def marked_for_checking(audit: pd.DataFrame) -> pd.DataFrame:
    """The audit with a random sample marked, and an empty column for verified labels.

    The sample follows from the sample ids alone, so it is the same under any model.
    """
    ids = np.sort(audit["sample_id"].to_numpy())
    chosen = generator(0, Source.AUDIT).choice(ids, min(len(ids), _RANDOM_SAMPLE), replace=False)
    return audit.assign(random_check=audit["sample_id"].isin(chosen), verified_label="")


def with_earlier_labels(audit: pd.DataFrame, earlier: pd.DataFrame) -> pd.DataFrame:
    """A marked audit of corrected labels, with the `label` and the `verified_label` of the `earlier` rows put back.

    It can then replace the corrections that it came from. Earlier rows that it does not rank are added at its end.
    """
    unranked = earlier[~earlier["sample_id"].isin(audit["sample_id"])].assign(random_check=False)
    by_id = earlier.set_index("sample_id")
    restored = {name: audit["sample_id"].map(by_id[name]).fillna(audit[name]) for name in ("label", VERIFIED)}
    return pd.concat([audit.assign(**restored), unranked], ignore_index=True)


def with_verified_labels(audit: pd.DataFrame, location: str) -> pd.DataFrame:
    """The audit with this file's verified labels over any earlier ones. Raises ValueError if it is of other labels."""
    verified = read_verified(location, audit, class_names_in(audit))
    if "label" in verified and (differs := verified["label"] != audit["label"][verified.index]).any():
        row = verified.index[differs][0]
        raise ValueError(
            f"it is of other labels: sample_id {audit['sample_id'][row]} has the label {audit['label'][row]!r} here, "
            f"and {verified['label'][row]!r} there. Labels that were corrected cannot show how noisy the others are"
        )
    return audit.assign(**{VERIFIED: verified[VERIFIED].reindex(audit.index).fillna(audit[VERIFIED])})


def calibrated_on(audit: pd.DataFrame, is_checked: pd.Series) -> pd.DataFrame:
    """An audit in its own order, with `probability_wrong` fitted to the verified labels of these rows.

    It is Platt scaling from the present values, with smooth local terms. The rows may be chosen by their rank.
    """
    # Imported here, because that takes longer than an audit.
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    judged = audit[audit["probability_wrong"].notna()]
    checked = np.flatnonzero(is_checked[judged.index])
    if not len(checked):
        return audit
    log_odds = logit(judged["probability_wrong"].to_numpy().clip(_LEAST_DOUBT, 1 - _LEAST_DOUBT))
    offsets = np.linspace(0, 1, len(judged))[:, None] / _LENGTH_SCALE - np.arange(round(1 / _LENGTH_SCALE) + 1)
    terms = np.c_[np.ones(len(judged)), _SLOPE_DEVIATION * log_odds, np.exp(-(offsets**2) / 2)]
    signs = np.where(judged[VERIFIED] == judged["label"], 1, -1)[checked]

    def loss_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        errors = signs * (log_odds[checked] + terms[checked] @ weights)
        loss = np.logaddexp(0, errors).sum() + weights @ weights / 2
        return loss, (signs * expit(errors)) @ terms[checked] + weights

    weights = minimize(loss_and_gradient, np.zeros(terms.shape[1]), jac=True).x
    # The probabilities follow the ranking, so that the two never disagree.
    descending = np.sort(expit(log_odds + terms @ weights))[::-1]
    return audit.assign(probability_wrong=pd.Series(descending, judged.index))


def class_names_in(audit: pd.DataFrame) -> set[str]:
    """The names that the audit has as labels or suggests."""
    return {*audit["label"].unique(), *audit["suggested_label"].dropna().unique()}


def estimate_noise(audit: pd.DataFrame, *, is_corrected: bool = False) -> NoiseEstimate | None:
    """From the verified labels of an audit in its own order. None if those are no random sample.

    If the ranking `is_corrected`, former suspects lie anywhere in it, so only the marked rows can be told to be random.
    """
    # Imported here, because that takes longer than an audit.
    from scipy import stats

    is_checked, is_marked = (audit[VERIFIED] != "").to_numpy(), audit[RANDOM_CHECK].to_numpy()
    is_wrong = is_checked & (audit[VERIFIED] != audit["label"]).to_numpy()
    if is_checked.all():
        rate = float(is_wrong.mean())
        return NoiseEstimate(int(is_wrong.sum()), len(audit), rate, rate, rate, is_marked=False)
    uses_marked = bool(is_checked[is_marked].all())
    # The top suspects, as far as all were checked, are counted exactly. The sample stands for the rest.
    top = 0 if uses_marked else int(is_checked.argmin())
    sample = np.flatnonzero(is_marked if uses_marked else is_checked[top:])
    if not uses_marked and (is_corrected or not _looks_random((sample + 0.5) / (len(audit) - top))):
        return None
    wrong = int(is_wrong[top + sample].sum())
    shares = np.array([wrong / len(sample), *stats.binomtest(wrong, len(sample)).proportion_ci(CONFIDENCE)])
    rate, low, high = (is_wrong[:top].sum() + shares * (len(audit) - top)) / len(audit)
    return NoiseEstimate(wrong, len(sample), rate, low, high, uses_marked)


def _looks_random(ranks: np.ndarray) -> bool:
    """Whether ranks between 0 and 1 are spread evenly, are not crowded at the top, and do not stop short of the end."""
    from scipy import stats

    if len(ranks) < _FEWEST_UNMARKED:
        return False
    evenness = stats.kstest(ranks, "uniform").pvalue
    at_the_top = stats.binom.sf(np.sum(ranks < _TOP_SHARE) - 1, len(ranks), _TOP_SHARE)
    return min(evenness, at_the_top, ranks.max() ** len(ranks)) >= _LEAST_P_VALUE
