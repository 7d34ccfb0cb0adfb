"""Matrices as heat maps on one scale."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

# Text is slow to draw, and more of it would be too small to read.
_MOST_NUMBERS = 400
_MOST_COLUMNS = 10


def draw_heat(
    figure: Figure,
    axes: Sequence[Axes],
    matrices: Sequence[np.ndarray],
    measure: str,
    digits: int,
    scale: Normalize | None = None,
) -> None:
    known = np.concatenate([matrix[np.isfinite(matrix)] for matrix in matrices])
    scale = scale or Normalize(*((known.min(), known.max()) if len(known) else (0, 1)))
    meshes = []
    for panel, matrix in zip(axes, matrices, strict=True):
        rows, columns = matrix.shape
        meshes.append(
            panel.pcolormesh(
                np.arange(columns + 1) - 0.5, np.arange(rows + 1) - 0.5, matrix, norm=scale, cmap="viridis"
            )
        )
        panel.set_ylim(rows - 0.5, -0.5)
    # First, since it widens a scale of one value.
    figure.colorbar(meshes[0], ax=list(axes), label=measure, fraction=0.04, pad=0.02, aspect=30)
    for panel, matrix in zip(axes, matrices, strict=True):
        if len(known) <= _MOST_NUMBERS and matrix.shape[1] <= _MOST_COLUMNS:
            for row, column in np.argwhere(np.isfinite(matrix)):
                value = matrix[row, column]
                colour = "black" if scale(value) > 0.55 else "white"
                text = f"{value:.{digits}f}"
                panel.text(column, row, text, color=colour, size=7, ha="center", va="center", in_layout=False)
