"""The studies of a report: what each chose, which settings mattered, and how its search went."""

import statistics
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from earl_ray.report.canvas import BLACK, SKY_BLUE, VERMILION, part_shown
from earl_ray.report.names import Names
from earl_ray.report.panels import MOST_PANELS, Panels
from earl_ray.report.parts import Entry, Plot, Table
from earl_ray.results.columns import TUNED, axis_value
from earl_ray.results.grid import Grid, rank
from earl_ray.results.importance import FEWEST_POINTS, importances, searched_settings
from earl_ray.results.revisions import end_time
from earl_ray.results.studies import Study
from earl_ray.results.summary import axes
from earl_ray.store.schema import Row

# A trial without a score is marked at this share of its panel's height.
_HEIGHT_OF_LOST = 0.04
_SIGNIFICANT_DIGITS = 4


def named_studies(grid: Grid, names: Names) -> dict[str, Study]:
    """The studies that have search trials, in order, by the settings that tell them apart."""
    studies = [study for study in grid.studies if study.searched]
    # From the search trials, since a study may have no final trial yet.
    examples = [{**study.searched[0], "tuned": study.tuned, "study": study.id} for study in studies]
    telling = axes(examples)
    settings = [{name: axis_value(row, name) for name in telling} for row in examples]
    ordered = sorted(zip(settings, studies, strict=True), key=lambda pair: rank(tuple(pair[0].values())))

    def title(own: dict[str, Any]) -> str:
        """Without the variants in which all studies of its method agree."""
        kin = [each for each in settings if each["method"] == own["method"]]
        shared = [name for name in grid.variant[1:] if all(each.get(name) == own.get(name) for each in kin)]
        return names.describe({name: value for name, value in own.items() if name not in shared})

    return {title(own): study for own, study in ordered}


def winner(study: Study) -> dict[str, Any]:
    """The searched settings of the study's best point. It is empty until the study has final trials."""
    if not study.finals:
        return {}
    return {name: _rounded(axis_value(study.winners[TUNED][0], name)) for name in searched_settings(study)}


def tuning_tables(grid: Grid, names: Names) -> Iterator[Table]:
    """The winner of each study, and the importance of each setting in it."""
    studies = named_studies(grid, names)
    yield from _winner_table({name: study for name, study in studies.items() if winner(study)}, names)
    yield from _importance_table(studies, names)


def tuning_history(grid: Grid, names: Names) -> Iterator[Plot]:
    """How each study's search went: its trials' final scores or, if it pruned some, their scores after each task."""
    studies = named_studies(grid, names)
    pruning = {title: study for title, study in studies.items() if any(row["val_curve"] for row in study.searched)}
    yield from _final_scores({title: study for title, study in studies.items() if title not in pruning}, names)
    yield from _scores_by_task(pruning, grid, names)


def _first_seed(study: Study) -> list[Row]:
    """The search trials without those that confirmed the best points on further seeds."""
    seed = statistics.mode(row["seed"] for row in sorted(study.searched, key=lambda row: row["seed"]))
    return [row for row in study.searched if row["seed"] == seed]


def _scores_by_task(studies: dict[str, Study], grid: Grid, names: Names) -> Iterator[Plot]:
    if not studies:
        return
    panels = Panels(list(studies)[:MOST_PANELS], "Tasks learnt", "Validation accuracy (%)")
    legend = {}
    for panel, study in zip(panels.axes, studies.values(), strict=False):
        rows = _first_seed(study)
        for curve in filter(None, (row["val_curve"] for row in rows)):
            lines = panel.plot(range(1, len(curve) + 1), curve, "x-", color=SKY_BLUE, markevery=[-1], linewidth=0.6)
            legend["pruned"] = lines[0]
        finished = [row["trial_id"] for row in rows if row["status"] == "finished"]
        for _, cells in grid.results.whole.details("accuracy", finished).groupby("trial_id"):
            means = cells.groupby("after_task").val_accuracy.mean()
            (legend["finished"],) = panel.plot(means.index + 1, means, "o-", color=BLACK, markevery=[-1])
        panel.locator_params("x", integer=True, min_n_ticks=1)
    note = "A line for each search trial. The held-out labels are noisy, so this is not test accuracy."
    note += part_shown(len(panels.axes), len(studies), "studies")
    yield Plot("tuning_curves", "Pruning", panels.finish(names.slice({}), legend), note)


