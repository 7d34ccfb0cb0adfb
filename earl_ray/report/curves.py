"""A measure against one axis, with a line for each method."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from earl_ray.report.canvas import look, part_shown, plain
from earl_ray.report.captions import over_seeds
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.panels import CHARACTERS_PER_INCH, Panels
from earl_ray.report.parts import Plot
from earl_ray.report.slices import Slice, take_slice
from earl_ray.results.columns import TUNED, is_number, spans_a_decade
from earl_ray.results.grid import Grid
from earl_ray.results.summary import Cell

# Two rows of two fit a paper's column.
_MOST_PANELS = 4
# Above the first, other variant axes are fixed. Above the second, even methods are left out.
_COMFORTABLE_LINES = 4
_MOST_LINES = 12
# More bands than this hide each other, so bars take their place.
_MOST_BANDS = 5
# The line and the marker's fill of a method's variants. Dashes are kept for levels.
_PATTERNS = (("-", "full"), (":", "none"), ("-.", "left"))
_MOST_NUMBER_TICKS = 6
_MOST_WORD_TICKS = 20
_LONGEST_TICK = 20
# The bars at one value spread over this share of the step to the next, for words and for numbers.
_SPREAD_OF_WORDS = 0.5
_SPREAD_OF_NUMBERS = 0.2
# The share of a panel's width that is left for tick labels, after the margins and the space between labels.
_ROOM_FOR_TICKS = 0.7
# Beside the first and the last value, as a share of their distance.
_MARGIN = 0.1


def plotted_values(grid: Grid, axis: str) -> list[Any]:
    """The axis's values that have a place along it. A tuned cell has none."""
    return [value for value in grid.values(axis) if value != TUNED]


def curves(grid: Grid, names: Names, measure: Measure, axis: str) -> Iterator[Plot]:
    """The figure of a measure against this axis, unless no block has two values along it."""
    held = [name for name in grid.terms if name != axis]
    part = take_slice(grid, names, held, measure.column, _MOST_PANELS, along=axis)
    labels = _line_labels(part, names, [name for name in grid.variant if name != axis])
    present = {cell.settings[axis] for cell in part.cells}
    values = [value for value in plotted_values(grid, axis) if value in present]
    if len(values) < 2:
        return
    all_lines = list(dict.fromkeys(labels.values()))
    lines = all_lines[:_MOST_LINES]
    panels = Panels(list(part.panels), names.heading(axis), measure.label)
    scale = _Scale(panels, values, [names.value(axis, value) for value in values])
    has_bands = scale.is_ordered and len(lines) <= _MOST_BANDS
    # A line between words would suggest values in between.
    styles = _styles(grid, labels, lines, is_joined=scale.is_ordered)

    handles = {}
    for panel, cells in zip(panels.axes, part.panels.values(), strict=True):
        by_line = defaultdict(list)
        for cell in cells:
            by_line[labels[cell]].append(cell)
        for index, line in enumerate(lines):
            places = scale.places if has_bands else scale.shifted(index, len(lines))
            for handle in _draw_line(panel, by_line[line], measure.column, axis, places, styles[line], has_bands):
                handles[line] = handle

    note = f"Mean ± sd {over_seeds(part.cells)}."
    if not present <= set(values):
        note += f" A dashed level is a cell that does not use {names.setting(axis)}, or tuned it."
    note += part.note + part_shown(len(lines), len(all_lines), "lines")
    figure = panels.finish(names.slice(part.fixed), legend={line: handles[line] for line in lines})
    # A user's setting may have letters that a file's name should not.
    file_name = re.sub(r"\W", lambda match: f"{ord(match[0]):x}", f"{measure.column}_by_{axis}", flags=re.ASCII)
    yield Plot(file_name, f"{measure.name} against {names.setting(axis)}", figure, note)


def rotate_crowded_ticks(panels: Panels, labels: Sequence[str], positions: np.ndarray | None = None) -> None:
    """Slant the labels along the x axis if they would not fit side by side. They stand evenly, or at `positions`."""
    slots = len(labels)
    if positions is not None and len(gaps := np.diff(np.unique(positions))):
        slots = round(gaps.sum() / gaps.min()) + 1
    if slots * max(map(len, labels)) > _ROOM_FOR_TICKS * CHARACTERS_PER_INCH * panels.rough_panel_width:
        for panel in panels.axes:
            panel.tick_params("x", labelrotation=45, labelrotation_mode="xtick")


