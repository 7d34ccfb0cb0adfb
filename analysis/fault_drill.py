"""python -m analysis.fault_drill [--kills 30] [--searches grid tuning train]

Kills workers, the driver or the whole cluster at random moments while pandas reads the store, runs the sweep again
until it ends, and compares its tables with those of an undisturbed run.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen

import pandas as pd

from earl_ray.results.activity import running_sweeps
from earl_ray.results.files import Files
from earl_ray.results.schema import SCHEMAS
from earl_ray.testing.trials import TIMINGS
from tests.support.processes import family, kill, started, trial_workers, wait_for

_NOISY = {"noise_rate": 0.4, "momentum": 0.5, "lr": 0.03}
SEARCHES = {
    "grid": {
        "settings": {**_NOISY, "epochs": 60},
        "grid": {"method": ["earl", "er_ace", "er", "derpp", "earl_derpp", "finetune", "joint"]},
    },
    "tuning": {
        "settings": {"noise_rate": 0.4, "epochs": 30},
        "grid": {"seed": [0, 1]},
        "tune": {"trials": 14, "prune": True, "space": {"lr": {"low": 0.003, "high": 0.3, "log": True}}},
    },
    "train": {"settings": {**_NOISY, "epochs": 12, "workers": 2}, "grid": {"method": ["earl", "derpp"]}},
}
# The columns that differ between two runs of one trial.
VICTIMS = ("worker", "driver", "cluster")


class Drill:
    """Sweeps in `folder` that are disturbed by `kills` kills in all, at moments drawn from `seed`."""

    def __init__(self, folder: Path, kills: int, seed: int) -> None:
        self._folder, self._wanted, self._random = folder, kills, random.Random(seed)
        self._victims = itertools.cycle(VICTIMS)
        self.kills: Counter[str] = Counter()
        self.reads = 0
        self.checkpoints_found = 0

    def run(self, names: list[str]) -> None:
        """Run each of these searches undisturbed, then with kills. Raises AssertionError if their tables differ."""
        for name in names:
            (self._folder / f"{name}.yaml").write_text(json.dumps(SEARCHES[name]))
            self._sweep_to_the_end(name, self._folder / name, kills=0)
        for turn, name in enumerate(itertools.cycle(names)):
            if (left := self._wanted - self.kills.total()) <= 0:
                return
            store = self._folder / f"{name}-{turn}"
            with self._reading(store):
                self._sweep_to_the_end(name, store, min(left, -(-self._wanted // len(names))))
            assert_same_tables(store, self._folder / name)
            print(f"{name}: the tables equal the undisturbed run's. Kills so far: {dict(self.kills)}", flush=True)

    def _sweep_to_the_end(self, name: str, store: Path, kills: int) -> None:
        command = [sys.executable, "-m", "earl_ray.sweep", self._folder / f"{name}.yaml", "--store", store]
        log, until = store.with_suffix(".log"), self.kills.total() + kills
        while True:
            self.checkpoints_found += len(list(store.glob("_checkpoints/*.pt")))
            with started(command, log) as driver:
                if self._disturb(driver, store, until):
                    continue
                if driver.wait(600) != 0:
                    raise AssertionError(f"The sweep failed:\n{log.read_text()}")
                return

    def _disturb(self, driver: Popen[bytes], store: Path, until: int) -> bool:
        """Whether the driver was killed before it could end."""
        while self.kills.total() < until:
            self._await_training(driver, store)
            time.sleep(self._random.uniform(0, 2))
            workers = trial_workers(driver)
            if driver.poll() is not None:
                break
            if not workers:
                continue
            victim = next(self._victims)
            self.kills[victim] += 1
            if victim == "worker":
                kill([self._random.choice(workers)])
                continue
            kill([process for process in family(driver) if victim == "cluster" or process.pid == driver.pid])
            # A killed driver must take its trials with it.
            wait_for(lambda: not trial_workers(driver), 60)
            return True
        return False

    def _await_training(self, driver: Popen[bytes], store: Path) -> None:
        since, files = time.time(), Files(str(store))
        wait_for(
            lambda: (
                driver.poll() is not None or any(sweep.running and sweep.at > since for sweep in running_sweeps(files))
            )
        )

    @contextmanager
    def _reading(self, store: Path) -> Iterator[None]:
        over = threading.Event()

        def read() -> None:
            while not over.wait(0.5):
                if (store / "searches" / "columns.parquet").exists():
                    assert_whole(store)
                    self.reads += 1

        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read)
            try:
                yield
            finally:
                over.set()
            reader.result()


def assert_whole(store: Path) -> None:
    """Check that pandas reads every table, and that each finished trial has its details."""
    tables = {name: pd.read_parquet(store / name) for name in SCHEMAS}
    trials = tables.pop("trials")
    assert trials.trial_id.is_unique
    for name in ("accuracy", "tasks", "epochs", "searches"):
        assert set(trials.trial_id[trials.status == "finished"]) <= set(tables[name].trial_id), name


def assert_same_tables(store: Path, expected: Path) -> None:
    """Check that two stores agree in all but their timings, and that no checkpoint is left."""
    for name in SCHEMAS:
        ours, theirs = (
            pd.read_parquet(each / name).drop(columns=list(TIMINGS), errors="ignore") for each in (store, expected)
        )
        assert len(theirs), name
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, obj=name)
    assert not list(store.glob("_checkpoints/*.pt"))


def main() -> None:
    """Run the drill from the command line."""
    parser = argparse.ArgumentParser(prog="python -m analysis.fault_drill", description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    parser.add_argument("--searches", nargs="+", choices=SEARCHES, default=list(SEARCHES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        drill = Drill(Path(folder), options.kills, options.seed)
        drill.run(options.searches)
    print(f"Passed: {drill.kills.total()} kills, {drill.checkpoints_found} checkpoints kept, {drill.reads} reads.")


if __name__ == "__main__":
    main()
