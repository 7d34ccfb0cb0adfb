"""The main measure and purity against the axes. A point is one cell: nothing is averaged over another axis."""

from collections.abc import Iterator

import numpy as np

from earl_ray.report.canvas import BLACK, COLUMN_WIDTH, PAGE_WIDTH, SKY_BLUE, part_shown, plain
from earl_ray.report.captions import over_seeds
from earl_ray.report.curves import curves, plotted_values, rotate_crowded_ticks
from earl_ray.report.heat import draw_heat
from earl_ray.report.measures import PURITY, Measure
from earl_ray.report.names import Names
from earl_ray.report.panels import Panels
from earl_ray.report.parts import Plot
from earl_ray.report.slices import take_slice
from earl_ray.results.grid import Grid, ordered_values

# These have no order, so the ranking shows them in place of a curve.
_RANKED = ("method", "tuning", "study", "code", "method_revision")
# A random search may vary every setting there is.
_MOST_AXES = 8
# Of a ranking or a heat map: two rows of three on a page.
_MOST_PANELS = 6
_PANELS_ACROSS = 3
_MOST_ROWS = 30
# In inches, for one line of small text.
_ROW_HEIGHT = 0.14
# In characters.
_LONGEST_ROW_NAME = 44
_LONGEST_COLUMN_NAME = 20
_WIDEST_IN_A_COLUMN = 30


def axis_plots(grid: Grid, names: Names, main_measure: Measure) -> Iterator[str | Plot]:
    """For each measure: a ranking of the methods, a curve along every other axis, and a heat map of two."""
    sizes = {name: len(grid.values(name) if name in _RANKED else plotted_values(grid, name)) for name in grid.axes}
    varying = sorted((name for name in grid.axes if sizes[name] > 1), key=lambda name: -sizes[name])
    axes = [name for name in varying if name not in _RANKED]
    if len(axes) > _MOST_AXES:
        yield f"At most {_MOST_AXES} axes are plotted, which leaves out {', '.join(axes[_MOST_AXES:])}."
    for measure in dict.fromkeys([main_measure, PURITY]):
        if not any(cell.measured(measure.column) for cell in grid.cells):
            continue
        for axis in axes[:_MOST_AXES]:
            yield from curves(grid, names, measure, axis)
        if axes != varying or not axes:
            yield _ranking(grid, names, measure)
        if len(varying) > 1:
            yield from _heat_map(grid, names, measure, *_sides(grid, varying))


def _sides(grid: Grid, varying: list[str]) -> list[str]:
    """The two longest axes. Beside the methods, an axis that they all share leaves fewer blanks."""
    if "method" not in varying[:2]:
        return varying[:2]
    return ["method", min((name for name in varying if name != "method"), key=lambda name: name in grid.variant)]


def _panels_with_rows(titles: list[str], x: str, y: str, rows: list[str], row_height: float) -> Panels:
    """Panels with a named row for each of `rows`, from the top down."""
    is_narrow = len(titles) == 1 and max(map(len, rows)) <= _WIDEST_IN_A_COLUMN
    width = COLUMN_WIDTH if is_narrow else PAGE_WIDTH
    panels = Panels(titles, x, y, width=width, height=row_height * (len(rows) + 1), across=_PANELS_ACROSS)
    panels.axes[0].set_yticks(range(len(rows)), [plain(name, _LONGEST_ROW_NAME) for name in rows])
    panels.axes[0].set_ylim(len(rows) - 0.5, -0.5)
    return panels


def _ranking(grid: Grid, names: Names, measure: Measure) -> Plot:
    part = take_slice(grid, names, grid.terms, measure.column, _MOST_PANELS)
    labels = part.labels(names, grid.variant)
    variants = list(dict.fromkeys(labels.values()))
    places = {name: place for place, name in enumerate(variants[:_MOST_ROWS])}
    panels = _panels_with_rows(list(part.panels), measure.label, "", list(places), _ROW_HEIGHT)
    for panel, cells in zip(panels.axes, part.panels.values(), strict=True):
        rows = [(cell, places[labels[cell]]) for cell in cells if labels[cell] in places]
        seeds = [(row[measure.column], place) for cell, place in rows for row in cell.measured(measure.column)]
        means = [(cell.mean(measure.column), place) for cell, place in rows]
        panel.hlines(list(places.values()), 0, 1, transform=panel.get_yaxis_transform(), color="#EEEEEE", zorder=0)
        panel.plot(*np.reshape(seeds, (-1, 2)).T, "o", color=SKY_BLUE, alpha=0.7, markeredgewidth=0, markersize=4)
        panel.plot(*np.array(means).reshape(-1, 2).T, "|", color=BLACK, markersize=7, markeredgewidth=1.4)
    note = f"Each seed, and the mean {over_seeds(part.cells)}." + part_shown(len(places), len(variants), "rows")
    figure = panels.finish(names.slice(part.fixed))
    return Plot(f"{measure.column}_by_method", f"{measure.name} by method", figure, note + part.note)


def _heat_map(grid: Grid, names: Names, measure: Measure, down: str, across: str) -> Iterator[Plot]:
    # A method's own variants go into its row, where they would otherwise make panels of one row.
    row_axes = [name for name in grid.variant if name != across] if down == "method" else [down]
    held = [name for name in grid.axes if name not in (*row_axes, across)]
    part = take_slice(grid, names, held, measure.column, _MOST_PANELS, along=across)
    if not part.panels:
        return

    def value_name(axis: str, value: object) -> str:
        return "unused" if value is None else names.value(axis, value)

    if down == "method":
        row_of = part.labels(names, row_axes)
        all_rows = list(dict.fromkeys(row_of.values()))
    else:
        row_of = {cell: value_name(down, cell.settings[down]) for cell in part.cells}
        all_rows = [value_name(down, value) for value in ordered_values(cell.settings[down] for cell in part.cells)]
    all_columns = ordered_values(cell.settings[across] for cell in part.cells)
    rows, columns = all_rows[:_MOST_ROWS], all_columns[:_MOST_ROWS]
    matrices = []
    for cells in part.panels.values():
        means = {(row_of[cell], cell.settings[across]): cell.mean(measure.column) for cell in cells}
        matrices.append(np.array([[means.get((row, column)) for column in columns] for row in rows], dtype=float))

    y = "" if down == "method" else names.heading(down)
    panels = _panels_with_rows(list(part.panels), names.heading(across), y, rows, 1.2 * _ROW_HEIGHT)
    colours = draw_heat(panels.axes, matrices, digits=measure.digits - 1)
    column_names = [plain(value_name(across, value), _LONGEST_COLUMN_NAME) for value in columns]
    panels.axes[0].set_xticks(range(len(columns)), column_names)
    rotate_crowded_ticks(panels, column_names)
    figure = panels.finish(names.slice(part.fixed), colour_bar=(colours, measure.label))
    note = f"Mean {over_seeds(part.cells)}. Blank where there is no result.{part.note}"
    note += part_shown(len(rows), len(all_rows), "rows") + part_shown(len(columns), len(all_columns), "columns")
    title = f"{measure.name} by {names.setting(down)} and {names.setting(across)}"
    yield Plot(f"{measure.column}_heat_map", title, figure, note)
