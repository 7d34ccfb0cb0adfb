"""Reading a large store, before and after `earl-ray merge`."""

import sys
import tempfile

import pyarrow as pa

from analysis.benchmarks.sweeps import SWEEP, timed, write_search
from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.settings.search import read_search
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.planning import make_plan
from earl_ray.testing.trials import CPU, finish

IS_SPEED_TARGET = True
_TRIALS = 10_000


def measure() -> str:
    """One real trial, stored under the ids of a whole grid, and read before and after a merge."""
    real = finish(start(CPU, noise_rate=0.4, epochs=1))
    with tempfile.TemporaryDirectory() as folder:
        (store := Store(f"{folder}/store")).prepare()
        for trial in make_plan(read_search(write_search(folder, _TRIALS, epochs=1))).trials:
            details = {
                name: rows.set_column(0, "trial_id", pa.repeat(trial.id, len(rows)))
                for name, rows in real.details.items()
            }
            store.commit(TrialResult({**real.row, **trial.row("finished")}, details), "search")
        lines = [[name, str(timed(command, folder))] for name, command in _store_commands().items()]
    return table(["command", f"on {_TRIALS:,} trials"], lines)


def _store_commands() -> dict[str, list[str]]:
    """In the order in which they are timed. A first run fills the cache for the next."""
    python, earl_ray = [sys.executable, "-c"], [sys.executable, "-m", "earl_ray"]
    load = [*python, "import earl_ray; earl_ray.load('store').trials"]
    return {
        "pandas": [*python, "import pandas; pandas.read_parquet('store/trials')"],
        "load, first": load,
        "load, again": load,
        "dry run": [*SWEEP, "--dry-run"],
        "merge": [*earl_ray, "merge", "store", "--out", "merged"],
        "pandas, merged": [*python, "import pandas; pandas.read_parquet('merged/trials')"],
        "dry run, merged": [*earl_ray, "sweep", "search.yaml", "--store", "merged", "--dry-run"],
        "importing pandas": [*python, "import pandas"],
    }
