"""`export`, `update` and `predict` on a small table, as new processes, against importing torch and pandas."""

import compileall
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from earl_ray.console.text import table

IS_SPEED_TARGET = True
_ROOT = Path(__file__).parents[2]
_TABLE = _ROOT / "searches/own_data/machines.csv"
_IMPORT = "import torch, pandas"


def measure(before: str | None, seeds: int = 3) -> str:
    """The medians of `seeds` rounds, in which the commands take turns. Each release uses its own default method."""
    checkouts = {"this": _ROOT, **({"before": Path(before).resolve()} if before else {})}
    timings: dict[str, list[tuple[float, float]]] = defaultdict(list)
    # An installed package has its bytecode.
    compileall.compile_dir(_ROOT / "earl_ray", quiet=1)
    with tempfile.TemporaryDirectory() as folder:
        for name, checkout in checkouts.items():
            settings = ("dataset=custom", f"data={_TABLE}", "save_model=true")
            _run(checkout, folder, "-m", "earl_ray", "run", "--store", name, *(f"--set={each}" for each in settings))
        for turn in range(seeds):
            timings[_IMPORT].append(_run(_ROOT, folder, "-c", _IMPORT))
            for name, checkout in checkouts.items():
                model = f"{name}-{turn}"
                for command in (
                    ("export", name, "--out", model),
                    ("update", model, str(_TABLE), "--out", f"{model}-updated"),
                    ("predict", model, str(_TABLE), "--out", f"{model}.csv"),
                ):
                    timings[f"{command[0]}, {name}"].append(_run(checkout, folder, "-m", "earl_ray", *command))

    medians = {name: [statistics.median(each) for each in zip(*runs, strict=True)] for name, runs in timings.items()}
    lines = [
        [name, *(f"{value:.2f}" for value in (wall, wall / medians[_IMPORT][0], cpu, cpu / medians[_IMPORT][1]))]
        for name, (wall, cpu) in medians.items()
    ]
    return table(["command", "seconds", "of the import", "CPU seconds", "of the import"], lines)


def _run(checkout: Path, folder: str, *arguments: str) -> tuple[float, float]:
    """The seconds and the CPU seconds of one Python process."""

    def cpu_seconds() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    environment = {**os.environ, "PYTHONPATH": str(checkout), "EARL_RAY_CACHE": f"{folder}/cache"}
    started, used = time.perf_counter(), cpu_seconds()
    subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started, cpu_seconds() - used
