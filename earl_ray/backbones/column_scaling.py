"""The one way in which a table's numbers are standardised, for networks, for ridge and for novelty."""

import math
from typing import NamedTuple

import torch

# Standardised numbers are nearly unchanged within this many deviations, and logarithmic beyond.
_TAIL = 3
# A value is a far outlier if it lies this many times the width of its column's middle four fifths outside them.
_FAR = 10
_MIDDLE = (0.1, 0.9)
# So many rows are enough to place that middle.
_ROWS_FOR_THE_MIDDLE = 1000


class ColumnScaling(NamedTuple):
    """By column of float64 rows, in which NaN is missing.

    A centre is fixed at the column's first values, and a scale at its first variation. Until then the column gives 0,
    so what has been learnt from earlier rows still holds.
    """

    centres: torch.Tensor  # NaN until the column has had a value
    scales: torch.Tensor  # 0 until it has varied

    @classmethod
    def unmeasured(cls, columns: int) -> "ColumnScaling":
        """That of no rows."""
        return cls(torch.full((columns,), math.nan, dtype=torch.float64), torch.zeros(columns, dtype=torch.float64))

    def after(self, rows: torch.Tensor) -> "ColumnScaling":
        """With what these rows show of the columns that were empty or constant."""
        lowest, highest = rows.nan_to_num(math.inf).amin(0), rows.nan_to_num(-math.inf).amax(0)
        # A mean of equal values may be rounded away from them, so it is kept within the range.
        centres = torch.where(self.centres.isnan(), rows.nanmean(0).clamp(lowest, highest), self.centres)
        deviations = (rows - centres).square_().nanmean(0).sqrt()
        return ColumnScaling(centres, torch.where((self.scales == 0) & (deviations > 0), 1 / deviations, self.scales))

    def apply(self, rows: torch.Tensor) -> torch.Tensor:
        """The rows in deviations from the centres, with 0 for a missing value."""
        return (rows - self.centres).mul_(self.scales).div_(_TAIL).asinh_().mul_(_TAIL).nan_to_num_(0)


def without_far_outliers(rows: torch.Tensor) -> torch.Tensor:
    """With NaN in their place. A few huge values would squeeze all the others of their column together."""
    low, high = rows[:_ROWS_FOR_THE_MIDDLE].nanquantile(rows.new_tensor(_MIDDLE), 0)
    # In a column that is nearly all one value, the others are what matters.
    margin = torch.where(high > low, _FAR * (high - low), math.inf)
    return rows.masked_fill((rows < low - margin) | (rows > high + margin), math.nan)
