"""Time and memory with ten times the samples, and with ten and a hundred times the buffer."""

import resource
import statistics
import time
from collections.abc import Iterator
from functools import partial
from typing import Any

from analysis.benchmarks.fashion import PROTOCOL
from analysis.benchmarks.turns import take_turns, total
from analysis.trials import start, step_of
from earl_ray.console.text import table
from earl_ray.testing.trials import CPU

# Training samples of each class, and buffer size.
SIZES = [(600, 500), (6000, 500), (6000, 50), (6000, 5000)]


def measure(fashion: str | None) -> str:
    given = {**PROTOCOL, "data": fashion, "epochs": 4}
    runs = take_turns(
        {
            f"{10 * per_class} {held}": partial(_run, {**given, "train_per_class": per_class, "buffer_size": held})
            for per_class, held in SIZES
        }
    )
    lines = [[*name.split(), f"{total(slices):.2f}", *slices[-1][1]] for name, slices in runs.items()]
    return table(["samples", "buffer", "seconds", "replay step ms", "peak MB", "FAA"], lines)


def _run(given: dict[str, Any]) -> Iterator[Any]:
    training = start(CPU, **given)
    step = step_of(training)
    seconds: list[float] = []
    train, last = step.train, None

    def timed(batch: Any) -> Any:
        # From one replay step to the next, so that drawing from the buffer is included.
        nonlocal last
        now = time.perf_counter()
        if batch.slots is not None and last is not None:
            seconds.append(now - last)
        last = now
        return train(batch)

    step.train = timed  # type: ignore[method-assign]
    yield None
    for share in training.epochs():
        if share < 1:
            yield None
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
    yield f"{1000 * statistics.median(seconds):.2f}", peak, f"{training.result().row['faa']:.1f}"
