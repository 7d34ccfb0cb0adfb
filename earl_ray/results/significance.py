"""Intervals and verdicts for many paired differences at once, from few seeds each.

Three seeds say little about one difference's variance, but a grid has many differences. Each one's standard error
therefore comes from the larger of its own variance and the variance pooled over all. An interval is the difference
plus or minus a multiple of that error, and there are two multipliers:

- The strict one keeps the chance of any false verdict at 5% however unequal the true variances are.
- The usual one does so if the true variances are equal, as an analysis of variance assumes. It applies within a
  group, such as one rival's comparisons, once one of that group's differences has passed the strict one.

So a group without any true difference is protected by the strict multiplier, whatever the other groups hold.
"""

import math
import sys
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import betainc, stdtr, stdtrit

# Two seeds leave one degree of freedom, with which hardly any interval excludes zero.
FEWEST_SEEDS = 3
# The numbers of seeds in all that `more_seeds` tries. An estimate from a few seeds is no finer than this.
_SEEDS_TRIED = (4, 5, 6, 7, 8, 10, 12, 15, 20, 30, 50)
MOST_SEEDS = _SEEDS_TRIED[-1]
ERROR_RATE = 0.05

HIGHER, LOWER, UNCLEAR = "higher", "lower", "unclear"
TOO_FEW_SEEDS, SAME_ON_EVERY_SEED = "too few seeds", "same on every seed"
STATISTICS = ("difference", "sd", "low", "high", "corrected_low", "corrected_high", "p", "corrected_p")

# A smaller deviation is rounding error.
_SMALLEST_SD = 1e-9
# Up to this many degrees of freedom the whole pooled variance is a floor. With more, a difference's own variance is
# known better, and the floor sinks in proportion.
_FREEDOM_OF_FULL_POOLING = 4
# The calculation takes the differences' variances for independent, and those that share a cell are not. Without this
# factor on the strict error rate, simulated grids of that kind reach 5.5%.
_ALLOWANCE_FOR_SHARED_CELLS = 1.25
# The steps of a numerical integral, and the numbers of noisy differences tried. More move a multiplier by under 1%.
_INTEGRATION_STEPS = 128
_PATTERNS_TRIED = 16
# A multiplier is found to this share of its size.
_TOLERANCE = 1e-6


@dataclass(frozen=True)
class Contrast:
    """A difference between cells, on each seed that they share."""

    by_seed: np.ndarray
    # The contrasts of one group ask about the same thing in different places.
    group: Hashable
    # How many pairs of cells each value is the mean of.
    pairs: int = 1


