"""What the service adds: the cost of scheduling many short trials, and of a large store."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd
import pyarrow as pa

from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.results.schema import TrialResult
from earl_ray.results.store import Store
from earl_ray.service.planning import make_plan
from earl_ray.spec.search import read_search
from earl_ray.testing.trials import CPU, finish

_SWEEP = [sys.executable, "-m", "earl_ray.sweep", "search.yaml", "--store", "store"]


def measure_overhead() -> str:
    lines = []
    for count in (20, 200):
        with tempfile.TemporaryDirectory() as folder:
            _write_search(folder, count, epochs=30)
            seconds, megabytes = timed(_SWEEP, folder)
            trials = pd.read_parquet(f"{folder}/store/trials")
        began = trials.ended_at - pd.to_timedelta(trials.train_seconds, unit="s")
        # Start-up is over when the first trial begins.
        busy = (
            trials.train_seconds.sum() / (os.cpu_count() or 1) / (trials.ended_at.max() - began.min()).total_seconds()
        )
        lines.append(
            [
                count,
                f"{trials.train_seconds.mean():.2f}",
                f"{seconds:.0f}",
                f"{busy:.1%}",
                megabytes,
                f"{trials.faa.mean():.1f}",
            ]
        )
    return table(["trials", "seconds each", "wall seconds", "in trials", "peak MB of a process", "FAA"], lines)


def measure_store() -> str:
    """One real trial, stored under the ids of a whole grid, and read before and after a merge."""
    real = finish(start(CPU, noise_rate=0.4, epochs=1))
    counts, commands, columns = (1000, 10_000), _store_commands(), []
    for count in counts:
        with tempfile.TemporaryDirectory() as folder:
            (store := Store(f"{folder}/store")).prepare()
            for trial in make_plan(read_search(_write_search(folder, count, epochs=1))).trials:
                details = {
                    name: rows.set_column(0, "trial_id", pa.repeat(trial.id, len(rows)))
                    for name, rows in real.details.items()
                }
                store.commit(TrialResult({**real.row, **trial.row("finished")}, details), "search")
            columns.append(["{:.1f} s, {} MB".format(*timed(command, folder)) for command in commands.values()])
    return table(["command", *(f"{count:,} trials" for count in counts)], list(zip(commands, *columns, strict=True)))


def _store_commands() -> dict[str, list[str]]:
    """In the order in which they are timed. A first run fills the cache for the next."""
    python, earl_ray = [sys.executable, "-c"], [sys.executable, "-m", "earl_ray"]
    load = [*python, "import earl_ray; earl_ray.load('store').trials"]
    return {
        "pandas": [*python, "import pandas; pandas.read_parquet('store/trials')"],
        "load, first": load,
        "load, again": load,
        "dry run, first": [*_SWEEP, "--dry-run"],
        "dry run, again": [*_SWEEP, "--dry-run"],
        "merge": [*earl_ray, "merge", "store", "--out", "merged"],
        "pandas, merged": [*python, "import pandas; pandas.read_parquet('merged/trials')"],
        "dry run, merged": [*earl_ray, "sweep", "search.yaml", "--store", "merged", "--dry-run"],
        "importing pandas": [*python, "import pandas"],
    }


def _write_search(folder: str, trials: int, epochs: int) -> Path:
    path = Path(folder, "search.yaml")
    path.write_text(f"settings: {{noise_rate: 0.4, epochs: {epochs}}}\ngrid: {{seed: {list(range(trials))}}}\n")
    return path


def timed(command: list[str], folder: str) -> tuple[float, int]:
    """Seconds from start to exit, and peak megabytes."""
    # Through a small process, because a child inherits the peak of the one that starts it.
    wrapper = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // 1024)"
    )
    environment = {**os.environ, "EARL_RAY_CACHE": f"{folder}/cache"}
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", wrapper, *command], cwd=folder, env=environment)
    return time.perf_counter() - started, int(output)