def _final_scores(studies: dict[str, Study], names: Names) -> Iterator[Plot]:
    if not studies:
        return
    panels = Panels(list(studies)[:MOST_PANELS], "Search trial", "Validation FAA (%)")
    legend = {}
    for panel, study in zip(panels.axes, studies.values(), strict=False):
        rows = sorted(_first_seed(study), key=end_time)
        scores = np.array([row["val_faa"] if row["status"] == "finished" else None for row in rows], dtype=float)
        order = np.arange(1, len(rows) + 1)
        (legend["trial"],) = panel.plot(order, scores, "o", color=SKY_BLUE)
        (legend["best so far"],) = panel.step(order, np.fmax.accumulate(scores), where="post", color=BLACK)
        if len(lost := order[np.isnan(scores)]):
            heights = np.full(len(lost), _HEIGHT_OF_LOST)
            marks = panel.plot(lost, heights, "x", color=VERMILION, transform=panel.get_xaxis_transform())
            legend["pruned, diverged or failed"] = marks[0]
        panel.locator_params("x", integer=True, min_n_ticks=1)
    note = "In the order in which they ended. The held-out labels are noisy, so this is not test accuracy."
    note += part_shown(len(panels.axes), len(studies), "studies")
    yield Plot("tuning_history", "Tuning history", panels.finish(names.slice({}), legend), note)


def _winner_table(studies: dict[str, Study], names: Names) -> Iterator[Table]:
    if not studies:
        return
    rows, data = [], []
    for title, study in studies.items():
        best = study.winners[TUNED][0]
        seeds, score = study.standing(best)
        # Unrounded, so that they can be copied into a search file.
        chosen = {name: axis_value(best, name) for name in searched_settings(study)}
        remarks = "; ".join(_winner_remarks(study, names))
        rows.append([title, names.describe(chosen), f"{score:.2f}" if seeds else "-", remarks or "-"])
        data.append({"study": title, "val_faa": score if seeds else None, "remarks": remarks, **chosen})
    note = (
        "A method keeps its defaults unless a point beats them by more than a standard error. "
        "Where a winner lies at an edge, a wider range may hold a better point."
    )
    header = ["Study", "Winner", "Validation FAA", "Remarks"]
    yield Table("chosen", "What the studies chose", header, rows, note, pd.DataFrame(data))


def _winner_remarks(study: Study, names: Names) -> Iterator[str]:
    if study.point(study.winners[TUNED][0]) == study.kept_default:
        yield "the defaults were kept"
    for name, end in study.edges().items():
        yield f"{names.setting(name)} at the edge of a range that ends at {names.value(name, end)}"


def _importance_table(studies: dict[str, Study], names: Names) -> Iterator[Table]:
    shares = {title: found for title, study in studies.items() if (found := importances(study))}
    if not shares:
        return
    settings = list(dict.fromkeys(name for found in shares.values() for name in found))

    def entry(found: dict[str, float], name: str) -> Entry:
        return Entry(f"{found[name]:.2f}", bold=found[name] == max(found.values())) if name in found else Entry("-")

    rows = [[Entry(title), *(entry(found, name) for name in settings)] for title, found in shares.items()]
    note = (
        "By Optuna's PED-ANOVA: how much a setting's values among the best points differ from those among all points. "
        f"A row sums to 1. It takes two settings and {FEWEST_POINTS} points, and is rough with fewer than 50."
    )
    yield Table("importance", "Importance of each setting", ["Study", *map(names.heading, settings)], rows, note)


def _rounded(value: Any) -> Any:
    return float(f"{value:.{_SIGNIFICANT_DIGITS}g}") if isinstance(value, float) else value
