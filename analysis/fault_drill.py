"""python -m analysis.fault_drill [--kills 100] [--cases halving ridge grid tuning train merge] [--seed 0]

Kills workers, the driver or the whole cluster at random moments while pandas reads the store, runs the sweep again
until it ends, and compares its tables and models with those of an undisturbed run. It kills merges in the same way.
"""

import argparse
import itertools
import json
import math
import random
import shutil
import sys
import tempfile
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from subprocess import Popen
from typing import Any

import pandas as pd

import earl_ray
from earl_ray.store.activity import running_sweeps
from earl_ray.store.files import Files
from earl_ray.store.layout import CHECKPOINTS, MARKER, MODELS, UNFINISHED_MERGE
from earl_ray.store.schema import SCHEMAS
from earl_ray.testing.trials import TIMINGS
from tests.support.processes import family, kill, started, trial_workers, wait_for

_NOISY = {"noise_rate": 0.4, "momentum": 0.5, "lr": 0.03}
_LEARNING_RATES = {"lr": {"low": 0.003, "high": 0.3, "log": True}}
SEARCHES: dict[str, dict[str, Any]] = {
    "grid": {
        "settings": {**_NOISY, "epochs": 50},
        "grid": {"method": ["earl", "er_ace", "er", "derpp", "earl_derpp", "finetune", "joint"]},
    },
    "halving": {
        "settings": {"noise_rate": 0.4, "epochs": 30},
        "grid": {"seed": [0, 1]},
        "tune": {"trials": 16, "prune": "halving", "seeds": 2, "space": _LEARNING_RATES},
    },
    "ridge": {
        "settings": {"method": "ridge", "random_features": 1000, "noise_rate": 0.4, "save_model": True},
        "grid": {"seed": list(range(10))},
    },
    "tuning": {
        "settings": {"noise_rate": 0.4, "epochs": 20},
        "grid": {"seed": [0, 1]},
        "tune": {"trials": 12, "prune": True, "space": _LEARNING_RATES},
    },
    "train": {"settings": {**_NOISY, "epochs": 8, "workers": 2}, "grid": {"method": ["earl", "derpp"]}},
}
# Each case's part of the kills. Train workers get the fewest, because they take longest to start again.
WEIGHTS = {"halving": 25, "ridge": 15, "grid": 20, "tuning": 15, "train": 10, "merge": 15}
# No trial loses its worker five times in a row, at which a sweep rightly gives it up.
_VICTIMS = ("worker", "driver", "cluster", "worker", "worker")
# A kill comes up to this long after a trial was seen running.
_LATEST_KILL_SECONDS = 2.0
# A merge is killed this often before it may end.
_KILLS_PER_MERGE = 3
# A merge writes for a fraction of a second, so its start must be seen at once.
_MERGE_POLL_SECONDS = 0.005
# The reader rests this many times as long as it has read, so that most of the CPU is left for the sweep.
_READER_REST = 10
# Only a hang should reach this, however busy the machine is.
_PATIENCE_SECONDS = 1800
_EARL_RAY = [sys.executable, "-m", "earl_ray"]


