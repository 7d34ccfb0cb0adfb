"""The probe itself: are graphed steps equal to eager ones, and how many trials should share the GPU?"""

import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple

from earl_ray.datasets.assets import TrialAssets
from earl_ray.errors import describe
from earl_ray.gpu_probe.process import Isolated, ProbeFailed
from earl_ray.gpu_probe.profile import MOST_PER_GPU, GpuProfile
from earl_ray.gpu_probe.short_trial import MemoryUse, ShortTrial
from earl_ray.learn.hardware import GRAPHS_VARIABLE, Hardware
from earl_ray.trial.plan import Trial

# A call takes seconds, unless it is the first to compute a frozen encoder's features.
PATIENCE_SECONDS = 300
# How long each number of trials side by side is timed.
TIMING_SECONDS = 1.5
# Twice as many trials must raise the throughput by this factor, which is well above the noise of so short a timing.
_LEAST_GAIN = 1.15
# A whole trial may need more memory than its first steps, for example to train on its buffer at a task's end.
_MEMORY_MARGIN = 1.25


class Room(NamedTuple):
    """What a node has for each of its GPUs."""

    # How many trials its CPUs can feed.
    trials: int
    host_bytes: float


def probe(trial: Trial, assets: TrialAssets, hardware: Hardware, room: Room | None = None) -> GpuProfile:
    """Try the trial's first steps on this GPU. Whatever goes wrong there ends in a profile that asks for less.

    With `room`, the caller has the GPU to itself, and trials are also timed side by side.
    """
    with closing(_ShortTrials(trial, assets, hardware.device)) as trials:
        try:
            profile = _graphs_verdict(trials, assets, hardware.name)
        except Exception as error:
            profile = GpuProfile(hardware.name, False, _cause(error), is_fault=True)
        if profile.is_fault:
            # A faulty graph can leave CUDA unusable in its process.
            trials.close()
        return _with_packing(profile, trials, room) if room else profile


class _ShortTrials:
    """Copies of one short trial, each in a process of its own."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self._processes: list[Isolated] = []

    def call(self, copies: range, method: str, *arguments: Any) -> list[Any]:
        """Call a method of these copies at the same time. Those that do not exist yet are started."""
        existing = len(self._processes)
        self._processes.extend(Isolated(PATIENCE_SECONDS) for _ in range(existing, copies.stop))

        def call_one(number: int) -> Any:
            if number >= existing:
                self._processes[number].call(ShortTrial, *self._arguments)
            return self._processes[number].call(method, *arguments)

        # Not waited for after an error or Ctrl-C. The other calls end when their processes are closed.
        pool = ThreadPoolExecutor(len(copies))
        try:
            return list(pool.map(call_one, copies))
        finally:
            pool.shutdown(wait=False)

    def throughput(self, count: int) -> float:
        """The epochs that so many copies train in a second, together."""
        began = time.perf_counter()
        return sum(self.call(range(count), "train_for", TIMING_SECONDS)) / (time.perf_counter() - began)

    def close(self) -> None:
        while self._processes:
            self._processes.pop().close()


def _graphs_verdict(trials: _ShortTrials, assets: TrialAssets, gpu: str) -> GpuProfile:
    chosen = os.environ.get(GRAPHS_VARIABLE)
    if chosen == "1":
        return GpuProfile(gpu, True)
    if chosen == "0":
        return GpuProfile(gpu, False, f"{GRAPHS_VARIABLE} is 0")
    # A graph would keep repeating its first steps after such code has frozen a layer or changed a rate in Python.
    if own := [code.setting for code in assets.user_code if code.setting not in ("noise", "scenario")]:
        return GpuProfile(gpu, False, f"your own {own[0]} may change what a step does later, which no probe can see")
    has_graphs, difference = trials.call(range(1), "compare_graphs")[0]
    if not has_graphs:
        return GpuProfile(gpu, False, "the trial has no step that recurs with the same shapes")
    if difference:
        return GpuProfile(gpu, False, f"graphed steps did not equal eager ones, first in {difference}", is_fault=True)
    return GpuProfile(gpu, True)


def _with_packing(profile: GpuProfile, trials: _ShortTrials, room: Room) -> GpuProfile:
    """Double the number of trials for as long as they fit and the throughput grows."""
    profile, count = replace(profile, trials_per_gpu=1), 1
    try:
        memory: MemoryUse = trials.call(range(1), "warm_up", profile.cuda_graphs)[0]
        profile = replace(profile, peak_bytes=memory.gpu_peak)
        fitting = min(memory.gpu_total / memory.gpu_peak, room.host_bytes / memory.host_peak) / _MEMORY_MARGIN
        most = min(fitting, room.trials, MOST_PER_GPU)
        alone = trials.throughput(1) if most >= 2 else 0.0
        while 2 * count <= most:
            trials.call(range(count, 2 * count), "warm_up", profile.cuda_graphs)
            count *= 2
            gain = trials.throughput(count) / alone
            if gain < _LEAST_GAIN * profile.packing_gain:
                break
            profile = replace(profile, trials_per_gpu=count, packing_gain=gain)
    except Exception as error:
        return replace(profile, packing_fault=_cause(error))
    return profile


def _cause(error: Exception) -> str:
    return str(error) if isinstance(error, ProbeFailed) else f"the probe could not run ({describe(error)})"
