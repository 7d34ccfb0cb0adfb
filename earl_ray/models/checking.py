"""Measuring the noise rate on a random sample of an audit's labels, which a person checks."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from earl_ray.data.verified import VERIFIED, read_verified
from earl_ray.randomness import Source, generator

RANDOM_CHECK = "random_check"
CONFIDENCE = 0.95
# So many labels give an interval of at most 7 points on either side.
_RANDOM_SAMPLE = 200
# Rows that were not marked count as a random sample unless their ranks are less even than one in so many would be.
_LEAST_P_VALUE = 0.001
# With fewer, that test could not tell.
_FEWEST_UNMARKED = 30


class NoiseEstimate(NamedTuple):
    """The share of wrong labels in a random sample, and an exact interval for their share among all labels."""

    wrong: int
    checked: int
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
    return audit.assign(**{RANDOM_CHECK: audit["sample_id"].isin(chosen), VERIFIED: ""})


def with_verified_labels(audit: pd.DataFrame, location: str) -> pd.DataFrame:
    """The audit with the verified labels of this file filled in. Raises ValueError if it is not of these labels."""
    verified = read_verified(location, audit, {*audit["label"].unique(), *audit["suggested_label"].unique()})
    if "label" in verified and (differs := verified["label"] != audit["label"][verified.index]).any():
        row = differs.idxmax()
        raise ValueError(
            f"it is of other labels: sample_id {audit['sample_id'][row]} has the label {audit['label'][row]!r} here, "
            f"and {verified['label'][row]!r} there. Labels that were corrected cannot show how noisy the others are"
        )
    return audit.assign(**{VERIFIED: verified[VERIFIED].reindex(audit.index, fill_value="")})


def estimate_noise(audit: pd.DataFrame) -> NoiseEstimate | None:
    """From the verified labels of an audit in its own order. None if those are no random sample."""
    # Imported here, because it takes longer than an audit.
    from scipy import stats

    is_checked, is_marked = (audit[VERIFIED] != "").to_numpy(), audit[RANDOM_CHECK].to_numpy()
    uses_marked = bool(is_checked[is_marked].all()) and not is_checked.all()
    in_sample = is_marked if uses_marked else is_checked
    checked, wrong = int(in_sample.sum()), int((audit[VERIFIED] != audit["label"])[in_sample].sum())
    if checked == len(audit):
        return NoiseEstimate(wrong, checked, wrong / checked, wrong / checked, is_marked=False)
    if not uses_marked:
        ranks = (np.flatnonzero(is_checked) + 0.5) / len(audit)
        # Someone who works down the file stops short of its end.
        p_value = min(stats.kstest(ranks, "uniform").pvalue, ranks.max() ** checked)
        if checked < _FEWEST_UNMARKED or p_value < _LEAST_P_VALUE:
            return None
    low, high = stats.binomtest(wrong, checked).proportion_ci(CONFIDENCE)
    return NoiseEstimate(wrong, checked, low, high, uses_marked)
