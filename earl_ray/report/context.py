"""What a reader needs beside the results: what was run, with which settings, and what went wrong."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from earl_ray.plurals import counted
from earl_ray.report.layout import has_noisy_test
from earl_ray.report.parts import Table
from earl_ray.results.grid import Grid, ordered_values
from earl_ray.results.revisions import NEWER, OLDER
from earl_ray.results.words import label, shown

# The overview names these where they are the same in every cell.
_HEADLINE = ("dataset", "noise", "noise_rate", "backbone", "buffer_size")
# A setting with more values than this is not listed value by value.
_MOST_VALUES = 12
# In characters. The trials table has the whole text.
_LONGEST_CAUSE = 300


def overview(grid: Grid) -> Iterator[str]:
    """One paragraph on what was run, and one for each caution."""
    if grid.omission:
        yield f"{grid.omission} --only code=current,latest,older puts them beside the others."
    if not grid.results.rows:
        yield "No other trial has ended yet." if grid.omission else "No trial has ended yet."
        return
    yield " ".join(_what_was_run(grid))
    yield from _cautions(grid)


def settings_tables(grid: Grid) -> Iterator[Table]:
    """The settings that are no axis: those that follow one, and those that are constant."""
    constants = grid.constants()
    following = [row for name in grid.off_axis if name not in constants for row in _following(grid, name)]
    if following:
        header, note = ["Setting", "Value", "Where"], "These differ between cells too, but only together with an axis."
        yield Table("settings_following", "Settings that follow an axis", header, following, note)
    rows = [
        [name, shown(value) + (", where used" if None in grid.off_axis[name] else "")]
        for name, value in constants.items()
    ]
    if rows:
        yield Table("settings_constant", "The same in every cell", ["Setting", "Value"], rows)


def troubles(grid: Grid) -> Iterator[Table]:
    """The causes for which trials failed or diverged, the most frequent first."""
    causes = defaultdict(list)
    for row in grid.results.rows:
        if row["status"] in ("failed", "diverged"):
            cause = shown(row["error"])
            short = cause if len(cause) <= _LONGEST_CAUSE else f"{cause[:_LONGEST_CAUSE]}..."
            causes[row["status"], short].append(row["trial_id"])
    rows = [
        [status, str(len(trial_ids)), trial_ids[0], cause]
        for (status, cause), trial_ids in sorted(causes.items(), key=lambda item: -len(item[1]))
    ]
    if rows:
        note = "No mean includes these, so a cell that lost some seeds may look better than it is."
        yield Table("troubles", "Causes", ["Status", "Trials", "Such as", "Cause"], rows, note)


def _what_was_run(grid: Grid) -> Iterator[str]:
    rows = grid.results.rows
    statuses = Counter(row["status"] for row in rows).most_common()
    yield f"{counted(len(rows), 'trial')}: {', '.join(f'{count:,} {status}' for status, count in statuses)}."
    varying = [name for name in grid.axes if len({cell.settings[name] for cell in grid.cells}) > 1]
    along = f" along {', '.join(varying)}" if varying else ""
    yield f"The final ones form {counted(len(grid.cells), 'cell')}{along}."
    shared = {name: value for name, value in grid.constants().items() if None not in grid.off_axis[name]}
    if headline := {name: value for name, value in shared.items() if name in _HEADLINE and value != "none"}:
        yield f"In every cell: {label(headline, headline.values())}."
    if baselines := [mean for cell in grid.cells if (mean := cell.mean("majority_baseline")) is not None]:
        span = " to ".join(dict.fromkeys(f"{each:.1f}%" for each in (min(baselines), max(baselines))))
        yield f"Always answering the commonest class gives an accuracy of {span}."
    if chosen := [f"{name}={','.join(map(shown, values))}" for name, values in grid.results.chosen.items()]:
        yield f"Only trials with {'; '.join(chosen)}."
    if searched := sum(row["phase"] == "search" for row in rows):
        yield f"{counted(searched, 'trial')} searched for settings on held-out data, and count only under Tuning."
    if seconds := sum(row.get("train_seconds") or 0 for row in rows):
        searching = sum(row.get("train_seconds") or 0 for row in rows if row["phase"] == "search")
        share = f", {searching / seconds:.0%} of it to search" if searching else ""
        yield f"The trials' training times add up to {timedelta(seconds=round(seconds))}{share}."


def _cautions(grid: Grid) -> Iterator[str]:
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


def _following(grid: Grid, name: str) -> list[list[str]]:
    """A row for each of a setting's values, with where it applies along the first axis that fixes it."""
    used = [(cell, value) for cell, value in zip(grid.cells, grid.off_axis[name], strict=True) if value is not None]
    for axis in grid.axes:
        pairs = {(cell.settings[axis], value) for cell, value in used}
        places: dict[Any, list[Any]] = defaultdict(list)
        for place, value in pairs:
            places[value].append(place)
        is_fixed_by_axis = len(pairs) == len(dict(pairs))
        if is_fixed_by_axis and len(places) <= _MOST_VALUES:
            return [
                [name, shown(value), f"{axis}: {', '.join(map(shown, ordered_values(places[value])))}"]
                for value in ordered_values(places)
            ]
    return [[name, "several", "see cells.csv"]]
