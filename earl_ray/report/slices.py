"""Which part of a large grid a figure shows. The choice never looks at a result."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from earl_ray.report.names import Names
from earl_ray.results.grid import Grid, ordered_values, rank
from earl_ray.results.summary import Cell


@dataclass
class Slice:
    """The cells of a figure by the titles of their panels, and the axes that were fixed to leave only those."""

    panels: dict[str, list[Cell]]
    fixed: dict[str, Any]

    @property
    def cells(self) -> list[Cell]:
        """Each once, though one without a buffer may stand in several panels."""
        return list(dict.fromkeys(cell for cells in self.panels.values() for cell in cells))

    @property
    def note(self) -> str:
        """A sentence for the caption, if the figure leaves cells out."""
        return " This is one slice of the grid, and --only chooses another." if self.fixed else ""

    def fix_variant(self, axis: str) -> None:
        """Keep one value of a variant axis. A method that lacks this value keeps one of its own."""
        cells = [cell for cell in self.cells if cell.settings[axis] is not None]
        if not cells:
            return
        self.fixed[axis] = usual = _fullest(cell.settings[axis] for cell in cells)
        kept = {}
        for method in {cell.settings["method"] for cell in cells}:
            own = [cell.settings[axis] for cell in cells if cell.settings["method"] == method]
            kept[method] = usual if usual in own else _fullest(own)
        self.panels = {
            title: [cell for cell in cells if cell.settings[axis] in (None, kept.get(cell.settings["method"]))]
            for title, cells in self.panels.items()
        }

    def labels(self, names: Names, axes: Sequence[str]) -> dict[Cell, str]:
        """Each cell's name by these axes, in their order, with how it departs from the slice or its panel."""
        labels = {}
        for cell in sorted(self.cells, key=lambda cell: rank(cell.key(axes))):
            fixed = {name: cell.settings[name] for name in axes if name in self.fixed}
            departing = {name: value for name, value in fixed.items() if value != self.fixed[name]}
            name = names.cell(cell, [name for name in axes if name not in fixed])
            labels[cell] = ", ".join(filter(None, [name, names.describe(departing)]))

        # The cells of one line may have different remarks, as when each is a study's winner. They stay one line.
        remarks: dict[str, list[str]] = defaultdict(list)
        for cells in self.panels.values():
            for cell in cells:
                remark = ", ".join(names.remarks(cell, cells))
                if remark and remark not in remarks[labels[cell]]:
                    remarks[labels[cell]].append(remark)
        return {
            cell: f"{label} ({' or '.join(remarks[label])})" if remarks[label] else label
            for cell, label in labels.items()
        }


def take_slice(grid: Grid, names: Names, axes: Sequence[str], measure: str, most_panels: int, along: str = "") -> Slice:
    """A panel for each block of these axes that has the measure, and several values `along` an axis if one is named.

    Where those are too many, axes are fixed from the last back.
    """
    blocks = {}
    for key, cells in grid.blocks(axes).items():
        measured = [cell for cell in cells if cell.measured(measure)]
        if measured and (not along or len({cell.settings[along] for cell in measured} - {None}) > 1):
            blocks[key] = measured
    fixed: dict[str, Any] = {}
    for position in reversed(range(len(axes))):
        is_shared = len({key[position] for key in blocks}) == 1
        if is_shared or len(blocks) > most_panels:
            value = _fullest(key[position] for key, cells in blocks.items() for _ in cells)
            blocks = {key: cells for key, cells in blocks.items() if key[position] == value}
            fixed = {axes[position]: value, **fixed}
    titles = [{name: value for name, value in zip(axes, key, strict=True) if name not in fixed} for key in blocks]
    return Slice(dict(zip(map(names.title, titles), blocks.values(), strict=True)), fixed)


def _fullest(values: Iterable[Any]) -> Any:
    """The most frequent value. Among equals it is the middle one, since the ends of an axis are seldom typical."""
    counts = Counter(values)
    most = max(counts.values())
    fullest = ordered_values(value for value, count in counts.items() if count == most)
    return fullest[len(fullest) // 2]
