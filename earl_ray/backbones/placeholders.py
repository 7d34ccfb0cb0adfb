"""Numbers such as 999999 that stand for a missing value in a table."""

import numpy as np
import torch
from torch import nn

# A column has room for so many.
_MOST_PLACEHOLDERS = 4
# A placeholder lies further from the column's other values than this many times their range. A long tail does not.
_GAP_IN_RANGES = 3
# And further than this many times the mean step between them, so that a column of 0, 1 and 5 has none.
_GAP_IN_STEPS = 50
# Codes such as 997, 998 and 999 go together. They differ by at most this share of their size.
_ALIKE = 0.05


class Placeholders(nn.Module):
    """Turns the placeholders in a table's rows into NaN. Its tensors keep their sizes, so a checkpoint can hold it."""

    values: torch.Tensor  # by column and place, with NaN in a free place
    ranges: torch.Tensor  # by column, the lowest and the highest of its real values so far, or NaN

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.register_buffer("values", torch.full((columns, _MOST_PLACEHOLDERS), torch.nan, dtype=torch.float64))
        self.register_buffer("ranges", torch.full((columns, 2), torch.nan, dtype=torch.float64))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.masked_fill((rows[:, :, None] == self.values.to(rows.device)).any(2), torch.nan)

    def clear(self) -> None:
        """Forget all that it has observed."""
        self.values.fill_(torch.nan)
        self.ranges.fill_(torch.nan)

    def observe(self, rows: np.ndarray, categorical: list[int]) -> dict[int, list[float]]:
        """Find the placeholders in a task's rows, and turn them into NaN in place. Returns the new ones by column.

        A value within the range of an earlier task's real values stays real, so earlier rows read as they did.
        """
        values, ranges = self.values.cpu().numpy().copy(), self.ranges.cpu().numpy().copy()
        found = {}
        for column in np.setdiff1d(np.arange(len(values)), categorical).tolist():
            cells, (lowest, highest) = rows[:, column], ranges[column]
            distinct = np.setdiff1d(np.append(cells, ranges[column]), values[column])
            distinct = distinct[~np.isnan(distinct)]
            free = np.flatnonzero(np.isnan(values[column]))
            far = [value for value in _far_values(distinct) if not lowest <= value <= highest][: len(free)]
            if far:
                found[column] = far
                values[column, free[: len(far)]] = far
            if len(real := np.setdiff1d(distinct, far, assume_unique=True)):
                ranges[column] = real[0], real[-1]
            cells[np.isin(cells, values[column])] = np.nan
        self.values.copy_(torch.from_numpy(values))
        self.ranges.copy_(torch.from_numpy(ranges))
        return found


def _far_values(distinct: np.ndarray) -> list[float]:
    """Those of these ascending values that lie alone, far beyond all the others. How often each occurs is no matter."""
    if len(distinct) < 3:
        return []
    lowest, highest = _alike(distinct, distinct[0]), _alike(distinct, distinct[-1])
    for below, above in ((lowest, highest), (0, highest), (lowest, 0)):
        stop = len(distinct) - above
        if len(rest := distinct[below:stop]) < 2:
            continue
        least_gap = (rest[-1] - rest[0]) * max(_GAP_IN_RANGES, _GAP_IN_STEPS / (len(rest) - 1))
        is_far_below = not below or rest[0] - distinct[below - 1] > least_gap
        is_far_above = not above or distinct[stop] - rest[-1] > least_gap
        if is_far_below and is_far_above:
            # 9999 shows as a placeholder only once 999999 is gone.
            return [*distinct[:below].tolist(), *distinct[stop:].tolist(), *_far_values(rest)]
    return []


def _alike(distinct: np.ndarray, end: float) -> int:
    """How many values count as one placeholder with the lowest or the highest. Many like values are real ones."""
    count = np.count_nonzero(np.abs(distinct - end) <= _ALIKE * abs(end))
    return int(count) if count < _MOST_PLACEHOLDERS else 1
