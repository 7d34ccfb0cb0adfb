"""What EARL's three parts add to each method that ran with them and without."""

from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np
import pandas as pd

from earl_ray.plurals import counted
from earl_ray.report.captions import listed
from earl_ray.report.differences import STATISTICS_HEADER, records, rules_between, statistics_entries
from earl_ray.report.layout import mean_and_sd
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Table
from earl_ray.results.columns import PROVENANCE
from earl_ray.results.declared import EARL_PARTS, base_of, has_earl_parts, lacks_earl_parts
from earl_ray.results.grid import Grid, Key, rank
from earl_ray.results.paired import Pair, Verdicts
from earl_ray.results.significance import HIGHER, LOWER, Contrast, with_verdicts
from earl_ray.results.summary import Cell


def earl_gains(grid: Grid, names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[str | Table]:
    """A sentence and a table, unless the comparisons with the baseline already hold every pair."""
    pairs = _pairs(grid)
    if set(pairs) <= set(verdicts.pairs):
        return
    judged = with_verdicts([_contrast(pair, measure) for pair in pairs])
    judged["unequal_budget"] = ""
    terms = [axis for axis in grid.terms if len({pair.cell.settings[axis] for pair in pairs}) > 1]
    rows = []
    for pair, difference in zip(pairs, records(judged), strict=True):
        row = [names.cell(pair.baseline, grid.variant), names.cell(pair.cell, grid.variant)]
        row += [names.value(axis, pair.cell.settings[axis]) for axis in terms]
        row += [mean_and_sd(pair.baseline, measure), mean_and_sd(pair.cell, measure)]
        rows.append([*row, *statistics_entries(difference, measure.digits)])
    header = ["Base", "With the parts", *map(names.heading, terms), "Without", "With", *STATISTICS_HEADER]
    bases = [grid.label(pair.baseline, grid.variant) for pair in pairs]
    data = pd.DataFrame([pair.cell.settings for pair in pairs]).assign(baseline=bases)
    note = (
        "The parts are amnesia, alpha admission and bi-fold eviction. Differences are paired by seed. The verdicts are "
        "corrected for the rows of this table. Unclear does not mean equal."
    )
    yield _sentence(Counter(judged.verdict), measure)
    yield Table(
        "earl_gains",
        f"{measure.name} with EARL's parts minus that without",
        header,
        rows,
        note,
        data.join(judged.drop(columns="unequal_budget")),
        rules_between(bases),
    )


def _pairs(grid: Grid) -> list[Pair]:
    """Each cell that has all three parts, with each cell of its base that has none and is otherwise alike."""
    others = [axis for axis in grid.variant if axis not in ("method", *EARL_PARTS, "alpha", *PROVENANCE)]

    def kin(cell: Cell) -> Key:
        return base_of(cell.settings["method"]), *cell.key([*grid.terms, *others])

    bases = defaultdict(list)
    for cell in grid.cells:
        if lacks_earl_parts(cell.rows[0]):
            bases[kin(cell)].append(cell)
    pairs = [Pair(cell, base) for cell in grid.cells if has_earl_parts(cell.rows[0]) for base in bases[kin(cell)]]
    return sorted(pairs, key=lambda pair: rank(pair.baseline.key(grid.variant)))


def _contrast(pair: Pair, measure: Measure) -> Contrast:
    having, lacking = (cell.by_seed(measure.column) for cell in pair)
    return Contrast(np.array([having[seed] - lacking[seed] for seed in sorted(having.keys() & lacking.keys())]))


def _sentence(verdicts: Counter[str], measure: Measure) -> str:
    counts = [f"significantly {side} in {verdicts[side]:,}" for side in (HIGHER, LOWER)]
    return f"Of {counted(verdicts.total(), 'comparison')}, {measure.words} with EARL's parts is {listed(counts)}."
