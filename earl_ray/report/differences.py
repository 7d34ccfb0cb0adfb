"""The table of paired differences."""

from collections.abc import Iterator, Mapping
from typing import Any

from earl_ray.report.parts import Entry, Table
from earl_ray.results.grid import Grid
from earl_ray.results.paired import FEWEST_SEEDS, paired_frame
from earl_ray.results.words import counted, label, shown


def difference_table(grid: Grid, baseline: Mapping[str, Any]) -> Iterator[str | Table]:
    if len(grid.cells) < 2:
        return
    frame = paired_frame(grid, baseline, "faa")
    if frame.empty:
        yield "No cell has a baseline on the same problem and budget, so there is nothing to compare."
        return
    verdicts = ", ".join(f"{count:,} {verdict}" for verdict, count in frame.verdict.value_counts().items())
    yield f"{counted(len(frame), 'comparison')} with {label(baseline, baseline.values())}: {verdicts}."
    if (frame.seeds < FEWEST_SEEDS).any():
        yield f"An interval needs {FEWEST_SEEDS} seeds that finished on both sides. With too few seeds there is none."
    names = [*grid.problem, *grid.budget, *grid.variant]
    pairs = frame.astype(object).where(frame.notna(), None).to_dict("records")
    rows: list[list[str | Entry]] = [
        [
            *(shown(pair[name]) for name in [*names, "baseline", "seeds"]),
            Entry(_signed(pair["difference"]), aside=pair["unequal_budget"]),
            _interval(pair["low"], pair["high"]),
            _interval(pair["corrected_low"], pair["corrected_high"]),
            Entry(pair["verdict"], bold=pair["verdict"] in ("higher", "lower")),
        ]
        for pair in pairs
    ]
    blocks = [[pair[name] for name in (*grid.problem, *grid.budget) if name not in baseline] for pair in pairs]
    yield Table(
        "differences",
        f"FAA minus that of {label(baseline, baseline.values())}",
        [*names, "Baseline", "Seeds", "Difference", "95% interval", "Corrected", "Verdict"],
        rows,
        "Paired t intervals over the seeds that finished on both sides. The verdict follows the interval that is "
        "corrected (Bonferroni) for all the intervals in this table. "
        "Unclear does not mean equal. --baseline chooses another baseline.",
        frame,
        frozenset(at for at in range(1, len(blocks)) if blocks[at] != blocks[at - 1]),
    )


def _signed(value: float | None) -> str:
    return "-" if value is None else f"{value:+.2f}".replace("-", "\N{MINUS SIGN}")


def _interval(low: float | None, high: float | None) -> str:
    return "-" if low is None else f"{_signed(low)} to {_signed(high)}"
