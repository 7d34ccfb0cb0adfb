"""From a table's stored rows to a network's inputs: numbers standardised, and categories one-hot."""

import numpy as np
import torch
from torch import nn

from earl_ray.backbones.column_scaling import ColumnScaling, without_far_outliers

# Stands for a missing value where codes are compared. A table's own numbers are all smaller.
_MISSING = 1e31
# The two values of an evenly split column lie this far apart once it is standardised. Categories then learn as fast.
_INDICATOR = 2
# A network's width is fixed at the first task. So it gets indicators to spare for the values of later tasks: as many
# as the first task uses, and at least this many.
_LEAST_SPARE = 256
_MOST_INDICATORS = 2048


class TableInputs(nn.Module):
    """Maps float64 rows, in which NaN is missing, to standardised numbers followed by indicators.

    An indicator is on for one code of a `categorical` column, or for a missing value in one column. `observe` sets up
    only inputs that were 0 for all earlier rows, so what a network has learnt from those rows still holds.
    """

    mean: torch.Tensor  # NaN until the column has had a value
    scale: torch.Tensor  # 0 for a categorical column, and for a number that has not varied yet
    like: torch.Tensor
    indicator_columns: torch.Tensor
    indicator_codes: torch.Tensor  # NaN for a spare indicator

    def __init__(self, columns: int, categorical: list[int], indicators: int, is_robust: bool) -> None:
        """If it `is_robust`, far outliers count for nothing in a column's mean and scale."""
        super().__init__()
        self._is_robust = is_robust
        self.width = columns + indicators
        self._categorical = categorical
        for name, values in zip(("mean", "scale"), ColumnScaling.unmeasured(columns), strict=True):
            self.register_buffer(name, values)
        # It has the type of the network's weights, and changes with them.
        self.register_buffer("like", torch.zeros(()), persistent=False)
        # A table of plain numbers has no indicators, and saves none.
        self.register_buffer("indicator_columns", torch.zeros(indicators, dtype=torch.int64), indicators > 0)
        self.register_buffer(
            "indicator_codes", torch.full((indicators,), torch.nan, dtype=torch.float64), indicators > 0
        )

    @classmethod
    def for_first_task(cls, rows: np.ndarray, categorical: list[int], is_robust: bool) -> "TableInputs":
        """One that has observed these rows, with room for the categories of later ones."""
        used = len(_counted_codes(rows, categorical))
        indicators = min(_MOST_INDICATORS, used + max(used, _LEAST_SPARE)) if categorical else 0
        if used and not categorical:
            # Only missing values can follow, one indicator for each column.
            indicators = min(_MOST_INDICATORS, rows.shape[1])
        inputs = cls(rows.shape[1], categorical, indicators, is_robust)
        inputs.observe(rows)
        return inputs

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        standard = ColumnScaling(self.mean, self.scale).apply(rows).to(self.like)
        if not len(self.indicator_codes):
            return standard
        indicators = rows.nan_to_num(_MISSING).index_select(1, self.indicator_columns) == self.indicator_codes
        return torch.cat([standard, indicators.to(self.like).mul_(_INDICATOR)], 1)

    def observe(self, rows: np.ndarray) -> None:
        """Adapt to a task's rows. A new category that finds no indicator counts as unknown."""
        self._measure(rows)
        columns, codes = self.indicator_columns.cpu().numpy().copy(), self.indicator_codes.cpu().numpy().copy()
        spare = np.flatnonzero(np.isnan(codes))
        taken = set(zip(columns.tolist(), codes.tolist(), strict=True))
        counted = _counted_codes(rows, self._categorical)
        new = sorted(counted.keys() - taken, key=lambda pair: (-counted[pair], pair))
        # Where not all fit, half the room stays free, so that a column of names shuts out no later task.
        fitting = new if len(new) <= len(spare) else new[: len(spare) // 2]
        for indicator, (column, code) in zip(spare, fitting, strict=False):
            columns[indicator], codes[indicator] = column, code
        self.indicator_columns.copy_(torch.from_numpy(columns))
        self.indicator_codes.copy_(torch.from_numpy(codes))

    def category_codes(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The column and the code of each indicator."""
        return self.indicator_columns, self.indicator_codes

    def _measure(self, rows: np.ndarray) -> None:
        means, scales = self.mean.cpu(), self.scale.cpu()
        # The first rows place a column's middle, and a table may be sorted.
        order = np.random.default_rng(0).permutation(len(rows)) if self._is_robust else slice(None)
        # Column by column, so that a large table is never copied whole.
        for column in np.setdiff1d(np.flatnonzero(scales == 0), self._categorical).tolist():
            values = torch.tensor(rows[order, column], dtype=torch.float64)
            if self._is_robust:
                values = without_far_outliers(values)
            means[column], scales[column] = ColumnScaling(means[column], scales[column]).after(values)
        self.mean.copy_(means)
        self.scale.copy_(scales)


def _counted_codes(rows: np.ndarray, categorical: list[int]) -> dict[tuple[int, float], int]:
    """How often each pair of a column and a code occurs. A missing number has a code too."""
    missing = np.isnan(rows).sum(0)
    counted = {(int(column), _MISSING): int(missing[column]) for column in np.flatnonzero(missing)}
    for column in categorical:
        codes, counts = np.unique(rows[:, column][~np.isnan(rows[:, column])], return_counts=True)
        counted |= {(column, code): count for code, count in zip(codes.tolist(), counts.tolist(), strict=True)}
    return counted


class EncoderBesideValues(nn.Module):
    """A text encoder whose features are followed by a row's other values, unchanged.

    It takes float64 by sample, then token ids, segment ids and attention mask, then position. The first `values`
    positions are no tokens: where the token ids would be, they hold the values.
    """

    def __init__(self, encoder: nn.Module, values: int) -> None:
        super().__init__()
        self.encoder = encoder
        self._values = values

    def forward(self, packed: torch.Tensor) -> torch.Tensor:
        features = self.encoder(packed[:, :, self._values :].long())
        return torch.cat([features.double(), packed[:, 0, : self._values]], 1)


class FeaturesBesideValues(nn.Module):
    """Prepares the first `width` numbers of a row, which are an encoder's features, apart from the table's values."""

    def __init__(self, features: nn.Module, width: int, values: nn.Module) -> None:
        super().__init__()
        self.features = features
        self.values = values
        self._width = width

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.features(rows[:, : self._width].float()), self.values(rows[:, self._width :])], 1)
