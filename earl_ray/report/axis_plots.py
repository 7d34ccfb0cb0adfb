"""FAA and purity against the axes. A point is one cell: nothing is averaged over another axis."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from earl_ray.report.canvas import COLOURS, MOST_PANELS, legend, look, panels, part_shown, plain
from earl_ray.report.heat import draw_heat
from earl_ray.report.parts import Plot
from earl_ray.results.columns import TUNED, is_number
from earl_ray.results.grid import Grid, ordered_values, rank
from earl_ray.results.summary import Cell
from earl_ray.results.words import label, shown

_MEASURES = {"faa": "FAA", "purity": "Purity"}
# These have no order, and the ranking shows them.
_RANKED = ("method", "tuning", "study")
_MOST_AXES = 3
_MOST_BLOCKS = 9
_MOST_ROWS = 30
_MOST_TICKS = 8


def axis_plots(grid: Grid) -> Iterator[str | Plot]:
    sizes = {name: len(_values(grid, name)) for name in grid.axes}
    varying = sorted((name for name in grid.axes if sizes[name] > 1), key=lambda name: -sizes[name])
    axes = [name for name in varying if name not in _RANKED]
    if len(axes) > _MOST_AXES:
        yield f"At most {_MOST_AXES} axes are plotted, which leaves out {', '.join(axes[_MOST_AXES:])}."
    for measure in _MEASURES:
        if any(cell.measured(measure) for cell in grid.cells):
            if axes != varying or not axes:
                yield _ranking(grid, measure)
            for axis in axes[:_MOST_AXES]:
                yield from _curves(grid, measure, axis)
            if len(varying) > 1:
                yield from _heat_map(grid, measure, *_sides(grid, varying))


def _sides(grid: Grid, varying: list[str]) -> list[str]:
    """The two longest axes. Beside the methods, an axis that they all share leaves fewer blanks."""
    if "method" not in varying[:2]:
        return varying[:2]
    return ["method", min((name for name in varying if name != "method"), key=lambda name: name in grid.variant)]


def _values(grid: Grid, axis: str) -> list[Any]:
    return [value for value in grid.values(axis) if value != TUNED or axis in _RANKED]


def _measured_blocks(grid: Grid, names: list[str], measure: str) -> dict[str, list[Cell]]:
    blocks = {key: [cell for cell in cells if cell.measured(measure)] for key, cells in grid.blocks(names).items()}
    return {label(names, key): cells for key, cells in blocks.items() if cells}


def _labels(grid: Grid, blocks: dict[str, list[Cell]], names: list[str]) -> list[str]:
    cells = sorted((cell for cells in blocks.values() for cell in cells), key=lambda cell: rank(cell.key(names)))
    return list(dict.fromkeys(grid.label(cell, names) for cell in cells))


def _ranking(grid: Grid, measure: str) -> Plot:
    every = _measured_blocks(grid, [*grid.problem, *grid.budget], measure)
    blocks = dict(list(every.items())[:_MOST_BLOCKS])
    variants = _labels(grid, blocks, grid.variant)
    places = {name: place for place, name in enumerate(variants[:_MOST_ROWS])}
    figure, axes = panels(list(blocks), _MEASURES[measure], "", height=0.18 * len(places) + 0.8)
    for panel, cells in zip(axes, blocks.values(), strict=True):
        rows = [(places[name], cell) for cell in cells if (name := grid.label(cell, grid.variant)) in places]
        seeds = [(row[measure], place) for place, cell in rows for row in cell.measured(measure)]
        panel.plot(*np.reshape(seeds, (-1, 2)).T, "o", color=COLOURS[5], alpha=0.7, markeredgewidth=0)
        means = np.array([(cell.mean(measure), place) for place, cell in rows]).reshape(-1, 2)
        panel.plot(*means.T, "k|", markersize=9, markeredgewidth=1.6)
        panel.grid(color="#EEEEEE")
    axes[0].set_yticks(list(places.values()), [plain(name, 44, 1) for name in places])
    axes[0].set_ylim(len(places) - 0.5, -0.5)
    cuts = part_shown(len(blocks), len(every), "panels") + part_shown(len(places), len(variants), "rows")
    return Plot(f"{measure}_by_method", f"{_MEASURES[measure]} by method", figure, f"Each seed, and their mean.{cuts}")


def _curves(grid: Grid, measure: str, axis: str) -> Iterator[Plot]:
    values = _values(grid, axis)
    held, rest = ([name for name in names if name != axis] for names in ([*grid.problem, *grid.budget], grid.variant))
    blocks = _measured_blocks(grid, held, measure)
    curves: dict[tuple[str, str], list[Cell]] = {}
    for block, cells in blocks.items():
        for cell in cells:
            curves.setdefault((block, grid.label(cell, rest)), []).append(cell)
    if len({cell.settings[axis] for cells in curves.values() for cell in cells}.intersection(values)) < 2:
        return
    titles, lines = list(blocks), _labels(grid, blocks, rest)
    # Many lines cannot be told apart, and many panels can.
    if len(lines) > max(len(COLOURS), len(titles)):
        titles, lines, curves = lines, titles, {key[::-1]: cells for key, cells in curves.items()}
    figure, axes = panels(titles[:MOST_PANELS], axis, _MEASURES[measure])
    places = _place_values(axes[0], values)
    handles = {}
    for panel, title in zip(axes, titles, strict=False):
        if max(len(shown(value)) for value in values) * min(len(values), _MOST_TICKS) > 60 / min(len(axes), 3):
            panel.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
        for index, line in enumerate(lines[: len(COLOURS)]):
            if cells := curves.get((title, line), []):
                handles[line] = _draw_curve(panel, cells, measure, axis, places, look(index))
    if any(handles):
        legend(figure, {line: handles[line] for line in lines if line in handles})
    note = "Mean ± sd over seeds."
    if any(cell.settings[axis] not in places for cells in curves.values() for cell in cells):
        note += f" A dashed level is a cell that does not use {axis}, or tuned it."
    note += part_shown(len(axes), len(titles), "panels") + part_shown(len(COLOURS), len(lines), "lines")
    yield Plot(f"{measure}_by_{axis}", f"{_MEASURES[measure]} against {axis}", figure, note)


def _place_values(panel: Axes, values: list[Any]) -> dict[Any, float]:
    """Numbers go to scale, with no noise at 0. Any other word makes the steps even."""
    numbers = [0 if value == "none" else value for value in values]
    if all(map(is_number, numbers)):
        if min(numbers) > 0 and max(numbers) >= 10 * min(numbers):
            panel.set_xscale("log")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.minorticks_off()
    else:
        numbers = list(range(len(values)))
        panel.set_xlim(-0.5, len(values) - 0.5)
    if len(values) <= _MOST_TICKS or not any(map(is_number, values)):
        step = -(-len(values) // _MOST_ROWS)
        panel.set_xticks(numbers[::step], [plain(shown(value), 20, 1) for value in values[::step]])
    elif not all(map(is_number, values)):
        # From the end, where the words are.
        step = -(-len(values) // _MOST_TICKS)
        panel.set_xticks(numbers[::-step], [plain(shown(value), 20, 1) for value in values[::-step]])
    return dict(zip(values, numbers, strict=True))


def _draw_curve(
    panel: Axes, cells: list[Cell], measure: str, axis: str, places: dict[Any, float], style: dict[str, Any]
) -> Any:
    points = []
    for cell in cells:
        mean, deviation = cell.mean_and_sd(measure)
        if cell.settings[axis] in places:
            points.append((places[cell.settings[axis]], mean, deviation or 0))
        else:
            handle = panel.axhline(mean or 0, color=style["color"], linestyle="--")
    if points:
        x, y, spread = np.array(sorted(points)).T
        panel.vlines(x, y - spread, y + spread, color=style["color"], linewidth=0.9)
        (handle,) = panel.plot(x, y, linestyle="-" if any(map(is_number, places)) else "", **style)
    return handle


def _heat_map(grid: Grid, measure: str, down: str, across: str) -> Iterator[Plot]:
    # A method's own variants go into its row, where they would otherwise make panels of one row.
    row_axes = [name for name in grid.variant if name != across] if down == "method" else [down]
    every = _measured_blocks(grid, [name for name in grid.axes if name not in (*row_axes, across)], measure)
    every = {title: cells for title, cells in every.items() if len({cell.settings[across] for cell in cells}) > 1}
    blocks = dict(list(every.items())[:_MOST_BLOCKS])
    if not blocks:
        return
    inside = [cell for cells in blocks.values() for cell in cells]

    def row_of(cell: Cell) -> Any:
        return grid.label(cell, row_axes) if down == "method" else cell.settings[down]

    all_rows = _labels(grid, blocks, row_axes) if down == "method" else ordered_values(map(row_of, inside))
    all_columns = ordered_values(cell.settings[across] for cell in inside)
    rows, columns = all_rows[:_MOST_ROWS], all_columns[:_MOST_ROWS]
    matrices = []
    for cells in blocks.values():
        means = {(row_of(cell), cell.settings[across]): cell.mean(measure) for cell in cells}
        matrices.append(np.array([[means.get((row, column)) for column in columns] for row in rows], dtype=float))
    figure, axes = panels(list(blocks), across, down, height=0.2 * len(rows) + 1.2)
    draw_heat(figure, axes, matrices, _MEASURES[measure], digits=1 if measure == "faa" else 2)
    row_names, column_names = (["unused" if each is None else shown(each) for each in side] for side in (rows, columns))
    axes[0].set_yticks(range(len(rows)), [plain(name, 44, 1) for name in row_names])
    axes[0].set_xticks(range(len(columns)), [plain(name, 20, 1) for name in column_names])
    for panel in axes if len(columns) * max(map(len, column_names)) > 30 else []:
        panel.tick_params("x", labelrotation=45, labelrotation_mode="xtick")
    note = "Mean over seeds. Blank where there is no result." + part_shown(len(blocks), len(every), "panels")
    note += part_shown(len(rows), len(all_rows), "rows") + part_shown(len(columns), len(all_columns), "columns")
    yield Plot(f"{measure}_heat_map", f"{_MEASURES[measure]} by {down} and {across}", figure, note)
