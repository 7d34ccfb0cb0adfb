"""The time from a sweep's command to its first stored trial, which itself takes a tenth of a second."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from earl_ray.console.text import table

IS_SPEED_TARGET = True
_THIS_CHECKOUT = Path(__file__).parents[2]
_POLL_SECONDS = 0.05


def measure(before: str | None = None, seeds: int = 3) -> str:
    """The medians of `seeds` runs with one and with two workers. The checkout `before` takes turns with this one."""
    checkouts = {"now": _THIS_CHECKOUT} | ({"before": Path(before).absolute()} if before else {})
    for checkout in checkouts.values():
        # An installed package has its bytecode.
        compileall.compile_dir(checkout / "earl_ray", quiet=1)
    lines = []
    for workers in (1, 2):
        rounds = [[_first_trial(checkout, workers) for checkout in checkouts.values()] for _ in range(seeds)]
        for name, runs in zip(checkouts, zip(*rounds, strict=True), strict=True):
            lines.append([workers, name, *(f"{statistics.median(each):.1f}" for each in zip(*runs, strict=True))])
    return table(["workers", "checkout", "wall seconds", "CPU seconds of all processes"], lines)


def _first_trial(checkout: Path, workers: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as folder:
        # Two trials, so that a sweep with one worker fills two cores, as most sweeps do.
        search = f"settings: {{epochs: 1, workers: {workers}}}\ngrid: {{seed: [0, 1]}}\n"
        Path(folder, "search.yaml").write_text(search)
        command = [sys.executable, "-m", "earl_ray.sweep", "search.yaml", "--store", "store"]
        environment = {**os.environ, "PYTHONPATH": str(checkout)}
        began = time.perf_counter()
        with subprocess.Popen(command, cwd=folder, env=environment, stdout=subprocess.DEVNULL) as sweep:
            while not any(Path(folder).glob("store/trials/trial-*")):
                if sweep.poll() is not None:
                    raise RuntimeError(f"The sweep of {checkout} stored no trial.")
                time.sleep(_POLL_SECONDS)
            return time.perf_counter() - began, _cpu_seconds(psutil.Process(sweep.pid))


def _cpu_seconds(leader: psutil.Process) -> float:
    """Of a process and all that it has started, whether they still run or not."""
    total = 0.0
    for process in (leader, *leader.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            total += times.user + times.system + times.children_user + times.children_system
    return total
