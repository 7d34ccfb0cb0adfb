"""Second-split forgetting time (Maini et al., 2022; EARL's Appendix B). A measurement, not a way to learn."""

from dataclasses import replace

import numpy as np
import torch

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.loop import Loop
from earl_ray.randomness import Source, generator


class SecondSplit(Loop):
    """Half of the epochs train on one half of the samples. The rest train on the other, while the first is watched."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        # By sample id: the epochs on the second half after which its label is never predicted again, or -1.
        self.forgetting_times = np.full(len(bench.labels), -1)

    def tensors(self) -> list[torch.Tensor]:
        return [*super().tensors(), torch.from_numpy(self.forgetting_times)]

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, on_second = self.bench, index + 1 - task.epochs // 2
        first, second = np.array_split(generator(self.settings.seed, Source.METHOD).permutation(task.sample_ids), 2)
        epoch = super().run_epoch(replace(task, sample_ids=second if on_second > 0 else first), index, random)
        if on_second >= 0:
            is_remembered = bench.classes[bench.judge(bench.model, first)[1].argmax(1)] == bench.labels[first]
            self.forgetting_times[first] = np.where(is_remembered, on_second + 1, self.forgetting_times[first].clip(0))
        return epoch