def _line_labels(part: Slice, names: Names, variants: list[str]) -> dict[Cell, str]:
    """Each cell's line. While the lines are too many, this fixes variant axes in the slice, from the last back."""
    varying = [name for name in variants if len({cell.settings[name] for cell in part.cells}) > 1]
    # The first one stays, which is the method if there are several.
    for name in reversed(varying[1:]):
        if len(set(part.labels(names, variants).values())) > _COMFORTABLE_LINES:
            part.fix_variant(name)
    return part.labels(names, variants)


def _styles(grid: Grid, labels: dict[Cell, str], lines: list[str], is_joined: bool) -> dict[str, dict[str, Any]]:
    """A method has the same colour in every figure, unless it has too many lines to tell apart by their pattern."""
    methods = {label: cell.settings["method"] for cell, label in labels.items()}
    counts = Counter(methods.values())
    is_by_method = len(counts) > 1 and max(counts.values()) <= len(_PATTERNS)
    styles, drawn = {}, Counter[str]()
    for index, line in enumerate(lines):
        method = methods[line]
        style = look(grid.values("method").index(method) if is_by_method else index)
        pattern, fill = _PATTERNS[drawn[method] if is_by_method else 0]
        styles[line] = style | {"linestyle": pattern if is_joined else "", "fillstyle": fill}
        drawn[method] += 1
    return styles


class _Scale:
    """Where an axis's values lie. Numbers go to scale, with no noise at 0, and any other word makes the steps even."""

    def __init__(self, panels: Panels, values: list[Any], labels: list[str]) -> None:
        panel = panels.axes[0]
        numbers = [0 if value == "none" else value for value in values]
        is_to_scale = all(map(is_number, numbers))
        self.is_ordered = any(map(is_number, values))
        self._is_logarithmic = is_to_scale and spans_a_decade(numbers)
        if self._is_logarithmic:
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.minorticks_off()
        if not is_to_scale:
            numbers = list(range(len(values)))
            panel.set_xlim(-0.5, len(values) - 0.5)
        else:
            # Room for the outer tick labels, which would otherwise touch those of the next panel.
            for each in panels.axes:
                each.set_xmargin(_MARGIN)
        self.places: dict[Any, float] = dict(zip(values, numbers, strict=True))

        most_ticks = _MOST_NUMBER_TICKS if self.is_ordered else _MOST_WORD_TICKS
        if len(values) <= most_ticks or not is_to_scale:
            # From the end, where the words are.
            step = -math.ceil(len(values) / most_ticks)
            ticks = [plain(label, _LONGEST_TICK) for label in labels[::step]]
            panel.set_xticks(numbers[::step], ticks)
            rotate_crowded_ticks(panels, ticks, self._positions()[::step])

    def shifted(self, index: int, count: int) -> dict[Any, float]:
        """The places of one of `count` lines, moved aside so that their bars do not cover each other."""
        positions = self._positions()
        spread = (
            np.ptp(positions) / (len(positions) - 1) * (_SPREAD_OF_NUMBERS if self.is_ordered else _SPREAD_OF_WORDS)
        )
        positions += spread * ((index + 0.5) / count - 0.5)
        return dict(zip(self.places, np.exp(positions) if self._is_logarithmic else positions, strict=True))

    def _positions(self) -> np.ndarray:
        """The places, in proportion to how far along the axis they are drawn."""
        places = np.array(list(self.places.values()), dtype=float)
        return np.log(places) if self._is_logarithmic else places


def _draw_line(
    panel: Axes,
    cells: list[Cell],
    measure: str,
    axis: str,
    places: dict[Any, float],
    style: dict[str, Any],
    has_band: bool,
) -> list[Line2D]:
    """A level for each cell that has no place along the axis, and then a curve through the others."""
    drawn, points = [], []
    for cell in cells:
        mean, deviation = cell.mean_and_sd(measure)
        if cell.settings[axis] in places:
            points.append((places[cell.settings[axis]], mean, deviation or 0))
        else:
            # With its marker at both ends, which tells the levels of one method apart.
            drawn.append(panel.axhline(mean or 0, _MARGIN / 2, 1 - _MARGIN / 2, **style | {"linestyle": "--"}))
    if points:
        x, y, spread = np.array(sorted(points)).T
        if has_band and len(points) > 1:
            panel.fill_between(x, y - spread, y + spread, color=style["color"], alpha=0.18, linewidth=0)
        else:
            panel.vlines(x, y - spread, y + spread, color=style["color"], linewidth=0.8)
        drawn += panel.plot(x, y, **style)
    return drawn
