"""Matrices as heat maps on one scale."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize

from earl_ray.report.canvas import SMALLEST_FONT_SIZE

# Text is slow to draw, and more of it would be too small to read.
_MOST_NUMBERS = 400
_MOST_COLUMNS = 10
# A larger matrix goes into a PDF as an image, since each shape makes the file slower to write and to open.
_MOST_SHAPES = 1000
_COLOUR_MAP = "viridis"
# From this point of the colour map on, black text is the easier to read.
_LIGHT_FROM = 0.55


def draw_heat(
    axes: Sequence[Axes],
    matrices: Sequence[np.ndarray],
    digits: int,
    limits: tuple[float, float] | None = None,
    *,
    with_numbers: bool = True,
    first: int = 0,
) -> ScalarMappable:
    """Draw a matrix in each panel, with its numbers where they fit. Returns the colours, for a colour bar.

    Rows and columns are numbered from `first`.
    """
    known = np.concatenate([matrix[np.isfinite(matrix)] for matrix in matrices])
    low, high = limits or (known.min(), known.max())
    # A scale needs some width.
    scale = Normalize(low, max(high, low + 10**-digits))
    for panel, matrix in zip(axes, matrices, strict=True):
        rows, columns = matrix.shape
        edges = np.arange(columns + 1) + first - 0.5, np.arange(rows + 1) + first - 0.5
        panel.pcolormesh(*edges, matrix, norm=scale, cmap=_COLOUR_MAP, rasterized=matrix.size > _MOST_SHAPES)
        panel.set_ylim(rows + first - 0.5, first - 0.5)
        if with_numbers and len(known) <= _MOST_NUMBERS and columns <= _MOST_COLUMNS:
            _write_numbers(panel, matrix, scale(matrix) > _LIGHT_FROM, digits, first)
    return ScalarMappable(scale, _COLOUR_MAP)


def _write_numbers(panel: Axes, matrix: np.ndarray, is_light: np.ndarray, digits: int, first: int) -> None:
    for row, column in np.argwhere(np.isfinite(matrix)):
        colour = "black" if is_light[row, column] else "white"
        text = f"{matrix[row, column]:.{digits}f}"
        panel.text(column + first, row + first, text, color=colour, size=SMALLEST_FONT_SIZE, ha="center", va="center")
