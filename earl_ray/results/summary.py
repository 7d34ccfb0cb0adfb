"""Trials pooled over their seeds, and over nothing else."""

import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from earl_ray.results.schema import Row
from earl_ray.spec.settings import FIELDS, PATH_SETTINGS

# Columns that usually follow from another, and are an axis only where they do not.
_FOLLOWS = {
    **dict.fromkeys(("amnesia", "admission", "eviction", "method_revision"), "method"),
    "data_fingerprint": "dataset",
}


@dataclass(frozen=True)
class Cell:
    settings: dict[str, Any]
    rows: list[Row]

    def count(self, status: str) -> int:
        return sum(row["status"] == status for row in self.rows)

    def mean_and_sd(self, column: str) -> tuple[float | None, float | None]:
        """Over the finished seeds. The deviation is the sample one, and needs two."""
        values = [row[column] for row in self.rows if row["status"] == "finished" and row[column] is not None]
        return statistics.fmean(values) if values else None, statistics.stdev(values) if len(values) > 1 else None


def axes(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """The method, and whatever else tells these trials apart, seeds aside."""

    def varies(name: str) -> bool:
        leader = _FOLLOWS.get(name)
        # Elsewhere null means "not used", which some other setting has told apart already.
        counted = (row for row in rows if row[name] is not None or name == "train_per_class")
        pairs = {(leader and row[leader], row[name]) for row in counted}
        return len(pairs) > len({group for group, _ in pairs})

    names = [name for name in (*FIELDS, *_FOLLOWS) if name not in ("method", "seed", *PATH_SETTINGS)]
    return ["method", *filter(varies, dict.fromkeys(names))]


def pool_seeds(rows: Sequence[Row], also: Sequence[str] = ()) -> list[Cell]:
    """`also` names settings to give even if they do not vary."""
    names = list(dict.fromkeys([*axes(rows), *also]))
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(tuple(row[name] for name in names), []).append(row)
    return [Cell(dict(zip(names, values, strict=True)), group) for values, group in groups.items()]
