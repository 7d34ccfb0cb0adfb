"""The measures that a report can show, with their names and the direction in which each is better."""

from typing import NamedTuple

import pyarrow as pa

from earl_ray.errors import InputError, suggestion
from earl_ray.results.grid import Grid
from earl_ray.settings.values import plain_key
from earl_ray.store.schema import RESERVED_NAMES, SCHEMAS

HIGHEST, LOWEST = "highest", "lowest"


class Measure(NamedTuple):
    """A column of the trials. `name` starts a title, and `unit` is `%`, another unit or empty."""

    column: str
    name: str
    unit: str = ""
    digits: int = 2
    # Which mean is the best, if any is.
    best: str | None = HIGHEST

    @property
    def words(self) -> str:
        """Its name inside a sentence."""
        return self.name if self.name[:2].isupper() else self.name[0].lower() + self.name[1:]

    @property
    def label(self) -> str:
        """Its name along a figure's axis."""
        return f"{self.name} ({self.unit})" if self.unit else self.name

    def merit(self, value: float) -> float:
        """For sorting, with the best value last."""
        return -value if self.best == LOWEST else value

    def rounded(self, value: float) -> str:
        """A value for a sentence, which has one digit less than a table."""
        return f"{value:.{self.digits - 1}f}"


MEASURES = {
    measure.column: measure
    for measure in (
        Measure("faa", "FAA", "%"),
        Measure("ff", "Final forgetting", "%", best=LOWEST),
        Measure("faa_task_il", "Task-IL FAA", "%"),
        Measure("average_incremental_accuracy", "Average incremental accuracy", "%"),
        Measure("anytime_accuracy", "Anytime accuracy", "%"),
        Measure("backward_transfer", "Backward transfer", "%"),
        Measure("forward_transfer", "Forward transfer", "%"),
        Measure("test_accuracy", "Test accuracy", "%"),
        Measure("balanced_accuracy", "Balanced accuracy", "%"),
        Measure("macro_f1", "Macro F1", "%"),
        Measure("purity", "Purity", digits=3),
        Measure("mean_purity", "Purity over all tasks", digits=3),
        Measure("estimated_purity", "Estimated purity", digits=3, best=None),
        Measure("estimated_noise_rate", "Estimated noise rate", digits=3, best=None),
        Measure("memory_mb", "Memory", "MB", best=LOWEST),
        Measure("train_seconds", "Training time", "s", best=LOWEST),
    )
}
FAA, PURITY, MEMORY = MEASURES["faa"], MEASURES["purity"], MEASURES["memory_mb"]


def choose_measure(grid: Grid, name: str) -> Measure:
    """The measure of this column, once it is checked. Any real number that is no setting will do."""
    column = plain_key(name)
    columns = [field.name for field in SCHEMAS["trials"] if field.type == pa.float64() and field.name in RESERVED_NAMES]
    # FAA is the default, so a store without results must not be refused for it.
    known = [each for each in columns if each == FAA.column or any(cell.measured(each) for cell in grid.cells)]
    if column in columns and column not in known:
        raise InputError(f"measure: no finished trial has {column}. Choose from {', '.join(known)}.")
    if column not in known:
        raise InputError(f"measure: {name[:100]} is not a measure. {suggestion(column, known)}")
    return MEASURES.get(column) or Measure(column, column.replace("_", " ").capitalize(), digits=3, best=None)
