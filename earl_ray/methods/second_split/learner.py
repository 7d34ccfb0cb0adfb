"""The learner that measures second-split forgetting time."""

from dataclasses import replace

import numpy as np

from earl_ray.learn.base import BySample, Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.loop import ReplayLoop
from earl_ray.learn.state import Stateful
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator


class SecondSplit(Learner):
    """Half of the epochs train on one half of the samples. The rest train on the other, while the first is watched."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._loop = ReplayLoop(bench)
        # By sample id: the epochs on the second half after which its label is never predicted again. -1 if unwatched.
        self.forgetting_times = np.full(len(bench.labels), -1)

    def tensors(self) -> dict[str, Stateful]:
        return {"loop": self._loop.tensors(), "forgetting_times": self.forgetting_times}

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench = self.bench
        first, second = np.array_split(generator(self.settings.seed, Source.METHOD).permutation(task.sample_ids), 2)
        epochs_on_second = index + 1 - task.epochs // 2
        half = replace(task, sample_ids=second if epochs_on_second > 0 else first)
        epoch = self._loop.run_epoch(half, index, random)
        if epochs_on_second >= 0:
            predicted = bench.classes[bench.judge(bench.model, first)[1].argmax(1)]
            so_far = self.forgetting_times[first].clip(0)
            self.forgetting_times[first] = np.where(predicted == bench.labels[first], epochs_on_second + 1, so_far)
        return epoch

    def sample_measures(self) -> dict[str, BySample]:
        watched = np.flatnonzero(self.forgetting_times >= 0)
        return {"forgetting_time": BySample(watched, self.forgetting_times[watched])}
