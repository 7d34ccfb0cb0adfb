"""What a reader needs beside the results: what was run, with which settings, and what went wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from earl_ray.report.parts import Table
from earl_ray.report.scores import has_noisy_test
from earl_ray.results.columns import stored_value
from earl_ray.results.grid import Grid, ordered_values
from earl_ray.results.revisions import NEWER, OLDER
from earl_ray.results.words import counted, label, shown

_HEADLINE = ("dataset", "noise", "noise_rate", "backbone", "buffer_size")
_MOST_VALUES = 12
_CAUSE_LENGTH = 300


def overview(grid: Grid) -> Iterator[str]:
    rows = grid.results.rows
    if not rows:
        yield "No trial has ended yet."
        return
    statuses = ", ".join(
        f"{count:,} {status}" for status, count in Counter(row["status"] for row in rows).most_common()
    )
    varying = [name for name in grid.axes if len({cell.settings[name] for cell in grid.cells}) > 1]
    along = f" along {', '.join(varying)}" if varying else ""
    yield f"{counted(len(rows), 'trial')}: {statuses}. The final ones form {counted(len(grid.cells), 'cell')}{along}."
    shared = {name: set(values) for name, values in grid.off_axis.items() if name in _HEADLINE}
    if same := {name: value for name, (value, *others) in shared.items() if not others and value != "none"}:
        yield f"In every cell: {label(same, same.values())}."
    if chosen := grid.results.chosen:
        yield f"Only trials with {'; '.join(name + '=' + ','.join(map(shown, chosen[name])) for name in chosen)}."
    if searched := sum(row["phase"] == "search" for row in rows):
        yield f"{counted(searched, 'trial')} searched for settings on held-out data, and count only under Tuning."
    if noisy := sum(map(has_noisy_test, grid.cells)):
        yield (
            f"In {counted(noisy, 'cell')}, marked with a star, the test set was held out of the noisy data. Its labels "
            "are noisy too, so a right prediction may count as wrong."
        )
    for code in (OLDER, NEWER):
        if count := sum(cell.rows[0]["code"] == code for cell in grid.cells):
            yield (
                f"Code that is {code} than today's trained {counted(count, 'cell')}. "
                "--only code=current,latest leaves such cells out."
            )
    if doubled := sum(len({row["seed"] for row in cell.rows}) < len(cell.rows) for cell in grid.cells):
        yield (
            f"Warning: a seed occurs twice in {counted(doubled, 'cell')}. Those trials may differ in a setting that "
            "this release does not know. Upgrade earl_ray."
        )


def settings_tables(grid: Grid) -> Iterator[Table]:
    constant, following = [], []
    for name, values in grid.off_axis.items():
        if len(used := ordered_values(value for value in values if value is not None)) == 1:
            constant.append([name, shown(used[0]) + (", where used" if None in values else "")])
        else:
            following += _following(grid, name, values)
    if following:
        note = "These differ between cells too, but only together with an axis."
        yield Table(
            "settings_following", "Settings that follow an axis", ["Setting", "Value", "Where"], following, note
        )
    if constant:
        yield Table("settings_constant", "The same in every cell", ["Setting", "Value"], constant)


def _following(grid: Grid, name: str, values: list[Any]) -> list[list[str]]:
    for axis in grid.axes:
        pairs = {
            (cell.settings[axis], value) for cell, value in zip(grid.cells, values, strict=True) if value is not None
        }
        places = defaultdict(list)
        for place, value in pairs:
            places[value].append(place)
        if len(pairs) == len(dict(pairs)) and len(places) <= _MOST_VALUES:
            return [
                [name, shown(value), f"{axis}: {', '.join(map(shown, ordered_values(places[value])))}"]
                for value in ordered_values(places)
            ]
    return [[name, "several", "see cells.csv"]]


def chosen_settings(grid: Grid) -> Iterator[Table]:
    cells = [cell for cell in grid.cells if cell.rows[0].get("tuned")]
    names = list(dict.fromkeys(name for cell in cells for name in cell.rows[0]["tuned"]))

    def chosen(row: dict[str, Any], name: str) -> str:
        value = stored_value(row, name) if name in row["tuned"] else None
        return f"{value:.6g}" if isinstance(value, float) else shown(value)

    if cells:
        rows = [
            [label(grid.axes, cell.key(grid.axes)), *(chosen(cell.rows[0], name) for name in names)] for cell in cells
        ]
        yield Table("chosen", "What the studies chose", ["Cell", *names], rows)


def troubles(grid: Grid) -> Iterator[Table]:
    causes = defaultdict(list)
    for row in grid.results.rows:
        if row["status"] in ("failed", "diverged"):
            cause = shown(row["error"])
            causes[row["status"], cause[:_CAUSE_LENGTH] + "..." * (len(cause) > _CAUSE_LENGTH)].append(row["trial_id"])
    rows = [
        [status, str(len(trial_ids)), trial_ids[0], cause]
        for (status, cause), trial_ids in sorted(causes.items(), key=lambda item: -len(item[1]))
    ]
    if rows:
        note = "No mean includes these, so a cell that lost some seeds may look better than it is."
        yield Table("troubles", "Causes", ["Status", "Trials", "Such as", "Cause"], rows, note)
