"""Trials pooled over their seeds, and over nothing else. Rows are plain mappings, and may lack columns."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from earl_ray.results.schema import Row
from earl_ray.spec.settings import FIELDS, PATH_SETTINGS

# What is learned, as against how. Cells that differ here are never compared.
PROBLEM_SETTINGS = (
    *("dataset", "label_column", "train_per_class", "tasks", "class_order"),
    *("noise", "noise_rate", "noise_column", "clip_model"),
)
FINGERPRINTS = ("data_fingerprint", "noise_fingerprint")
TUNED = "tuned"
_NO_PART_OF_A_CELL = ("seed", "save_model", *PATH_SETTINGS)
# `tuning` and `study` come from `studies.final_rows`.
_PROVENANCE = ("phase", "validation", "method_revision", "weights_revision", "study")
# The defaults of other settings follow from these, so these make the better axis.
_LEADERS = ("tuning", "backbone", "consolidation")
_NULL_MEANS = {"train_per_class": "all", "epochs": "by task", "image_size": "native"}


@dataclass(frozen=True, eq=False)
class Cell:
    settings: dict[str, Any]
    rows: list[Row]

    def count(self, status: str) -> int:
        return sum(row["status"] == status for row in self.rows)

    def measured(self, column: str) -> list[Row]:
        """The finished trials that have this measure."""
        return [row for row in self.rows if row["status"] == "finished" and row.get(column) is not None]

    def mean(self, column: str) -> float | None:
        rows = self.measured(column)
        return statistics.fmean(row[column] for row in rows) if rows else None

    def mean_and_sd(self, column: str) -> tuple[float | None, float | None]:
        """Over the finished seeds. The deviation is the sample one, and needs two."""
        values = [row[column] for row in self.measured(column)]
        return self.mean(column), statistics.stdev(values) if len(values) > 1 else None

    def key(self, names: Iterable[str]) -> tuple[Any, ...]:
        return tuple(self.settings[name] for name in names)


def cell_columns() -> list[str]:
    """Two trials share a cell only if they agree in all of these."""
    return [*(name for name in FIELDS if name not in _NO_PART_OF_A_CELL), "tuning", *FINGERPRINTS, *_PROVENANCE]


def stored_value(row: Mapping[str, Any], name: str) -> Any:
    """A trial from before a setting existed has the value that it ran with."""
    value = row.get(name)
    return FIELDS[name].metadata["formerly"] if value is None and name in FIELDS else value


def axis_value(row: Mapping[str, Any], name: str) -> Any:
    """A word where null is a value or a study chose the value, so that None only ever means "not used"."""
    if name in row.get("tuned", ()):
        return TUNED
    if (value := stored_value(row, name)) is not None:
        return value
    if name == "alpha" and row.get("auto_alpha"):
        return "auto"
    return row.get("noise") if name == "noise_rate" else _NULL_MEANS.get(name)


def axes(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The method, and the fewest other columns that tell these trials apart, seeds aside."""
    return _axes([group[0] for group in _groups(rows)], last=())


def pool_seeds(rows: Sequence[Row], also: Sequence[str] = ()) -> list[Cell]:
    """`also` names tuned settings: they are given even if they do not vary, and displace no axis."""
    groups = _groups(rows)
    names = list(dict.fromkeys([*_axes([group[0] for group in groups], last=also), *also]))
    return [Cell({name: axis_value(group[0], name) for name in names}, group) for group in groups]


def _groups(rows: Sequence[Any]) -> list[list[Any]]:
    names = cell_columns()
    groups: dict[tuple[Any, ...], list[Any]] = {}
    for row in rows:
        groups.setdefault(tuple(stored_value(row, name) for name in names), []).append(row)
    return list(groups.values())


def _axes(examples: Sequence[Mapping[str, Any]], last: Sequence[str]) -> list[str]:
    """Columns are taken in rounds, so that a later one never stands in for one that says more to a reader."""
    names = cell_columns()
    cells = [{name: axis_value(row, name) for name in names} for row in examples]
    varying = [name for name in names if len({cell[name] for cell in cells}) > 1]
    kept: list[str] = []

    def take(candidates: Iterable[str], among: Sequence[Row] = cells) -> None:
        kept.extend(_fewest([name for name in candidates if name in varying and name not in kept], kept, among))

    take(["dataset"])
    take(["noise"], [cell for cell in cells if not isinstance(cell["noise_rate"], str)])
    take(PROBLEM_SETTINGS)
    take(FINGERPRINTS)
    take(["buffer_size"], [cell for cell in cells if cell["buffer_size"] and "buffer_size" not in last])
    kept.append("method")
    # alpha shows auto_alpha as one of its values.
    settings = [name for name in varying if name not in (*_PROVENANCE, *last, "auto_alpha")]
    choices = [name for name in settings if not any(is_number(row.get(name)) for row in examples)]
    take(sorted(choices, key=lambda name: _LEADERS.index(name) if name in _LEADERS else len(_LEADERS)))
    take(settings)
    take(varying)
    return ["method", *(name for name in names if name in kept and name != "method")]


def _fewest(candidates: list[str], kept: list[str], cells: Sequence[Row]) -> list[str]:
    """The candidates without those, from the last back, that tell no more cells apart."""

    def distinct(names: list[str]) -> int:
        return len({tuple(cell[name] for name in (*kept, *names)) for cell in cells})

    wanted = distinct(candidates)
    for name in candidates[::-1]:
        if distinct(others := [other for other in candidates if other != name]) == wanted:
            candidates = others
    return candidates


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
