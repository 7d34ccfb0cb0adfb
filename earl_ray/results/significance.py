"""Intervals and verdicts for many paired differences at once, from few seeds each."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from earl_ray.results.moderated_t import corrected_margin, corrected_p, t_tests

# Two seeds leave one degree of freedom, with which hardly any interval excludes zero.
FEWEST_SEEDS = 3
MOST_SEEDS = 50
# The numbers that `more_seeds` tries. An estimate from a few seeds is no finer than this.
_MORE_SEEDS_TRIED = (1, 2, 3, 4, 5, 7, 9, 12, 17, 27, MOST_SEEDS - FEWEST_SEEDS)
# Of a plain interval, and the false discovery rate of a report's verdicts.
ERROR_RATE = 0.05

HIGHER, LOWER, UNCLEAR = "higher", "lower", "unclear"
TOO_FEW_SEEDS, SAME_ON_EVERY_SEED = "too few seeds", "same on every seed"
STATISTICS = ("difference", "sd", "low", "high", "corrected_low", "corrected_high", "p", "corrected_p")

# A smaller deviation is rounding error.
_SMALLEST_SD = 1e-9


class Contrast(NamedTuple):
    """A difference between cells, on each seed that they share."""

    by_seed: np.ndarray
    # How many pairs of cells each value is the mean of.
    pairs: int = 1


def with_verdicts(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """A row for each contrast, with `seeds`, the `STATISTICS`, the `verdict` and `more_seeds`.

    `low`, `high` and `p` are those of a plain paired t test. The corrected ones take all the contrasts together.
    """
    frame = _described(contrasts)
    has_seeds = frame.seeds >= FEWEST_SEEDS
    # Equal differences give no estimate of their spread, and an interval of no width would claim certainty.
    is_tested = has_seeds & (frame.sd > _SMALLEST_SD)
    if is_tested.any():
        frame = frame.join(_tested(frame[is_tested]))
    frame = frame.reindex(columns=["seeds", *STATISTICS, "verdict", "more_seeds"])
    is_significant = frame.corrected_p < ERROR_RATE
    frame["verdict"] = np.select(
        [~has_seeds, ~is_tested, is_significant & (frame.difference > 0), is_significant],
        [TOO_FEW_SEEDS, SAME_ON_EVERY_SEED, HIGHER, LOWER],
        UNCLEAR,
    )
    frame["more_seeds"] = frame.more_seeds.where(frame.verdict == UNCLEAR).astype("Int64")
    return frame


def _described(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    rows = [
        {
            "seeds": len(each.by_seed),
            "difference": each.by_seed.mean() if len(each.by_seed) else math.nan,
            "sd": each.by_seed.std(ddof=1) if len(each.by_seed) > 1 else math.nan,
            "pairs": each.pairs,
        }
        for each in contrasts
    ]
    types = {"seeds": int, "difference": float, "sd": float, "pairs": int}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _tested(frame: pd.DataFrame) -> pd.DataFrame:
    difference, sd, seeds, pairs = (frame[name].to_numpy() for name in ("difference", "sd", "seeds", "pairs"))
    tests = t_tests(sd, seeds, pairs)
    adjusted = corrected_p(difference, tests)
    plain_margin = tests[0].margin(ERROR_RATE)
    margin = corrected_margin(tests, int((adjusted < ERROR_RATE).sum()), ERROR_RATE)

    more_seeds = np.full(len(frame), np.nan)
    for more in reversed(_MORE_SEEDS_TRIED):
        is_settled = corrected_p(difference, t_tests(sd, seeds, pairs, more)) < ERROR_RATE
        more_seeds[is_settled & (seeds + more <= MOST_SEEDS)] = more
    columns = {
        "low": difference - plain_margin,
        "high": difference + plain_margin,
        "p": tests[0].p(difference),
        "corrected_low": difference - margin,
        "corrected_high": difference + margin,
        "corrected_p": adjusted,
        "more_seeds": more_seeds,
    }
    return pd.DataFrame(columns, index=frame.index)
