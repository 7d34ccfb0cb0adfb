"""The ridge method on all of CIFAR-100 in 10 tasks: with nothing pretrained, and on a frozen ResNet-18."""

import time
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from analysis.benchmarks.audit import FIRST_SEED, FROZEN_RESNET
from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.testing.trials import CPU, finish

COLUMNS = ["features", "labels", "FAA", "by seed", "memory_mb", "CPU seconds"]
FEATURES: dict[str, dict[str, Any]] = {"patches": {"backbone": "patches"}, "frozen ResNet-18": FROZEN_RESNET}


def measure(cifar100: str | None, human: str | None, seeds: int = 3) -> str:
    """The seconds are those of a whole trial. The ResNet's features are cached, so only its first trial has them."""
    noises: dict[str, dict[str, Any]] = {
        "40% symmetric": {"noise": "symmetric", "noise_rate": 0.4},
        "human": {"noise": "human", "noise_file": human},
        "clean": {},
    }
    lines = []
    for features, backbone in FEATURES.items():
        for labels, noise in noises.items():
            by_seed = [trial(cifar100, FIRST_SEED + offset, **backbone, **noise) for offset in range(seeds)]
            faa, memory, seconds = np.mean(by_seed, axis=0)
            each = " ".join(f"{result[0]:.2f}" for result in by_seed)
            lines.append([features, labels, f"{faa:.2f}", each, f"{memory:.1f}", f"{seconds:.0f}"])
    return table(COLUMNS, lines)


def trial(cifar100: str | None, seed: int, **settings: Any) -> tuple[float, float, float]:
    """The final average accuracy, `memory_mb` and the CPU seconds of one trial."""
    began = time.process_time()
    with threadpool_limits(1):
        row = finish(start(CPU, dataset="cifar100", data=cifar100, method="ridge", seed=seed, **settings)).row
    return row["faa"], row["memory_mb"], time.process_time() - began
