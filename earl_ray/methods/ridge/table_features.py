"""Fixed nonlinear features of a table's rows, for a head that keeps sums over samples.

A feature never changes once it exists, because the sums of earlier tasks could not follow it. Later tasks can only add
features that were zero for every earlier row: for a column that was constant, a new category, or a first missing value.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from earl_ray.backbones.column_scaling import ColumnScaling, without_far_outliers
from earl_ray.backbones.growing import GrowingModule
from earl_ray.methods.ridge.directions import (
    ROWS_FOR_RELEVANCE,
    ROWS_FOR_SCORES,
    column_relevance,
    linear_scores,
    supports_linear_scores,
)
from earl_ray.methods.ridge.penalties import Family


class _FourierGroup(NamedTuple):
    """Random Fourier features (Rahimi and Recht, 2007) of one Gaussian kernel."""

    share: float  # of the number of random features
    frequency: float  # the inverse of the bandwidth, for standardised columns
    by_relevance: bool  # whether columns count as much as they mattered in the first task, or else equally
    columns: int | None = None  # how many columns each feature reads, if not all


# The head gives each group its own penalty as tasks arrive, so no bandwidth is final.
_FOURIER_GROUPS = (
    _FourierGroup(share=1 / 8, frequency=0.6, by_relevance=False),
    _FourierGroup(share=1 / 2, frequency=1.5, by_relevance=False),
    _FourierGroup(share=1 / 4, frequency=1.5, by_relevance=True),
    _FourierGroup(share=1 / 8, frequency=3.0, by_relevance=True, columns=2),
)
# Saved models hold these numbers, so a new group goes after the others.
_LINEAR_GROUP = len(_FOURIER_GROUPS)
_INDICATOR_GROUP = _LINEAR_GROUP + 1
# Fourier features of a linear classifier's scores. They let the head bend those scores, as a softmax does.
_SCORE_GROUP = _INDICATOR_GROUP + 1
# They come on top of the others, and this share is enough for the few directions that scores have.
_SCORE_SHARE = 1 / 12
_SCORE_FREQUENCY = 1.5
# Each column's indicators are a group from this one on, so that the head can ignore a useless column.
_FIRST_COLUMN_GROUP = _SCORE_GROUP + 1
# With more columns than this, each has too few indicators for that, and all are in the `_INDICATOR_GROUP`.
_MOST_COLUMN_GROUPS = 128

_FOURIER_FAMILIES = tuple(Family(f"fourier {number}", smoothing=1000) for number in range(len(_FOURIER_GROUPS)))
_LINEAR_FAMILY = Family("linear", smoothing=1)
_INDICATOR_FAMILY = Family("indicators", smoothing=30)
_SCORE_FAMILY = Family("scores", smoothing=1000)

# The random features that a kernel needs grow with the square root of the rows, so small tables are quick.
_FOURIER_BY_ROOT_OF_ROWS = 56
_FEWEST_FOURIER = 256
_MOST_FOURIER = 3072
# A step is a feature that says on which side of a threshold a number lies. These are the most steps of all columns
# together, and of one. A column may matter at exact amounts, so it can have many.
_STEPS = 1024
_STEPS_OF_A_COLUMN = 128
# The Gram matrix grows with the square of these. Beyond them, columns are projected and new categories are ignored.
_MOST_LINEAR = 2048
_MOST_CATEGORIES = 2048
# Codes are never negative, so this one is free to stand for a missing value.
_MISSING = -1.0


class TableFeatures(GrowingModule):
    """Maps float64 rows, in which NaN is missing, to Fourier features, standardised numbers, steps and categories.

    The `categorical` columns hold codes, which are whole numbers from 0 up. A code that no task had is unknown.
    """

    is_categorical: torch.Tensor
    centres: torch.Tensor
    scales: torch.Tensor  # 0 for a categorical column, and for a number that has not varied yet
    lowest: torch.Tensor
    highest: torch.Tensor
    relevance: torch.Tensor
    frequencies: torch.Tensor  # by column and Fourier feature
    category_frequencies: torch.Tensor  # by category and Fourier feature
    phases: torch.Tensor
    projection: torch.Tensor  # empty unless there are too many columns to keep each
    indicator_columns: torch.Tensor
    indicator_values: torch.Tensor  # a step's threshold, or a category's code
    indicator_is_step: torch.Tensor
    category_indicators: torch.Tensor  # which indicators are no steps
    groups: torch.Tensor  # by feature

    def __init__(self, columns: int, categorical: Sequence[int], width: int | None) -> None:
        super().__init__()
        self._width = width
        self._has_column_groups = columns <= _MOST_COLUMN_GROUPS
        of_columns = [_INDICATOR_FAMILY] * columns if self._has_column_groups else []
        # By group.
        self.families = (*_FOURIER_FAMILIES, _LINEAR_FAMILY, _INDICATOR_FAMILY, _SCORE_FAMILY, *of_columns)
        self.register_buffer("is_categorical", torch.from_numpy(np.isin(np.arange(columns), categorical)))
        for name in ("centres", "scales", "relevance"):
            self.register_buffer(name, torch.zeros(columns, dtype=torch.float64))
        self.register_buffer("lowest", torch.full((columns,), math.inf, dtype=torch.float64))
        self.register_buffer("highest", torch.full((columns,), -math.inf, dtype=torch.float64))
        self.register_buffer("frequencies", torch.zeros(columns, 0))
        for name in ("category_frequencies", "phases", "projection"):
            self.register_buffer(name, torch.zeros(0))
        for name in ("indicator_columns", "category_indicators", "groups"):
            self.register_buffer(name, torch.zeros(0, dtype=torch.int64))
        self.register_buffer("indicator_values", torch.zeros(0, dtype=torch.float64))
        self.register_buffer("indicator_is_step", torch.zeros(0, dtype=torch.bool))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        rows = rows.flatten(1).double()
        numbers = torch.where(rows.isnan(), self.centres, rows)
        indicators = self._indicators(rows, numbers)
        # Beyond the values that it has seen, a cosine is noise. So it holds its last value there, as a tree does.
        angles = self._standardised(numbers.clamp(self.lowest, self.highest)) @ self.frequencies + self.phases
        if len(self.category_indicators):
            angles = angles + indicators[:, self.category_indicators] @ self.category_frequencies
        linear = self._standardised(numbers)
        if len(self.projection):
            linear = linear @ self.projection
        return torch.cat([angles.cos(), linear, indicators], 1)

    def _standardised(self, numbers: torch.Tensor) -> torch.Tensor:
        return ColumnScaling(self.centres, self.scales).apply(numbers).to(self.phases.dtype)

    def _indicators(self, rows: torch.Tensor, numbers: torch.Tensor) -> torch.Tensor:
        columns, values = self.indicator_columns, self.indicator_values
        # A step is 0 on the centre's side of its threshold, where a column that was constant has been all along.
        steps = (numbers[:, columns] > values) != (self.centres[columns] > values)
        matches = self._codes(rows)[:, columns] == values
        return torch.where(self.indicator_is_step, steps, matches).to(self.phases.dtype)

    def category_codes(self) -> tuple[torch.Tensor, torch.Tensor]:
        """The column and the code of each category that has an indicator."""
        known = self.category_indicators
        return self.indicator_columns[known], self.indicator_values[known]

    def _codes(self, rows: torch.Tensor) -> torch.Tensor:
        """Category codes, with `_MISSING` for a missing value in any column, and NaN for a number."""
        return torch.where(rows.isnan(), _MISSING, torch.where(self.is_categorical, rows, math.nan))

    def observe(self, rows: torch.Tensor, labels: np.ndarray, random: np.random.Generator) -> None:
        """Add the features that a task's rows, in random order, call for. The first task draws the Fourier features."""
        rows = rows.flatten(1).double()
        started_varying, is_first_task = self._measure(rows), not len(self.groups)
        new_categories = self._new_categories(rows)
        varying_inputs = len(started_varying) + len(new_categories)
        has_scores = is_first_task and supports_linear_scores(labels[:ROWS_FOR_SCORES], varying_inputs)
        if is_first_task:
            self.relevance.copy_(torch.from_numpy(self._relevance(rows, labels, random)))
            usual = int(np.clip(_FOURIER_BY_ROOT_OF_ROWS * math.sqrt(len(rows)), _FEWEST_FOURIER, _MOST_FOURIER))
            self._draw_fourier_features(usual if self._width is None else self._width, has_scores, random)
            self._add_linear_features(random)
        for column in started_varying:
            self._add_steps(column, rows[:, column].cpu().numpy())
        self._add_categories(new_categories, random)
        if has_scores:
            self._aim_score_features(rows[:ROWS_FOR_SCORES], labels[:ROWS_FOR_SCORES], random)

    def _measure(self, rows: torch.Tensor) -> list[int]:
        """Centre each column at its first values, and scale it at its first variation. Returns the newly scaled."""
        before = ColumnScaling(self.centres.masked_fill(self.lowest > self.highest, math.nan), self.scales)
        centres, scales = before.after(without_far_outliers(rows))
        starts = (scales != self.scales) & ~self.is_categorical
        self.centres, self.scales = centres.nan_to_num(0), scales.masked_fill(self.is_categorical, 0)
        self.lowest = torch.minimum(self.lowest, rows.nan_to_num(math.inf).amin(0))
        self.highest = torch.maximum(self.highest, rows.nan_to_num(-math.inf).amax(0))
        return starts.nonzero()[:, 0].tolist()

    def _relevance(self, rows: torch.Tensor, labels: np.ndarray, random: np.random.Generator) -> np.ndarray:
        chosen = random.permutation(len(rows))[:ROWS_FOR_RELEVANCE]
        numbers = self._standardised(rows[chosen])
        inputs = torch.where(self.is_categorical, self._codes(rows[chosen]), numbers)
        return column_relevance(inputs.cpu().numpy(), labels[chosen], random)

    def _draw_fourier_features(self, width: int, has_scores: bool, random: np.random.Generator) -> None:
        """The score features have frequencies of 0 for now, because the categories have no indicators yet."""
        columns = len(self.centres)
        frequencies = {}
        for number, group in enumerate(_FOURIER_GROUPS):
            count = math.ceil(group.share * width)
            shares = self.relevance.cpu().numpy() if group.by_relevance else np.full(columns, 1 / columns)
            if group.columns:
                shares = random.multinomial(group.columns, shares, count) / group.columns
            frequencies[number] = random.standard_normal((count, columns)) * np.sqrt(shares) * group.frequency
        if has_scores:
            frequencies[_SCORE_GROUP] = np.zeros((math.ceil(_SCORE_SHARE * width), columns))
        for number, of_group in frequencies.items():
            self.append("phases", random.uniform(0, 2 * math.pi, len(of_group)))
            self.append("groups", np.full(len(of_group), number))
        self.frequencies = torch.from_numpy(np.concatenate([*frequencies.values()]).T.copy()).to(self.frequencies)

    def _aim_score_features(self, rows: torch.Tensor, labels: np.ndarray, random: np.random.Generator) -> None:
        """Let each score feature read a random mix of the linear scores, which are linear in numbers and categories."""
        varying = (self.scales > 0).nonzero()[:, 0]
        numbers = self._standardised(rows)[:, varying]
        known = self.category_indicators
        has_category = self._codes(rows)[:, self.indicator_columns[known]] == self.indicator_values[known]
        scores = linear_scores(torch.cat([numbers, has_category], 1), labels)
        features = (self.groups == _SCORE_GROUP).nonzero()[:, 0]
        mixes = torch.from_numpy(random.standard_normal((scores.shape[1], len(features)))).to(scores)
        frequencies = _SCORE_FREQUENCY * scores @ mixes
        self.frequencies[varying[:, None], features] = frequencies[: len(varying)]
        if len(known):
            self.category_frequencies[:, features] = frequencies[len(varying) :]

    def _add_linear_features(self, random: np.random.Generator) -> None:
        columns = len(self.centres)
        if columns > _MOST_LINEAR:
            self.append("projection", random.standard_normal((columns, _MOST_LINEAR)) / math.sqrt(columns))
        self.append("groups", np.full(min(columns, _MOST_LINEAR), _LINEAR_GROUP))

    def _add_steps(self, column: int, values: np.ndarray) -> None:
        values = values[~np.isnan(values)]
        # Half of the steps go by relevance, and half are shared equally.
        share = float(self.relevance[column] + 1 / (~self.is_categorical).sum()) / 2
        # A small first task has few Fourier features and stays quick, so its steps must not outnumber them.
        count = min(_STEPS_OF_A_COLUMN, int(share * min(_STEPS, max(_FEWEST_FOURIER, len(self.phases)))))
        thresholds = np.unique(np.append(values, float(self.centres[column])))[:-1]
        if len(thresholds) > count:
            # Half go by the rows. The rest go by the distinct values, which serves a column that is mostly one value.
            by_rows = _quantiles(values, count // 2)
            thresholds = np.union1d(by_rows, _quantiles(thresholds, count - len(by_rows)))
        self._add_indicators(np.full(len(thresholds), column), thresholds, is_step=True)

    def _new_categories(self, rows: torch.Tensor) -> list[tuple[int, float]]:
        """The column and the code of each category that is to get an indicator. A missing value counts as one."""
        known = self.category_indicators
        taken = set(zip(self.indicator_columns[known].tolist(), self.indicator_values[known].tolist(), strict=True))
        codes, new = self._codes(rows), []
        for column in (~codes.isnan()).any(0).nonzero()[:, 0].tolist():
            values, counts = codes[:, column][~codes[:, column].isnan()].unique(return_counts=True)
            found = zip(counts.tolist(), values.tolist(), strict=True)
            new += [(-count, column, code) for count, code in found if (column, code) not in taken]
        # The commonest come first, and half the room stays free, so that a column of unique names cannot fill it.
        return [(column, code) for _, column, code in sorted(new)[: (_MOST_CATEGORIES - len(taken)) // 2]]

    def _add_categories(self, new: list[tuple[int, float]], random: np.random.Generator) -> None:
        """Give each an indicator and a direction of its own."""
        if not new:
            return
        columns, new_codes = map(np.array, zip(*new, strict=True))
        self.append("category_indicators", len(self.indicator_columns) + np.arange(len(new)))
        self._add_indicators(columns, new_codes, is_step=False)
        sizes = self.frequencies[columns].abs().cpu().numpy()
        self.append("category_frequencies", random.standard_normal(sizes.shape) * sizes)

    def _add_indicators(self, columns: np.ndarray, values: np.ndarray, *, is_step: bool) -> None:
        self.append("indicator_columns", columns)
        self.append("indicator_values", values)
        self.append("indicator_is_step", np.full(len(values), is_step))
        shared = np.full(len(values), _INDICATOR_GROUP)
        self.append("groups", _FIRST_COLUMN_GROUP + columns if self._has_column_groups else shared)


def _quantiles(values: np.ndarray, count: int) -> np.ndarray:
    """The distinct ones among `count` evenly spaced quantiles."""
    return np.unique(np.quantile(values, np.linspace(0, 1, count + 2)[1:-1], method="lower"))
