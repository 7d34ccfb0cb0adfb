"""The tables of paired differences: each axis's overall effect, and each cell against the baseline."""

from collections.abc import Hashable, Iterator
from itertools import pairwise
from typing import Any

import pandas as pd

from earl_ray.report.captions import listed, signed
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Entry, Table
from earl_ray.results.grid import Grid
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import HIGHER, LOWER, MOST_SEEDS, UNCLEAR

STATISTICS_HEADER = ("Seeds", "Difference", "95% interval", "Corrected", "Verdict", "More seeds")
_HOW_TO_READ = (
    "The 95% interval is a paired t interval for its row alone. The verdict follows the corrected one, which draws on "
    "the variances of the whole grid and allows for all the rows of this section. Unclear does not mean equal. "
    "More seeds is about how many more in every cell would settle it, if its difference holds."
)


def difference_tables(grid: Grid, names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[str | Table]:
    """The effects, and then the comparisons."""
    if len(grid.cells) < 2:
        return
    if not verdicts.effects.empty:
        yield _effect_table(names, measure, verdicts.effects)
    if verdicts.comparisons.empty:
        yield "No cell has a baseline on the same problem and budget, so there is nothing to compare."
    else:
        yield _comparison_table(grid, names, measure, verdicts)


def records(frame: pd.DataFrame) -> list[dict[Hashable, Any]]:
    """A frame's rows, with None for null."""
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def together_with(names: Names, effect: dict[Hashable, Any]) -> str:
    """As in "together with admission and eviction". It is empty if only the effect's own axis changes."""
    following = [names.setting(name) for name in effect["together_with"].split(", ") if name]
    return f"together with {listed(following)}" if following else ""


def _effect_table(names: Names, measure: Measure, effects: pd.DataFrame) -> Table:
    rows = []
    for effect in records(effects):
        axis = effect["axis"]
        values = [names.value(axis, effect[side]) for side in ("value", "reference")]
        heading = Entry(names.heading(axis), aside=together_with(names, effect))
        rows.append([heading, *values, str(effect["pairs"]), *statistics_entries(effect, measure.digits)])
    header = ["Axis", "Value", "Against", "Pairs", *STATISTICS_HEADER]
    note = (
        f"The mean difference in {measure.words} over all the pairs of cells that differ only on this axis. "
        f"Gains in one part of the grid can cancel losses in another. {_HOW_TO_READ}"
    )
    return Table(
        "effects", "Overall effect of each axis", header, rows, note, effects, rules_between(list(effects.axis))
    )


def _comparison_table(grid: Grid, names: Names, measure: Measure, verdicts: Verdicts) -> Table:
    axes = [*grid.terms, *grid.variant]
    held = verdicts.held
    comparisons = records(verdicts.comparisons)
    rows = []
    for comparison, pair in zip(comparisons, verdicts.pairs, strict=True):
        settings = {
            name: comparison[name] if pair.cell.settings[name] is None else pair.cell.settings[name] for name in axes
        }
        texts = {name: names.value(name, value) for name, value in settings.items()}
        texts["method"], _ = names.method_and_others(settings)
        baseline = names.cell(pair.baseline, [name for name in grid.axes if name not in held])
        rows.append([*texts.values(), baseline, *statistics_entries(comparison, measure.digits)])
    header = [*map(names.heading, axes), "Baseline", *STATISTICS_HEADER]
    title = f"{measure.name} minus that of {names.describe(verdicts.baseline)}"
    note = f"{_HOW_TO_READ} --baseline chooses another baseline."
    rules = rules_between([[comparison[name] for name in held] for comparison in comparisons])
    return Table("differences", title, header, rows, note, verdicts.comparisons, rules)


def statistics_entries(row: dict[Hashable, Any], digits: int) -> list[str | Entry]:
    """A judged difference, as the entries under `STATISTICS_HEADER`."""
    difference = "-" if row["difference"] is None else signed(row["difference"], digits)
    more_seeds = f"over {MOST_SEEDS - row['seeds']}" if row["more_seeds"] is None else str(row["more_seeds"])
    is_open = row["verdict"] == UNCLEAR and row["seeds"] < MOST_SEEDS
    return [
        str(row["seeds"]),
        Entry(difference, aside=row["unequal_budget"]),
        _interval(row["low"], row["high"], digits),
        _interval(row["corrected_low"], row["corrected_high"], digits),
        Entry(row["verdict"], bold=row["verdict"] in (HIGHER, LOWER)),
        more_seeds if is_open else "-",
    ]


def _interval(low: float | None, high: float | None, digits: int) -> str:
    return "-" if low is None or high is None else f"{signed(low, digits)} to {signed(high, digits)}"


def rules_between(blocks: list[Any]) -> frozenset[int]:
    """The rows at which a new block starts."""
    return frozenset(index for index, (before, now) in enumerate(pairwise(blocks), 1) if before != now)
