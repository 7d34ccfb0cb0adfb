"""`earl-ray status`."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress

from rich.console import Console
from rich.live import Live
from rich.text import Text

from earl_ray.console import text
from earl_ray.console.progress import clock, timing
from earl_ray.results.grid import Grid
from earl_ray.results.load import Results, existing_store
from earl_ray.store.activity import Activity, running_sweeps
from earl_ray.store.store import Store

# Each look lists the store's trials, which a bucket charges for.
_REFRESH_SECONDS = 5.0
# So many cells fit on a screen beside the running trials.
_MOST_CELLS = 12


def main(store: str, watch: bool) -> int:
    """Print the store's counts, its running trials, the causes of its failures, and any damage."""
    target = existing_store(store)
    damage = target.pass_over_damage(at_a_glance=True)
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(target, damage)
    else:
        print(*_lines(Results([target]), running_sweeps(target.files), damage), sep="\n")
    return 0


def _watch(store: Store, damage: list[str]) -> None:
    """Until the sweeps that it has seen have ended. A terminal is redrawn, and a log gets each change of the counts."""
    console, has_seen_a_sweep, shown, best = Console(), False, None, []
    with Live(console=console, auto_refresh=False) if console.is_terminal else nullcontext() as live:
        while True:
            # A sweep may have repaired the store meanwhile.
            damage = damage and store.pass_over_damage(at_a_glance=True)
            # The sweeps come first, so that the last look has all their trials.
            sweeps, results = running_sweeps(store.files), Results([store])
            state = Counter(results.arrow_table("trials")["status"].to_pylist()), [each.waits_for for each in sweeps]
            if is_new := state != shown:
                shown, best = state, _best_cells(results)
            screen = "\n".join([*_lines(results, sweeps, damage), *best])
            if live:
                live.update(Text(screen), refresh=True)
            elif is_new:
                print(screen, end="\n\n", flush=True)
            if has_seen_a_sweep and not sweeps:
                return
            has_seen_a_sweep |= bool(sweeps)
            time.sleep(_REFRESH_SECONDS)


def _lines(results: Results, sweeps: list[Activity], damage: list[str]) -> Iterator[str]:
    rows = results.arrow_table("trials").select(["trial_id", "status", "error"]).to_pylist()
    counts = Counter(row["status"] for row in rows)
    running = sum(len(sweep.running) for sweep in sweeps)
    others = [f"{counts[status]} {status}" for status in ("diverged", "pruned") if counts[status]]
    yield f"Store: {results.stores[0].address}"
    yield ", ".join([f"{counts['finished']} finished", f"{running} running", f"{counts['failed']} failed", *others])
    for sweep in sweeps:
        yield f"{sweep.search} is running: {sweep.ended} of {sweep.to_run} trials have ended in {clock(sweep.seconds)}"
        for trial_id, trial in sweep.running.items():
            yield f"  {trial.share:4.0%}  {trial_id}  {trial.label}  {timing(trial)}"
        if sweep.waits_for:
            yield f"  waiting for workers that are held by {', '.join(sweep.waits_for)}"
    yield from [*text.problems(rows), *damage]
    if damage:
        yield "The counts leave out the trials that must run again. The next sweep on this store repairs it."


def _best_cells(results: Results) -> list[str]:
    """As many of the best on each problem and budget as fit. Cells on unequal terms are not ranked together."""
    grid = Grid(results)
    blocks = [[cell for cell in cells if cell.measured("faa")] for cells in grid.blocks(grid.terms).values()]
    ranked = [sorted(cells, key=lambda cell: -(cell.mean("faa") or 0)) for cells in blocks if cells]
    if not ranked:
        return []
    each = max(1, _MOST_CELLS // len(ranked))
    cells = list(dict.fromkeys(cell for cells in ranked[:_MOST_CELLS] for cell in cells[:each]))
    part = (
        f"{_MOST_CELLS} of {len(ranked):,} problems and budgets" if ranked[_MOST_CELLS:] else "each problem and budget"
    )
    return ["", f"Best so far on {part}:", text.cell_table(cells), *filter(None, [grid.omission])]
