"""The sentences that open a report: what is best where, which axes matter, and what is uncertain."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

from earl_ray.plurals import counted
from earl_ray.report.captions import listed, signed
from earl_ray.report.differences import records
from earl_ray.report.names import Names
from earl_ray.report.parts import Table
from earl_ray.report.tuning import named_studies, winner
from earl_ray.results.declared import trains_jointly
from earl_ray.results.grid import Grid, ordered_values
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import FEWEST_SEEDS, HIGHER, LOWER, MOST_SEEDS, TOO_FEW_SEEDS, UNCLEAR
from earl_ray.results.summary import Cell

# A sentence names no more methods, places or studies than this. The tables have the rest.
_MOST_NAMED = 3


class _Leader(NamedTuple):
    """The cell with the highest mean FAA among the rivals on one problem and budget."""

    terms: dict[str, Any]
    cell: Cell
    rivals: list[Cell]

    @property
    def faa(self) -> float:
        return _faa(self.cell)


def answer(grid: Grid, names: Names, verdicts: Verdicts) -> Iterator[str | Table]:
    """A few short paragraphs, and a table of the best cell on each problem and budget."""
    leaders = _leaders(grid)
    contested = [leader for leader in leaders if len(leader.rivals) > 1]
    paragraphs = [
        [*(_best_where(grid, names, contested) or _range(grid, names)), *_against_baseline(names, verdicts)],
        list(_winners(grid, names)),
        list(_axes_that_matter(names, verdicts)),
        list(_uncertain(verdicts)),
    ]
    yield from (" ".join(sentences) for sentences in paragraphs if sentences)
    if len(contested) > 1:
        yield _leader_table(grid, names, contested)


def _faa(cell: Cell) -> float:
    return cell.mean("faa") or 0.0


def _leaders(grid: Grid) -> list[_Leader]:
    leaders = []
    for key, cells in grid.blocks(grid.terms).items():
        rivals = [cell for cell in cells if cell.measured("faa") and not trains_jointly(cell.settings["method"])]
        if rivals:
            leaders.append(_Leader(dict(zip(grid.terms, key, strict=True)), max(rivals, key=_faa), rivals))
    return leaders


def _range(grid: Grid, names: Names) -> list[str]:
    """For a grid in which no cell has a rival."""
    cells = sorted((cell for cell in grid.cells if cell.measured("faa")), key=_faa)
    results = [f"{_faa(cell):.1f} ({names.cell(cell, grid.axes)})" for cell in cells[:1] + cells[1:][-1:]]
    if len(results) > 1:
        return [f"Mean FAA ranges from {results[0]} to {results[1]}."]
    return [f"Mean FAA is {result}." for result in results]


def _best_where(grid: Grid, names: Names, leaders: list[_Leader]) -> list[str]:
    if len(leaders) == 1:
        (leader,) = leaders
        name = ", ".join([names.cell(leader.cell, grid.variant), *names.remarks(leader.cell, leader.rivals)])
        where = f" at {names.describe(leader.terms)}" if leader.terms else ""
        return [f"The highest mean FAA{where} is {leader.faa:.1f} ({name})."]
    # Methods are what a reader asks about first. The table has their settings.
    naming = ["method"] if len(grid.values("method")) > 1 else grid.variant
    led = defaultdict(list)
    for leader in leaders:
        led[names.cell(leader.cell, naming)].append(leader)
    sentences = []
    for name in sorted(led, key=lambda name: -len(led[name]))[:_MOST_NAMED]:
        settings = listed([names.setting(axis) for axis in grid.terms])
        places = f"{len(leaders):,} {'combinations' if len(grid.terms) > 1 else 'values'} of {settings}"
        if len(led) == 1:
            low, *_, high = sorted(leaders, key=lambda leader: leader.faa)
            span = f"from {low.faa:.1f} ({names.describe(low.terms)}) to {high.faa:.1f} ({names.describe(high.terms)})"
            everywhere = f"both {places.removeprefix('2 ')}" if len(leaders) == 2 else f"all {places}"
            sentences.append(f"{name} has the highest mean FAA at {everywhere}, {span}.")
        elif sentences:
            sentences.append(f"{name} has it at {len(led[name]):,}{_where(names, led[name], leaders)}.")
        else:
            where = _where(names, led[name], leaders)
            sentences.append(f"{name} has the highest mean FAA at {len(led[name]):,} of {places}{where}.")
    return sentences


def _where(names: Names, some: list[_Leader], every: list[_Leader]) -> str:
    """Some of the blocks in a few words, or nothing if there is no short way to say it."""
    for axis in some[0].terms:
        values = ordered_values(leader.terms[axis] for leader in some)
        if len(values) <= _MOST_NAMED and sum(leader.terms[axis] in values for leader in every) == len(some):
            return f", wherever {names.setting(axis)} is {listed([names.value(axis, each) for each in values], 'or')}"
    if len(some) <= _MOST_NAMED:
        return f" ({'; '.join(names.describe(leader.terms) for leader in some)})"
    return ""


def _against_baseline(names: Names, verdicts: Verdicts) -> Iterator[str]:
    baseline = verdicts.baseline
    by_rival: dict[str, Counter[str]] = defaultdict(Counter)
    for pair, verdict in zip(verdicts.pairs, verdicts.comparisons.verdict, strict=True):
        if verdict != TOO_FEW_SEEDS:
            by_rival[names.describe({name: pair.cell.settings[name] for name in baseline}) or "the rest"][verdict] += 1
    if len(by_rival) > _MOST_NAMED:
        by_rival = {"the other cell": sum(by_rival.values(), Counter())}
    clauses = []
    for rival, counts in by_rival.items():
        total = counted(counts.total(), "comparison")
        found = [f"{verdict} in {counts[verdict]:,}" for verdict in (HIGHER, LOWER) if counts[verdict]]
        clauses.append(
            f"{rival} is {listed(found)} of {total}" if found else f"{rival} shows no clear difference in {total}"
        )
    if clauses:
        yield f"Against {names.describe(baseline)}, {'; '.join(clauses)}."
    if unequal := int(verdicts.comparisons.unequal_budget.astype(bool).sum()):
        yield f"The budgets differ in {counted(unequal, 'comparison')}, and the tables say how."


def _winners(grid: Grid, names: Names) -> Iterator[str]:
    chosen = {title: settings for title, study in named_studies(grid, names).items() if (settings := winner(study))}
    for title, settings in list(chosen.items())[:_MOST_NAMED]:
        study = "The study" if len(chosen) == 1 and "method" in settings else f"The study of {title}"
        yield f"{study} chose {names.describe(settings)}."
    if len(chosen) > _MOST_NAMED:
        yield f"The winners of all {len(chosen):,} studies are under Tuning."


def _axes_that_matter(names: Names, verdicts: Verdicts) -> Iterator[str]:
    effects = sorted(records(verdicts.effects), key=lambda effect: -abs(effect["difference"] or 0))
    clear: dict[str, str] = {}
    for effect in effects:
        if effect["verdict"] in (HIGHER, LOWER):
            axis = effect["axis"]
            value, reference = (names.value(axis, effect[side]) for side in ("value", "reference"))
            size = signed(effect["difference"], digits=1)
            caution = f", with {effect['unequal_budget']}" if effect["unequal_budget"] else ""
            clear.setdefault(axis, f"{names.setting(axis)} ({size} for {value} against {reference}{caution})")
    if clear:
        yield f"Averaged over the grid, FAA depends on {listed(list(clear.values()))}."
    unclear = dict.fromkeys(effect["axis"] for effect in effects if effect["verdict"] == UNCLEAR)
    if others := [names.setting(axis) for axis in unclear if axis not in clear]:
        yield f"No overall effect is clear for {listed(others, 'or')}."


def _uncertain(verdicts: Verdicts) -> Iterator[str]:
    comparisons = verdicts.comparisons
    unclear = comparisons[comparisons.verdict == UNCLEAR]
    if len(unclear):
        yield f"That leaves {counted(len(unclear), 'comparison')} unclear."
        needed = sorted(unclear.more_seeds.dropna())
        if needed:
            # Enough for half of them, or for as many as can be settled.
            seeds = needed[: (len(unclear) + 1) // 2][-1]
            settled = sum(each <= seeds for each in needed)
            share = "it" if len(unclear) == 1 else f"{settled:,} of them"
            yield f"If the differences hold, {counted(seeds, 'more seed')} in every cell would settle {share}."
        else:
            yield f"Differences this small would stay unclear with {MOST_SEEDS} seeds."
    if short := int((comparisons.verdict == TOO_FEW_SEEDS).sum()):
        yield (
            f"There are too few seeds for {counted(short, 'comparison')}: "
            f"a verdict needs {FEWEST_SEEDS} that finished on both sides."
        )


def _leader_table(grid: Grid, names: Names, leaders: list[_Leader]) -> Table:
    def named(cell: Cell, leader: _Leader) -> list[str]:
        return [", ".join([names.cell(cell, grid.variant), *names.remarks(cell, leader.rivals)]), f"{_faa(cell):.2f}"]

    rows = []
    for leader in leaders:
        others = [cell for cell in leader.rivals if cell is not leader.cell]
        other_methods = [cell for cell in others if cell.settings["method"] != leader.cell.settings["method"]]
        runner_up = max(other_methods or others, key=_faa)
        terms = [names.value(axis, value) for axis, value in leader.terms.items()]
        rows.append([*terms, *named(leader.cell, leader), *named(runner_up, leader)])
    header = [*map(names.heading, grid.terms), "Best", "FAA", "Runner-up", "Its FAA"]
    note = (
        "By mean FAA, joint training aside. The runner-up is of another method if there is one. "
        "The best of many cells flatters its method, and only a verdict says that a lead is real."
    )
    return Table("best", "What is best where", header, rows, note)
