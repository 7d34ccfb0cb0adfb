"""The time to report a large store. Its numbers are made up, from one real trial of each of 20 methods."""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from analysis.benchmarks.sweeps import timed
from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.settings.search import read_search
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.planning import make_plan
from earl_ray.testing.trials import CPU, finish

IS_SPEED_TARGET = True
_GRID: dict[str, list[Any]] = {
    "method": ["er", "er_ace", "derpp", "earl", "earl_derpp"],
    "eviction": ["reservoir", "bifold", "lass", "balanced"],
    "noise_rate": [0.2, 0.4],
    "buffer_size": [50, 100, 200, 500, 1000],
}


def measure(before: str | None, seeds: int = 5) -> str:
    """Wall time and memory for 200 cells of so many seeds, without the cached copy of the store and with it."""
    checkouts = {"before": before, "now": None} if before else {"now": None}
    with tempfile.TemporaryDirectory() as folder:
        count, command = fill_store(Path(folder), seeds), [sys.executable, "-m", "earl_ray", "report", "../store"]
        for name in checkouts:
            # Each release gets a cache of its own.
            Path(folder, name).mkdir()
        first, again = (
            {name: timed(command, f"{folder}/{name}", checkout) for name, checkout in checkouts.items()}
            for _ in range(2)
        )
    reference = next(iter(again.values())).seconds
    lines = [
        [name, count, str(first[name]), str(again[name]), f"{again[name].seconds / reference:.2f}"]
        for name in checkouts
    ]
    return table(["release", "trials", "first read", "again", "share of the time"], lines)


def fill_store(folder: Path, seeds: int) -> int:
    """Make the store in this folder, and return its number of trials."""
    search = {"settings": {"epochs": 10}, "grid": {**_GRID, "seed": list(range(seeds))}}
    (path := folder / "search.yaml").write_text(json.dumps(search))
    (store := Store(str(folder / "store"))).prepare()
    trials, random = make_plan(read_search(path)).trials, np.random.default_rng(0)
    real = {
        (method, eviction): finish(start(CPU, method=method, eviction=eviction, noise_rate=0.4, epochs=10))
        for method in _GRID["method"]
        for eviction in _GRID["eviction"]
    }
    for trial in trials:
        like = real[trial.settings.method, trial.settings.eviction]
        details = {
            name: rows.set_column(0, "trial_id", pa.repeat(trial.id, len(rows))) for name, rows in like.details.items()
        }
        row = {**like.row, **trial.row("finished"), "faa": like.row["faa"] + random.normal()}
        store.commit(TrialResult(row, details))
    return len(trials)