def judge(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """A row for each contrast, with `seeds`, the `STATISTICS`, the `verdict` and `more_seeds`.

    `low`, `high` and `p` are those of a plain paired t test. The corrected ones take all the contrasts together.
    """
    frame = _described(contrasts)
    has_seeds = frame.seeds >= FEWEST_SEEDS
    # Equal differences give no estimate of their spread, and an interval of no width would claim certainty.
    is_tested = has_seeds & (frame.sd > _SMALLEST_SD)
    tested = frame[is_tested]
    results = pd.concat([_plain_tests(tested), _corrected_tests(tested)], axis=1)
    frame = frame.join(results).reindex(columns=["seeds", *STATISTICS, "verdict", "more_seeds"])
    frame["verdict"] = np.select(
        [~has_seeds, ~is_tested, frame.corrected_low > 0, frame.corrected_high < 0],
        [TOO_FEW_SEEDS, SAME_ON_EVERY_SEED, HIGHER, LOWER],
        UNCLEAR,
    )
    frame["more_seeds"] = frame.more_seeds.where(frame.verdict == UNCLEAR).astype("Int64")
    return frame


@dataclass(frozen=True)
class Pool:
    """The contrasts that have the same number of seeds, and share their variance."""

    size: int
    seeds: int
    # Its part of all the contrasts, and so of the error rate.
    share: float = 1.0

    @property
    def floor(self) -> float:
        """The least variance that a contrast is given, as a fraction of the pooled variance."""
        return min(1.0, _FREEDOM_OF_FULL_POOLING / (self.seeds - 1))

    def corrected_p(self, t: np.ndarray, is_strict: bool) -> np.ndarray:
        """The error rate at which these t statistics would just get a verdict.

        It is the expected number of false verdicts, which bounds the chance of any (Bonferroni). The strict one takes
        the worst case: some contrasts are equally noisy, and the others, without noise, dilute the pool.
        """
        if not is_strict or self.size == 1:
            return self.size * self._chance_to_exceed(t, self.size) / self.share
        counts = np.unique(np.geomspace(1, self.size, _PATTERNS_TRIED).round())
        false_verdicts = np.max([noisy * self._chance_to_exceed(t, noisy) for noisy in counts], axis=0)
        return _ALLOWANCE_FOR_SHARED_CELLS * false_verdicts / self.share

    def _chance_to_exceed(self, t: np.ndarray, noisy: float) -> np.ndarray:
        """The chance that one of `noisy` equally noisy contrasts, with no true difference, has a larger statistic.

        Its part of their summed variance is Beta distributed, and independent of that sum. Given that part, the
        statistic is a scaled Student's t.
        """
        freedom = self.seeds - 1
        if noisy == 1:
            return 2 * stdtr(freedom, -t)
        # Where its part is below this, the floor takes the place of its own variance.
        least_part = self.floor / self.size
        edges = np.geomspace(least_part, 1, _INTEGRATION_STEPS)
        parts = np.append(least_part, np.sqrt(edges[1:] * edges[:-1]))
        weights = np.diff(betainc(freedom / 2, freedom * (noisy - 1) / 2, edges), prepend=0)
        return 2 * stdtr(freedom * noisy, -np.outer(t, np.sqrt(noisy * parts))) @ weights


@cache
def multiplier(pool: Pool, is_strict: bool) -> float:
    """How many standard errors a corrected interval reaches to each side."""

    def excess(log_t: float) -> float:
        # On these scales the curve is nearly straight, so few steps find the root.
        (p,) = pool.corrected_p(np.exp([log_t]), is_strict)
        # Far out in a large pool, p is too small for a float.
        return math.log(max(p, sys.float_info.min) / ERROR_RATE)

    # Sharing never needs more than Bonferroni's correction of separate t tests. Half its rate leaves room to spare.
    largest = -stdtrit(pool.seeds - 1, ERROR_RATE / 2 * pool.share / pool.size / 2)
    return math.exp(brentq(excess, 0, math.log(largest), xtol=_TOLERANCE))


def _described(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    group_numbers: dict[Hashable, int] = {}
    rows = [
        {
            "seeds": len(each.by_seed),
            "difference": each.by_seed.mean() if len(each.by_seed) else math.nan,
            "sd": each.by_seed.std(ddof=1) if len(each.by_seed) > 1 else math.nan,
            "pairs": each.pairs,
            "group": group_numbers.setdefault(each.group, len(group_numbers)),
        }
        for each in contrasts
    ]
    types = {"seeds": int, "difference": float, "sd": float, "pairs": int, "group": int}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _plain_tests(tested: pd.DataFrame) -> pd.DataFrame:
    freedom = tested.seeds.to_numpy() - 1
    error = tested.sd / np.sqrt(tested.seeds)
    margin = stdtrit(freedom, 1 - ERROR_RATE / 2) * error
    p = 2 * stdtr(freedom, -(tested.difference / error).abs())
    return pd.DataFrame({"low": tested.difference - margin, "high": tested.difference + margin, "p": p})


def _corrected_tests(tested: pd.DataFrame) -> pd.DataFrame:
    seeds, groups = tested.seeds.to_numpy(), tested.group.to_numpy()
    size = tested.difference.abs().to_numpy()
    pools = {
        Pool(int(count), int(value), count / len(tested)): seeds == value
        for value, count in zip(*np.unique(seeds, return_counts=True), strict=True)
    }
    own, pairs = tested.sd.to_numpy() ** 2, tested.pairs.to_numpy()
    pooled, strict_p, usual_p, margin, more_seeds = np.full((5, len(tested)), np.nan)
    for pool, members in pools.items():
        # A mean over several pairs varies less, so variances are pooled on the scale of one pair.
        pooled[members] = np.mean(own[members] * pairs[members]) / pairs[members]
        t = size[members] / _standard_error(pool, own[members], pooled[members])
        strict_p[members], usual_p[members] = pool.corrected_p(t, True), pool.corrected_p(t, False)

    group_p = pd.Series(strict_p).groupby(groups).transform("min").to_numpy()
    is_strict = group_p >= ERROR_RATE
    for pool, members in pools.items():
        spread = (own[members], pooled[members], is_strict[members])
        margin[members] = _margin(pool, *spread)
        more_seeds[members] = _more_seeds(pool, size[members], *spread)
    return pd.DataFrame(
        {
            "corrected_low": tested.difference - margin,
            "corrected_high": tested.difference + margin,
            "corrected_p": np.minimum(1, np.maximum(group_p, usual_p)),
            "more_seeds": more_seeds,
        }
    )


def _standard_error(pool: Pool, own: np.ndarray, pooled: np.ndarray) -> np.ndarray:
    return np.sqrt(np.maximum(own, pool.floor * pooled) / pool.seeds)


def _margin(pool: Pool, own: np.ndarray, pooled: np.ndarray, is_strict: np.ndarray) -> np.ndarray:
    multipliers = np.array([multiplier(pool, strict) for strict in is_strict.tolist()])
    return multipliers * _standard_error(pool, own, pooled)


def _more_seeds(pool: Pool, size: np.ndarray, own: np.ndarray, pooled: np.ndarray, is_strict: np.ndarray) -> np.ndarray:
    """How many more seeds in every cell give each a verdict, if differences and variances stay as they are."""
    needed = np.full(len(size), np.nan)
    for seeds in (pool.seeds, *(count for count in _SEEDS_TRIED if count > pool.seeds)):
        larger = Pool(pool.size, seeds, pool.share)
        is_settled = size > _margin(larger, own, pooled, is_strict)
        needed[is_settled & np.isnan(needed)] = seeds - pool.seeds
        if not np.isnan(needed).any():
            break
    return needed
