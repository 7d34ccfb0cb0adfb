"""`workers: 2` on two cores, beside one worker, and beside the most that two busy cores give.

Two independent trials exchange nothing, so their joint speed is the ceiling. It is below 2 where the cores share
caches, or are two threads of one core.
"""

import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist

from analysis.trials import random_images, start, step_of
from earl_ray.console.text import table
from earl_ray.learn.batches import Batch
from earl_ray.learn.process_group import ProcessGroup
from earl_ray.testing.trials import CPU

IS_SPEED_TARGET = True
# By backbone: how many pairs of steps make up a slice.
_PAIRS = {"resnet18": 1, "convnet": 5}
_ROUNDS = 7
_WAYS = ("one worker", "two independent trials", "two workers")

# By backbone and way: the wall seconds and the CPU seconds of each pair of steps.
Timings = dict[tuple[str, str], list[tuple[float, float]]]


def measure() -> str:
    """A pair is a forgetting step and a replay step of EARL, in the precision that `auto` chooses."""
    with tempfile.TemporaryDirectory() as folder, multiprocessing.get_context("spawn").Pool(2) as pool:
        timings, _ = pool.starmap(_time_worker, [(rank, Path(folder)) for rank in range(2)], chunksize=1)
    lines = []
    for (backbone, way), pairs in timings.items():
        wall, cpu = (statistics.median(each) for each in zip(*pairs, strict=True))
        alone = statistics.median(seconds for seconds, _ in timings[backbone, "one worker"])
        trials = 2 if way == "two independent trials" else 1
        lines.append([backbone, way, round(1000 * wall), round(1000 * cpu), f"{trials * alone / wall:.2f}"])
    return table(["backbone", "way", "ms a pair", "CPU ms of one process", "speed"], lines)


def _time_worker(rank: int, folder: Path) -> Timings:
    torch.set_num_threads(1)
    # The workers listen on the loopback interface only.
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group("gloo", (folder / "rendezvous").as_uri(), rank=rank, world_size=2)
    views, mask = np.ones((64, 3), np.int64), torch.zeros(10)
    pair = Batch(np.arange(32), views[:32], mask), Batch(np.arange(64), views, mask, np.arange(32))
    timings: Timings = {}
    for backbone, pairs in _PAIRS.items():
        alone, shared = (
            step_of(start(hardware, random_images("cifar10", 100, 10), dataset="cifar10", backbone=backbone, lr=1e-3))
            for hardware in (CPU, replace(CPU, process_group=ProcessGroup(rank, 2)))
        )
        for batch in pair:
            alone.train(batch)
            shared.train(batch)
        for way in _WAYS * _ROUNDS:
            step = shared if way == "two workers" else alone
            dist.barrier()
            wall, cpu = time.perf_counter(), time.process_time()
            if rank == 0 or way != "one worker":
                for batch in pair * pairs:
                    step.train(batch)
            dist.barrier()
            seconds = (time.perf_counter() - wall) / pairs, (time.process_time() - cpu) / pairs
            timings.setdefault((backbone, way), []).append(seconds)
    dist.destroy_process_group()
    return timings
