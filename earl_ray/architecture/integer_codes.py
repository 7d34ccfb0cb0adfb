"""Telling whole numbers that are codes, such as a region's, from those that measure something."""

import numpy as np

from earl_ray.samples.formats import SampleFormat
from earl_ray.tables.numbers import NumberColumn

# A network learns a few values in any order by itself. Very many would each be too rare for an indicator.
_FEWEST_VALUES = 8
_MOST_VALUES = 1000
# The chance of taking a column that tells nothing of the label for codes.
_SIGNIFICANCE = 1e-4
# Von Neumann's ratio is near 0 where neighbouring values have like labels, and near 2 where their order means nothing.
_LEAST_RATIO = 1.4
# The chi-squared test of values against classes holds only if each value has this many rows on average.
_ROWS_FOR_A_VALUE = 5
# A larger table is thinned evenly to about this many rows, to save time.
_ROWS_TESTED = 50_000


def with_integer_codes(sample_format: SampleFormat, rows: np.ndarray, labels: np.ndarray) -> SampleFormat:
    """The format, with the columns of codes among its categories. Their values are stored as before.

    Codes are whole numbers that tell of the label, and whose neighbouring values are no more alike than any two.
    """
    step = max(1, len(rows) // _ROWS_TESTED)
    rows, classes = rows[::step], np.unique(labels[::step], return_inverse=True)[1]
    numbers = [
        place for place, each in enumerate(sample_format.source_columns.value_columns) if isinstance(each, NumberColumn)
    ]
    found = [place for place in numbers if _holds_codes(rows[:, place], classes)]
    return sample_format.model_copy(update={"categorical": sorted([*sample_format.categorical, *found])})


def _holds_codes(column: np.ndarray, classes: np.ndarray) -> bool:
    is_filled = ~np.isnan(column)
    column, classes = column[is_filled], classes[is_filled]
    if not len(column) or column.min() < 0 or (column != column.round()).any():
        return False
    values, value_of_row = np.unique(column, return_inverse=True)
    if not _FEWEST_VALUES <= len(values) <= min(_MOST_VALUES, len(column) / _ROWS_FOR_A_VALUE):
        return False
    counts = np.zeros((len(values), classes.max() + 1))
    np.add.at(counts, (value_of_row, classes), 1)
    # A class that has fewer rows than there are values would make the test too eager.
    counts = counts[:, counts.sum(0) >= len(values)]
    counts = counts[counts.any(1)]
    if min(counts.shape) < 2:
        return False

    from scipy.special import chdtrc

    sizes = counts.sum(1)
    priors = counts.sum(0) / counts.sum()
    # By value, how far the classes' shares lie from their priors, in standard errors of one row.
    deviations = (counts / sizes[:, None] - priors) / np.sqrt(priors)
    chi_squared = sizes @ np.square(deviations).sum(1)
    freedom = (len(counts) - 1) * (len(priors) - 1)
    if chdtrc(freedom, chi_squared) > _SIGNIFICANCE:
        return False
    # The same statistic between each value and the next. Chance alone adds `freedom` to both.
    pair_sizes = 1 / (1 / sizes[1:] + 1 / sizes[:-1])
    between_neighbours = pair_sizes @ np.square(np.diff(deviations, axis=0)).sum(1)
    return bool(2 * (between_neighbours - freedom) > _LEAST_RATIO * (chi_squared - freedom))
