"""What the service adds: the cost of scheduling many short trials."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from earl_ray.console.text import table

SWEEP = [sys.executable, "-m", "earl_ray.sweep", "search.yaml", "--store", "store"]


def measure() -> str:
    """The share of a sweep's time that its short trials take."""
    lines = []
    for count in (20, 200):
        with tempfile.TemporaryDirectory() as folder:
            write_search(folder, count, epochs=30)
            seconds, _, megabytes = timed(SWEEP, folder)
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


def write_search(folder: str, trials: int, epochs: int) -> Path:
    """A search file with so many seeds of EARL on the digits."""
    path = Path(folder, "search.yaml")
    path.write_text(f"settings: {{noise_rate: 0.4, epochs: {epochs}}}\ngrid: {{seed: {list(range(trials))}}}\n")
    return path


class Usage(NamedTuple):
    """What a command took. Its CPU seconds suffer less from a busy machine than its wall seconds do."""

    seconds: float
    cpu_seconds: float
    megabytes: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s ({self.cpu_seconds:.1f} CPU), {self.megabytes} MB"


def timed(command: list[str], folder: str, checkout: str | None = None) -> Usage:
    """Run a command to its end. Python imports the project from `checkout`, if one is given."""
    # Through a small process, because a child inherits the peak of the one that starts it.
    wrapper = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "used = resource.getrusage(resource.RUSAGE_CHILDREN);"
        "print(used.ru_utime + used.ru_stime, used.ru_maxrss // 1024)"
    )
    environment = {**os.environ, "EARL_RAY_CACHE": f"{folder}/cache"}
    if checkout:
        environment["PYTHONPATH"] = str(Path(checkout).absolute())
    started = time.perf_counter()
    output = subprocess.check_output([sys.executable, "-c", wrapper, *command], cwd=folder, env=environment)
    cpu_seconds, megabytes = output.split()
    return Usage(time.perf_counter() - started, float(cpu_seconds), int(megabytes))
