"""Which cell is the best on each problem and budget, in a sentence and in a table."""

from collections import defaultdict
from typing import Any, NamedTuple

from earl_ray.report.captions import listed
from earl_ray.report.measures import HIGHEST, Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Table
from earl_ray.results.declared import trains_jointly
from earl_ray.results.grid import Grid, ordered_values
from earl_ray.results.summary import Cell

# A sentence names no more methods, places or studies than this. The tables have the rest.
MOST_NAMED = 3


class _Block(NamedTuple):
    """The rivals on one problem and budget, with the best first."""

    terms: dict[str, Any]
    rivals: list[Cell]


class Leaders:
    """The best cells of a grid by one measure. Joint training is an upper bound, and no rival."""

    def __init__(self, grid: Grid, names: Names, measure: Measure) -> None:
        self._grid, self._names, self._measure = grid, names, measure
        self._best_mean = f"the {measure.best or HIGHEST} mean {measure.words}"
        blocks = []
        for key, cells in grid.blocks(grid.terms).items():
            measured = [cell for cell in cells if cell.measured(measure.column)]
            rivals = [cell for cell in measured if not trains_jointly(cell.settings["method"])]
            rivals.sort(key=lambda cell: -measure.merit(self._mean(cell)))
            blocks.append(_Block(dict(zip(grid.terms, key, strict=True)), rivals))
        self._blocks = [block for block in blocks if len(block.rivals) > 1]
        self._everywhere = "wherever it has a rival" if any(len(each.rivals) == 1 for each in blocks) else "throughout"

    def sentence(self) -> str:
        """What is best where. It is empty if no cell has the measure."""
        if not self._blocks:
            return self._range()
        if len(self._blocks) == 1:
            (block,) = self._blocks
            leaders = [self._name(cell, block) for cell in self._tied(block)]
            where = f" at {self._names.describe(block.terms)}" if block.terms else ""
            return f"{_subject(leaders)} {self._best_mean}{where}, {self._figure(block.rivals[0])}."
        # Methods are what a reader asks about first. The table has their settings.
        naming = ["method"] if len(self._grid.values("method")) > 1 else self._grid.variant
        led = defaultdict(list)
        for block in self._blocks:
            led[tuple(dict.fromkeys(self._names.cell(cell, naming) for cell in self._tied(block)))].append(block)
        if len(led) > 1:
            return self._divided({leaders: led[leaders] for leaders in sorted(led, key=lambda each: -len(led[each]))})
        low, *_, high = sorted(self._blocks, key=lambda block: self._mean(block.rivals[0]))
        form = "{} at {}" if len(low.terms) == 1 else "{} ({})"
        ends = [form.format(self._figure(each.rivals[0]), self._names.describe(each.terms)) for each in (low, high)]
        return f"{_subject(list(*led))} {self._best_mean} {self._everywhere}, from {ends[0]} to {ends[1]}."

    def table(self) -> Table | None:
        """The best cell and the runner-up of each block, if there are several blocks."""
        if len(self._blocks) < 2:
            return None
        names, measure = self._names, self._measure
        rows = []
        for block in self._blocks:
            best, *others = block.rivals
            runner_up = next((each for each in others if each.settings["method"] != best.settings["method"]), others[0])
            rows.append([names.value(axis, value) for axis, value in block.terms.items()])
            for cell in (best, runner_up):
                rows[-1] += [self._name(cell, block), f"{self._mean(cell):.{measure.digits}f}"]
        header = [*map(names.heading, self._grid.terms), "Best", measure.name, "Runner-up", f"Its {measure.words}"]
        note = (
            f"By {self._best_mean}, joint training aside. The runner-up is of another method if there is one. "
            "The best of many cells flatters its method, and only a verdict says that a lead is real."
        )
        return Table("best", "What is best where", header, rows, note)

    def _mean(self, cell: Cell) -> float:
        return cell.mean(self._measure.column) or 0.0

    def _figure(self, cell: Cell) -> str:
        unit = self._measure.unit
        return f"{self._measure.rounded(self._mean(cell))}{unit if unit in ('', '%') else f' {unit}'}"

    def _name(self, cell: Cell, block: _Block) -> str:
        return ", ".join([self._names.cell(cell, self._grid.variant), *self._names.remarks(cell, block.rivals)])

    def _tied(self, block: _Block) -> list[Cell]:
        """The cells whose mean a table prints as the best."""
        printed = [round(self._mean(cell), self._measure.digits) for cell in block.rivals]
        return block.rivals[: printed.count(printed[0])]

    def _range(self) -> str:
        """For a grid in which no cell has a rival."""
        grid, words = self._grid, self._measure.words
        cells = sorted((cell for cell in grid.cells if cell.measured(self._measure.column)), key=self._mean)
        ends = [f"{self._figure(cell)} ({self._names.cell(cell, grid.axes)})" for cell in cells[:1] + cells[1:][-1:]]
        if len(ends) > 1:
            return f"Mean {words} ranges from {ends[0]} to {ends[1]}."
        return f"Mean {words} is {ends[0]}." if ends else ""

    def _divided(self, led: dict[tuple[str, ...], list[_Block]]) -> str:
        """For several leaders, the most frequent first. Their places are named if that is short, and else counted."""
        places = [self._place(blocks) for blocks in led.values()]
        if len(led) > MOST_NAMED or not all(places):
            axes = [axis for axis in self._grid.terms if len({block.terms[axis] for block in self._blocks}) > 1]
            kind = f"{'combinations' if axes[1:] else 'values'} of {listed(list(map(self._names.setting, axes)))}"
            places = [f"for {len(blocks):,}" for blocks in led.values()]
            places[0] += f" of the {len(self._blocks):,} {kind}"
        (first, place), *others = list(zip(led, places, strict=True))[:MOST_NAMED]
        clauses = [f"{_subject(list(first))} {self._best_mean} {place}"]
        clauses += [f"{_named(list(leaders))}{' tie' if leaders[1:] else ''} {place}" for leaders, place in others]
        return f"{', '.join(clauses[:-1])}, and {clauses[-1]}."

    def _place(self, some: list[_Block]) -> str:
        """As in "at noise rate 0.2 or 0.4", if the values of one axis pick out just these blocks."""
        for axis in self._grid.terms:
            values = ordered_values(block.terms[axis] for block in some)
            is_just_these = sum(block.terms[axis] in values for block in self._blocks) == len(some)
            if is_just_these and len(values) <= MOST_NAMED and None not in values:
                first, *others = (self._names.describe({axis: value}) for value in values)
                start = f"{self._names.setting(axis)} "
                others = [each.removeprefix(start) if first.startswith(start) else each for each in others]
                preposition = "on" if axis == "dataset" else "at" if first.startswith(start) else "with"
                return f"{preposition} {listed([first, *others], 'or')}"
        return ""


def _named(leaders: list[str]) -> str:
    """A name with settings, such as "EARL, alpha 0.5", gets brackets, so that a sentence can go on after it."""
    if len(leaders) > MOST_NAMED:
        return f"{len(leaders):,} rivals"
    parts = [name.partition(", ") for name in leaders]
    return listed([f"{method} ({settings})" if settings else method for method, _, settings in parts])


def _subject(leaders: list[str]) -> str:
    return f"{_named(leaders)} {'share' if leaders[1:] else 'has'}"
