"""Which of a table's categories get an indicator, when there is no room for all."""

from collections.abc import Collection, Mapping

import numpy as np

# The Gram matrix grows with the square of this. A column that needs room later gets its share on top.
_MOST_CATEGORIES = 4096


def admitted(
    counts_by_column: Mapping[int, Mapping[float, int]], taken: Collection[tuple[int, float]]
) -> list[tuple[int, float]]:
    """The column and the code of each new category that finds room, given how often each code occurs.

    All columns get the same room, and what one does not need is shared among the others. Its commonest categories come
    first. That room never grows, so a category that was left out of the sums stays out.
    """
    used = dict(zip(*np.unique([column for column, _ in taken], return_counts=True), strict=True))
    new = {
        column: sorted((code for code in counts if (column, code) not in taken), key=lambda code: -counts[code])
        for column, counts in counts_by_column.items()
    }
    needs = sorted(used.get(column, 0) + len(new.get(column, ())) for column in {*used, *new})
    room, left = _MOST_CATEGORIES, _MOST_CATEGORIES
    for served, need in enumerate(needs):
        room = max(1, left // (len(needs) - served))
        if need > room:
            break
        left -= need
    return [(column, code) for column, codes in new.items() for code in codes[: max(0, room - used.get(column, 0))]]
