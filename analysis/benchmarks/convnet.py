"""The `convnet` step in bf16, on images of CIFAR's size with crop and flip, beside that of another release."""

import statistics
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from analysis.benchmarks.turns import Contender, take_turns, use_checkout
from earl_ray.console.text import table

IS_SPEED_TARGET = True
_ROUNDS = 15
_STEPS_IN_A_SLICE = 5


def measure(before: str | None) -> str:
    """The medians of EARL's two kinds of step, which a run takes equally often."""
    contenders: dict[str, Contender] = {"before": partial(_steps, before)} if before else {}
    contenders["now"] = partial(_steps, None)
    milliseconds = {
        name: [1000 * statistics.median(each for each, _ in slices[kind::2]) / _STEPS_IN_A_SLICE for kind in range(2)]
        for name, slices in take_turns(contenders).items()
    }
    first = sum(next(iter(milliseconds.values())))
    lines = [
        [name, f"{forgetting:.1f}", f"{replay:.1f}", f"{first / (forgetting + replay):.2f}"]
        for name, (forgetting, replay) in milliseconds.items()
    ]
    return table(["release", "forgetting step ms", "replay step ms", "speed"], lines)


def _steps(checkout: str | None) -> Iterator[None]:
    if checkout:
        use_checkout(checkout)
    from analysis.trials import random_images, start, step_of
    from earl_ray.learn.batches import Batch
    from earl_ray.learn.hardware import Hardware

    given = {"dataset": "cifar10", "backbone": "convnet", "precision": "bf16", "lr": 1e-3}
    step = step_of(start(Hardware(torch.device("cpu")), random_images("cifar10", 100, 10), **given))
    views, mask = np.random.default_rng(0).integers([9, 9, 2], size=(64, 3)), torch.zeros(10)
    batches = Batch(np.arange(32), views[:32], mask), Batch(np.arange(64), views, mask, np.arange(32))
    for batch in batches:
        step.train(batch)
    yield None
    for batch in batches * _ROUNDS:
        for _ in range(_STEPS_IN_A_SLICE):
            step.train(batch)
        yield None
