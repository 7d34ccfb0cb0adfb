"""The rules by which a study chooses among its points. Its report applies them again to the stored rows."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import TypeVar

from earl_ray.store.schema import Row

Candidate = TypeVar("Candidate")


def keeps_default(default: Sequence[Row], best: Sequence[Row]) -> bool:
    """Whether a method's defaults win over its best point, given the finished search trials of each.

    The highest of several noisy scores is partly luck. So, as in Breiman's one-standard-error rule, the defaults stay
    unless the best point leads by more than the standard error of the difference.
    """
    samples = max(row.get("val_samples") or 0 for row in (*default, *best)) * len(best)
    if not samples or len(default) < len(best) or default[0]["method"] != best[0]["method"]:
        return False
    low, high = (statistics.fmean(row["val_faa"] for row in rows) / 100 for rows in (default, best))
    return high - low <= math.sqrt((low * (1 - low) + high * (1 - high)) / samples)


def pareto_front(outcomes: Mapping[Candidate, tuple[float, float]]) -> list[Candidate]:
    """Of candidates with an accuracy and a cost, those that no other matches in both. The most accurate is first."""
    front: list[Candidate] = []
    for candidate in sorted(outcomes, key=lambda each: (-outcomes[each][0], outcomes[each][1])):
        if not front or outcomes[candidate][1] < outcomes[front[-1]][1]:
            front.append(candidate)
    return front
