"""The first steps of a trial, on a few of its samples. This is what runs in the probe's processes."""

import gc
import itertools
import math
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from earl_ray.datasets.assets import TrialAssets
from earl_ray.learn.hardware import Hardware, keep_freed_memory
from earl_ray.learn.state import copied_tensors, first_difference
from earl_ray.trial.plan import Trial
from earl_ray.trial.training import Training

# Enough batches in an epoch for a step to warm up, be captured and be replayed several times.
_BATCHES = 12
# The second task replays samples of the first. Two epochs cover a forgetting and a replay epoch.
_TASKS = 2
_EPOCHS = 2
# A trial with a wild learning rate stands for others of its kind, so it must not diverge here.
_HIGHEST_LR = 1e-3
# An even number, so that amnesia alternates as it does in the first epochs.
_ENDLESS_EPOCHS = 10**5


class MemoryUse(NamedTuple):
    """In bytes."""

    gpu_peak: int
    gpu_total: int
    host_peak: int


class ShortTrial:
    """Trains as the trial would, and is never evaluated on test data."""

    def __init__(self, trial: Trial, assets: TrialAssets, device: torch.device) -> None:
        settings = trial.settings
        classes_in_a_task = max(1, assets.dataset.facts.classes // settings.tasks)
        per_class = math.ceil(_BATCHES * (settings.batch_size or 1) / classes_in_a_task)
        shortened = replace(
            settings,
            train_per_class=min(per_class, settings.train_per_class or per_class),
            imbalance=None,
            lr=settings.lr and min(settings.lr, _HIGHEST_LR),
        )
        self._trial = replace(trial, settings=shortened, validation=None)
        self._assets, self._device = assets, device
        # The user's modules stay loaded until the process ends.
        self._loaded = ExitStack()
        self._code = self._loaded.enter_context(assets.code(settings.method))
        self._epochs: Iterator[Any] = iter(())
        if device.type == "cuda":
            # This also starts CUDA, without which its memory statistics raise an error.
            torch.cuda.set_device(device)
        torch.set_num_threads(1)
        keep_freed_memory()

    def compare_graphs(self) -> tuple[bool, str | None]:
        """Whether any step was captured, and the name of a tensor that graphed and eager steps leave different."""
        # cuDNN's fastest kernels add in any order, so that not even two eager runs would be equal.
        with torch.backends.cudnn.flags(enabled=True, deterministic=True):
            graphed = self.train(cuda_graphs=True)
            if not graphed.trainer.learner.bench.network.has_graphs:
                return False, None
            state = _state_on_host(graphed)
            del graphed
            return True, first_difference(state, _state_on_host(self.train(cuda_graphs=False)))

    def warm_up(self, cuda_graphs: bool) -> MemoryUse:
        """Train until every graph is captured and memory has peaked, and get ready for `train_for`."""
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self._device)
        training = self.train(cuda_graphs)
        trainer, last_task = training.trainer, training.tasks[:_TASKS][-1]
        bench = trainer.learner.bench
        # Evaluation takes larger batches than training does.
        trainer.evaluate(bench.inputs, np.resize(last_task.sample_ids, bench.network.chunk))
        endless = replace(last_task, epochs=_ENDLESS_EPOCHS)
        self._epochs = itertools.chain.from_iterable(map(trainer.learn, itertools.repeat(endless)))

        free, total = torch.cuda.mem_get_info(self._device)
        # The CUDA context, and whatever other programs hold.
        outside_torch = total - free - torch.cuda.memory_reserved(self._device)
        peak = outside_torch + torch.cuda.max_memory_reserved(self._device)
        # Linux counts it in kilobytes.
        return MemoryUse(peak, total, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024)

    def train_for(self, seconds: float) -> int:
        """Train for at least this long, and return the number of epochs."""
        began, epochs = time.perf_counter(), 0
        while not epochs or time.perf_counter() - began < seconds:
            for _ in range(_EPOCHS):
                next(self._epochs)
            torch.cuda.synchronize(self._device)
            epochs += _EPOCHS
        return epochs

    def train(self, cuda_graphs: bool) -> Training:
        """The first epochs of the first tasks, from the start."""
        training = Training(self._trial, self._assets, Hardware(self._device, cuda_graphs=cuda_graphs), self._code)
        for task in training.tasks[:_TASKS]:
            # Most trials have more epochs, so their slow work at a task's end is left out.
            for _ in itertools.islice(training.trainer.learn(task), _EPOCHS):
                pass
        return training


def _state_on_host(training: Training) -> dict[str, torch.Tensor]:
    return copied_tensors(training.trainer.learner.state_dict()["tensors"])
