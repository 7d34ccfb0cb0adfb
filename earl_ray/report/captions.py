"""Phrases that captions and summaries share."""

from collections import Counter
from collections.abc import Iterable, Sequence

from earl_ray.results.summary import Cell


def usual_seeds(cells: Iterable[Cell]) -> int:
    """The most common number of finished seeds, among the cells that have any."""
    counts = Counter(count for cell in cells if (count := cell.count("finished")))
    return max(counts, key=lambda count: (counts[count], count), default=0)


def over_seeds(cells: Iterable[Cell]) -> str:
    """As in "over seeds (n=3)", or with a range where the cells differ."""
    counts = sorted({cell.count("finished") for cell in cells})
    return f"over seeds (n={counts[0]})" if len(counts) == 1 else f"over seeds (n={counts[0]} to {counts[-1]})"


def signed(value: float, digits: int = 2) -> str:
    """A difference with its sign, and a real minus."""
    return f"{value:+.{digits}f}".replace("-", "\N{MINUS SIGN}")


def listed(phrases: Sequence[str], last: str = "and") -> str:
    """As in "a, b and c"."""
    return f"{', '.join(phrases[:-1])} {last} {phrases[-1]}" if len(phrases) > 1 else phrases[0]