class Drill:
    """Commands in `folder` that are killed at moments drawn from `seed`. A check that fails raises."""

    def __init__(self, folder: Path, seed: int) -> None:
        self._folder, self._random = folder, random.Random(seed)
        self._victims = itertools.cycle(_VICTIMS)
        # The stores of the undisturbed sweeps, by case.
        self._undisturbed: dict[str, Path] = {}
        self.kills: Counter[str] = Counter()
        self.reads = 0
        self.checkpoints_found = 0

    def run(self, case: str, kills: int) -> None:
        """Repeat the case in new stores until it has had so many kills."""
        until = self.kills.total() + kills
        if case == "merge":
            self._drill_merges(until)
            return
        expected = self._undisturbed_store(case)
        while self.kills.total() < until:
            store = Path(tempfile.mkdtemp(prefix=f"{case}-", dir=self._folder))
            with self._reading(store):
                self._sweep_to_the_end(case, store, until)
            assert_same_stores(store, expected)

    def _undisturbed_store(self, case: str) -> Path:
        if case not in self._undisturbed:
            (self._folder / f"{case}.yaml").write_text(json.dumps(SEARCHES[case]))
            self._sweep_to_the_end(case, self._folder / case, until=0)
            self._undisturbed[case] = self._folder / case
        return self._undisturbed[case]

    def _sweep_to_the_end(self, case: str, store: Path, until: int) -> None:
        command, log = [*_EARL_RAY, "sweep", self._folder / f"{case}.yaml", "--store", store], store.with_suffix(".log")
        while True:
            self.checkpoints_found += len(list(store.glob(f"{CHECKPOINTS}/*.pt")))
            with started(command, log) as driver:
                if not self._disturb(driver, store, until):
                    assert driver.wait(_PATIENCE_SECONDS) == 0, log.read_text()
                    return

    def _disturb(self, driver: Popen[bytes], store: Path, until: int) -> bool:
        """Kill until the drill has had `until` kills. Returns whether the driver was killed before it could end."""
        while self.kills.total() < until:
            self._await_training(driver, store)
            time.sleep(self._random.uniform(0, _LATEST_KILL_SECONDS))
            workers = trial_workers(driver)
            if driver.poll() is not None:
                break
            if not workers:
                continue
            victim = self._count_kill(next(self._victims))
            if victim == "worker":
                kill([self._random.choice(workers)])
                continue
            kill([process for process in family(driver) if victim == "cluster" or process.pid == driver.pid])
            # A killed driver must take its trials with it.
            wait_for(lambda: not trial_workers(driver), _PATIENCE_SECONDS)
            return True
        return False

    def _await_training(self, driver: Popen[bytes], store: Path) -> None:
        since, files = time.time(), Files(str(store))

        def is_training() -> bool:
            return any(sweep.running and sweep.at > since for sweep in running_sweeps(files))

        wait_for(lambda: driver.poll() is not None or is_training(), _PATIENCE_SECONDS)

    @contextmanager
    def _reading(self, store: Path) -> Iterator[None]:
        is_over = threading.Event()

        def read() -> None:
            rest = 1.0
            while not is_over.wait(rest):
                if all((store / name / "columns.parquet").exists() for name in SCHEMAS):
                    began = time.monotonic()
                    assert_whole(store)
                    self.reads += 1
                    rest = _READER_REST * (time.monotonic() - began)

        with ThreadPoolExecutor(1) as pool:
            reader = pool.submit(read)
            try:
                yield
            finally:
                is_over.set()
            reader.result()

    def _drill_merges(self, until: int) -> None:
        """Merge the stores of all the cases so far."""
        sources = list(self._undisturbed.values()) or [self._undisturbed_store("grid")]
        before = [_files_in(source) for source in sources]
        expected = self._folder / "merge"
        writing_seconds = self._merge(sources, expected, kill_after=math.inf)
        while self.kills.total() < until:
            out = Path(tempfile.mkdtemp(prefix="merge-", dir=self._folder))
            last_kill = min(until, self.kills.total() + _KILLS_PER_MERGE)
            while not (out / MARKER).exists():
                may_kill = self.kills.total() < last_kill
                self._merge(sources, out, self._random.uniform(0, writing_seconds) if may_kill else math.inf)
                assert _opens(out) == (out / MARKER).exists(), "Half a merge passes for a store."
            assert_same_stores(out, expected)
        assert [_files_in(source) for source in sources] == before

    def _merge(self, sources: list[Path], out: Path, kill_after: float) -> float:
        """Run a merge, and kill it once it has written for so many seconds. Returns for how long it wrote."""
        note, log, launched_at = out / UNFINISHED_MERGE, out.with_suffix(".log"), time.time()

        def has_begun() -> bool:
            try:
                return note.stat().st_mtime > launched_at
            except FileNotFoundError:
                return False

        with started([*_EARL_RAY, "merge", *sources, "--out", out], log) as merging:
            while merging.poll() is None and not has_begun():
                time.sleep(_MERGE_POLL_SECONDS)
            began = time.monotonic()
            while merging.poll() is None and note.exists():
                if time.monotonic() - began > kill_after:
                    self._count_kill("merge")
                    return kill_after
                time.sleep(_MERGE_POLL_SECONDS)
            seconds = time.monotonic() - began
            assert merging.wait(_PATIENCE_SECONDS) == 0, log.read_text()
            return seconds

    def _count_kill(self, victim: str) -> str:
        self.kills[victim] += 1
        print(f"{time.strftime('%H:%M:%S')} kill {self.kills.total()}: {victim}", flush=True)
        return victim


def assert_whole(store: Path) -> None:
    """Check that pandas reads every table, and that each finished trial has its details."""
    tables = {name: pd.read_parquet(store / name) for name in SCHEMAS}
    trials = tables.pop("trials")
    assert trials.trial_id.is_unique
    for name in ("accuracy", "tasks", "epochs", "searches"):
        assert set(trials.trial_id[trials.status == "finished"]) <= set(tables[name].trial_id), name


def assert_same_stores(store: Path, expected: Path) -> None:
    """Check that two stores agree in all but their timings, and that no checkpoint is left."""
    assert_whole(store)
    for name in SCHEMAS:
        ours, theirs = (
            pd.read_parquet(each / name).drop(columns=list(TIMINGS), errors="ignore") for each in (store, expected)
        )
        assert len(theirs) or name != "trials"
        pd.testing.assert_frame_equal(ours, theirs, check_exact=True, obj=name)
    our_models, their_models = _files_in(store / MODELS), _files_in(expected / MODELS)
    differing = [name for name in {*our_models, *their_models} if our_models.get(name) != their_models.get(name)]
    assert not differing, differing
    assert not list(store.glob(f"{CHECKPOINTS}/*.pt"))


def _opens(store: Path) -> bool:
    try:
        earl_ray.load(store)
    except earl_ray.InputError:
        return False
    return True


def _files_in(folder: Path) -> dict[Path, bytes]:
    """Without hidden ones, which are what a killed writer had not finished."""
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def main() -> int:
    """Run the drill from the command line. The stores and logs are kept if a case fails."""
    parser = argparse.ArgumentParser(prog="python -m analysis.fault_drill", description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--cases", nargs="+", choices=WEIGHTS, default=list(WEIGHTS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="fault-drill-"))
    drill, failed = Drill(folder, options.seed), []
    for position, case in enumerate(options.cases):
        share = WEIGHTS[case] / sum(WEIGHTS[later] for later in options.cases[position:])
        try:
            drill.run(case, round(share * (options.kills - drill.kills.total())))
            print(f"{case}: the stores equal the undisturbed one.", flush=True)
        except Exception:
            failed.append(case)
            print(f"{case}: FAILED. See {folder}.\n{traceback.format_exc()}", flush=True)
    kills = ", ".join(f"{count} {victim}" for victim, count in drill.kills.items())
    verdict = f"FAILED in {', '.join(failed)}" if failed else "Passed"
    seen = f"{drill.checkpoints_found} checkpoints, {drill.reads} reads"
    print(f"{verdict}: {drill.kills.total()} kills ({kills}), {seen}.")
    if not failed:
        shutil.rmtree(folder)
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
