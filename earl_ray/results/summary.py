"""Trials pooled over their seeds, and over nothing else, with the axes that tell the pools apart."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from earl_ray.results.columns import (
    FINGERPRINTS,
    PROVENANCE,
    Trials,
    axis_value,
    backbone_details,
    cell_columns,
    is_number,
    problem_columns,
    stored_value,
)
from earl_ray.results.revisions import NEWER, OLDER
from earl_ray.store.schema import Row

# The defaults of other settings follow from these, so these make the better axis.
_LEADING_CHOICES = ("tuning", "backbone", "consolidation")


@dataclass(frozen=True, eq=False)
class Cell:
    """The trials that differ only in their seed. `settings` holds their value on each axis."""

    settings: dict[str, Any]
    rows: list[Row]

    def count(self, status: str) -> int:
        """How many of the trials have this status."""
        return sum(row["status"] == status for row in self.rows)

    def measured(self, column: str) -> list[Row]:
        """The finished trials that have this measure."""
        return [row for row in self.rows if row["status"] == "finished" and row.get(column) is not None]

    def by_seed(self, column: str) -> dict[int, float]:
        """The measure's value on each finished seed."""
        return {row["seed"]: row[column] for row in self.measured(column)}

    def mean(self, column: str) -> float | None:
        """The mean over the finished seeds, or None if there are none."""
        rows = self.measured(column)
        return statistics.fmean(row[column] for row in rows) if rows else None

    def mean_and_sd(self, column: str) -> tuple[float | None, float | None]:
        """The mean and the sample deviation over the finished seeds. The deviation needs two."""
        values = [row[column] for row in self.measured(column)]
        return self.mean(column), statistics.stdev(values) if len(values) > 1 else None

    def key(self, names: Iterable[str]) -> tuple[Any, ...]:
        """The cell's values on these axes."""
        return tuple(self.settings[name] for name in names)


def axes(rows: Trials) -> list[str]:
    """The method, the budget settings that vary, and the fewest other columns that tell these trials' cells apart."""
    return _AxisChoice([group[0] for group in _groups(rows)]).choose(tuned=())


def pool_seeds(rows: Sequence[Row], also: Sequence[str] = ()) -> list[Cell]:
    """The cells of these trials. `also` names tuned settings, which are added as axes and displace no other."""
    groups = _groups(rows)
    chosen = _AxisChoice([group[0] for group in groups]).choose(tuned=also)
    names = list(dict.fromkeys([*chosen, *also]))
    return [Cell({name: axis_value(group[0], name) for name in names}, group) for group in groups]


def _groups(rows: Sequence[Any]) -> list[list[Any]]:
    names = cell_columns(rows)
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(stored_value(row, name) for name in names)].append(row)
    return list(groups.values())


class _AxisChoice:
    """Chooses the axes from one trial of each cell.

    Columns are taken in rounds, so that a later one never stands in for one that says more to a reader.
    """

    def __init__(self, examples: Trials) -> None:
        self._examples = examples
        self._columns = cell_columns(examples)
        self._cells = [{name: axis_value(row, name) for name in self._columns} for row in examples]
        self._varying = [name for name in self._columns if len({cell[name] for cell in self._cells}) > 1]
        self._taken: list[str] = []

    def choose(self, tuned: Sequence[str]) -> list[str]:
        # Problem and budget come before the method. Otherwise it would stand in for one that varies together with
        # it, and cells on unequal terms would be compared.
        self._take_problem()
        self._taken += [name for name in self._varying_budget() if name not in tuned]
        self._taken.append("method")
        self._take_variants(tuned)
        names = ["method", *(name for name in self._columns if name in self._taken and name != "method")]
        codes = {row.get("code") for row in self._examples}
        if len(codes) > 1 and codes & {OLDER, NEWER}:
            # Before the revision, which sorts and pairs less well.
            names.insert(names.index("method_revision") if "method_revision" in names else len(names), "code")
        return names

    def _take_problem(self) -> None:
        self._take(["dataset"])
        # Where there is no rate, the axis noise_rate already shows the kind of noise.
        self._take(["noise"], [cell for cell in self._cells if not isinstance(cell["noise_rate"], str)])
        self._take(problem_columns(self._examples))
        self._take(FINGERPRINTS)

    def _varying_budget(self) -> list[str]:
        """The budget settings that differ on the same data. None of them stands in for another."""
        data = ["dataset", "label_column", "data_fingerprint"]
        details = backbone_details(self._examples)
        varies = {
            "backbone": self._varies_within("backbone", data),
            "buffer_size": self._varies_within("buffer_size", data),
            # A reader expects a method without a buffer, but should see that one has no epochs.
            "epochs": self._varies_within("epochs", data, unused_counts=True),
            **{name: self._varies_within(name, [*data, "backbone"]) for name in details},
        }
        return [name for name in varies if varies[name]]

    def _varies_within(self, name: str, held: Sequence[str], unused_counts: bool = False) -> bool:
        values = defaultdict(set)
        for cell in self._cells:
            if unused_counts or cell[name] is not None:
                values[tuple(cell[each] for each in held)].add(cell[name])
        return any(len(found) > 1 for found in values.values())

    def _take_variants(self, tuned: Sequence[str]) -> None:
        # The axis alpha shows auto_alpha as one of its values.
        settings = [name for name in self._varying if name not in (*PROVENANCE, *tuned, "auto_alpha")]
        choices = [name for name in settings if not any(is_number(row.get(name)) for row in self._examples)]
        leading = [name for name in _LEADING_CHOICES if name in choices]
        self._take([*leading, *(name for name in choices if name not in leading)])
        self._take(settings)
        self._take(self._varying)

    def _take(self, candidates: Iterable[str], among: Sequence[Row] | None = None) -> None:
        """Take the candidates, but for those, from the last back, that tell no more cells apart."""
        cells = self._cells if among is None else among
        needed = [name for name in candidates if name in self._varying and name not in self._taken]

        def distinct(names: list[str]) -> int:
            return len({tuple(cell[name] for name in (*self._taken, *names)) for cell in cells})

        wanted = distinct(needed)
        for name in needed[::-1]:
            others = [other for other in needed if other != name]
            if distinct(others) == wanted:
                needed = others
        self._taken += needed
