"""The front of each study that weighs accuracy against a cost."""

import statistics
from collections.abc import Iterator

from earl_ray.report.canvas import BLACK, SKY_BLUE, part_shown
from earl_ray.report.names import Names
from earl_ray.report.panels import MOST_PANELS, Panels
from earl_ray.report.parts import Plot, Table
from earl_ray.report.tuning import named_studies
from earl_ray.results.columns import axis_value, spans_a_decade
from earl_ray.results.grid import Grid
from earl_ray.results.importance import searched_settings
from earl_ray.results.studies import Study

_COSTS = {"memory_mb": "Memory (MB)", "train_seconds": "Training seconds"}


def fronts(grid: Grid, names: Names) -> Iterator[Plot | Table]:
    """For each cost that some study weighs, a figure of the fronts and a table of their points."""
    with_fronts = {title: study for title, study in named_studies(grid, names).items() if study.front}
    for cost in _COSTS:
        if studies := {title: study for title, study in with_fronts.items() if study.trade_off == cost}:
            yield _figure(studies, cost, names)
            yield _table(studies, cost, names)


def _figure(studies: dict[str, Study], cost: str, names: Names) -> Plot:
    panels = Panels(list(studies)[:MOST_PANELS], _COSTS[cost], "Validation FAA (%)")
    legend = {}
    for panel, study in zip(panels.axes, studies.values(), strict=False):
        places = {point: (study.costs[point], statistics.fmean(study.scores[point])) for point in study.costs}
        if others := [place for point, place in places.items() if point not in study.front]:
            (legend["other points"],) = panel.plot(*zip(*others, strict=True), "o", color=SKY_BLUE)
        cheapest_first = [places[point] for point in reversed(study.front)]
        (legend["front"],) = panel.step(*zip(*cheapest_first, strict=True), "o-", where="post", color=BLACK)
    if spans_a_decade([each for study in studies.values() for each in study.costs.values()]):
        panels.axes[0].set_xscale("log")
    note = "No point is both cheaper and more accurate than one on the front. "
    note += "The held-out labels are noisy, so this is not test accuracy."
    note += part_shown(len(panels.axes), len(studies), "studies")
    return Plot(f"front_{cost}", "Trade-off", panels.finish(names.slice({}), legend), note)


def _table(studies: dict[str, Study], cost: str, names: Names) -> Table:
    settings = list(dict.fromkeys(name for study in studies.values() for name in searched_settings(study)))
    rows = []
    for title, study in studies.items():
        for called, finals in study.winners.items():
            if (point := study.point(finals[0])) not in study.front:
                continue
            chosen = [
                names.value(name, axis_value(finals[0], name) if name in study.tuned else None) for name in settings
            ]
            tested = [row["faa"] for row in finals if row["faa"] is not None]
            scores = [f"{statistics.fmean(each):.2f}" if each else "-" for each in (study.scores[point], tested)]
            rows.append([title, called, *chosen, f"{study.costs[point]:.3g}", *scores])
    header = ["Study", "Point", *map(names.heading, settings), _COSTS[cost], "Validation FAA", "FAA"]
    note = "The cost is that of the search trials. FAA is the mean of the final trials, and had no say in the front."
    return Table(f"front_points_{cost}", "Points on the front", header, rows, note)
