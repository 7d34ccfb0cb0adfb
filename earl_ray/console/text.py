"""Tables and labels, as plain text that reads the same in a terminal and in a job's log."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from earl_ray.plurals import counted
from earl_ray.results.summary import Cell, pool_seeds
from earl_ray.results.words import shown
from earl_ray.store.schema import Row

# A summary's headings, each with its column of `trials` and its decimal places.
_MEASURES = {
    "FAA": ("faa", 2),
    "FF": ("ff", 2),
    "purity": ("purity", 3),
    "seconds": ("train_seconds", 1),
    "MB": ("memory_mb", 2),
}
# More causes than this would push the summary off the screen.
_CAUSES_SHOWN = 10


def label(settings: Mapping[str, Any], names: Iterable[str]) -> str:
    """`name=value` for each of these settings that the trial uses."""
    return " ".join(f"{name}={shown(settings[name])}" for name in names if settings.get(name) is not None)


def table(header: Sequence[str], rows: Sequence[Sequence[Any]]) -> str:
    """Left-aligned columns under a ruled header."""
    lines = [list(header), *([shown(value) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def summary(rows: Sequence[Row], tuned: Sequence[str] = ()) -> str:
    """Mean ± sd over seeds of the final trials."""
    cells = pool_seeds([row for row in rows if row["phase"] == "final"], also=tuned)
    return cell_table(cells) if cells else "No final trial has ended."


def cell_table(cells: Sequence[Cell]) -> str:
    """A line for each of these cells, with its axes and its main measures."""
    lines = [
        [*cell.settings.values(), _seeds(cell), *(_mean_and_sd(cell, *measure) for measure in _MEASURES.values())]
        for cell in cells
    ]
    return table([*cells[0].settings, "seeds", *_MEASURES], lines)


def ablations(rows: Sequence[Row], tuned: Sequence[str]) -> Iterator[str]:
    """For each ablation, a summary of the winners that it changed, followed by an empty line."""
    for change in dict.fromkeys(row["ablation"] for row in rows if row["phase"] == "ablation"):
        changed = [{**row, "phase": "final"} for row in rows if row["ablation"] == change]
        yield from (f"With {change}:", summary(changed, tuned), "")


def accuracy(row: Row) -> str:
    """One trial's accuracy in plain words, beside what it takes no learning to reach."""
    labels = "noisy test labels" if row["noisy_test_labels"] else "test set"
    return (
        f"Accuracy on the {labels}: {row['test_accuracy']:.2f}%. "
        f"Always answering the commonest class gives {row['majority_baseline']:.2f}%.\n"
        f"With every class counting equally: balanced accuracy {row['balanced_accuracy']:.2f}%, "
        f"macro F1 {row['macro_f1']:.2f}%."
    )


def problems(rows: Sequence[Row]) -> list[str]:
    """A line for each distinct cause of failure or divergence."""
    troubled = [row for row in rows if row["status"] in ("failed", "diverged")]
    example = {(row["status"], row["error"]): row["trial_id"] for row in troubled}
    causes = Counter((row["status"], row["error"]) for row in troubled)
    lines = []
    for (status, cause), count in causes.most_common(_CAUSES_SHOWN):
        which = example[status, cause] if count == 1 else f"such as {example[status, cause]}"
        lines.append(f"{counted(count, 'trial')} {status} ({which}): {cause}")
    if len(causes) > _CAUSES_SHOWN:
        lines.append(f"The error column of the trials table has {len(causes) - _CAUSES_SHOWN} more causes.")
    return lines


def _seeds(cell: Cell) -> str:
    others = [f"{count} {status}" for status in ("diverged", "failed") if (count := cell.count(status))]
    return f"{cell.count('finished')}" + (f" ({', '.join(others)})" if others else "")


def _mean_and_sd(cell: Cell, column: str, digits: int) -> str | None:
    mean, deviation = cell.mean_and_sd(column)
    if mean is None:
        return None
    if deviation is None or column in ("train_seconds", "memory_mb"):
        return f"{mean:.{digits}f}"
    return f"{mean:.{digits}f} ± {deviation:.{digits}f}"
