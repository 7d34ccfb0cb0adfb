"""What all consolidations share: the networks, their optimizers, and the schedule of epochs."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.learn.augment import cutmix
from earl_ray.learn.base import TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.schedules import warm_restarts
from earl_ray.parts.consolidation import ScheduleSettings
from earl_ray.protocol.stream import Task

# The largest norm of a gradient, as in GDumb's code.
_CLIP_NORM = 10

View = Callable[[np.ndarray, Random], torch.Tensor]


class Trainee(NamedTuple):
    """A network with its optimizer."""

    model: nn.Module
    optimizer: torch.optim.Optimizer


class Consolidation(TaskPart):
    """Trains on the buffer at each task's end, under warm restarts. A subclass writes `train_epoch`."""

    # Whether a second network trains beside the model. It is dropped afterwards.
    has_peer = False

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self.schedule = bench.settings.of(ScheduleSettings)

    def train_epoch(self, trainees: Sequence[Trainee], epoch: int, random: Random) -> None:
        """One pass over the buffer. The first trainee is the model."""
        raise NotImplementedError

    def end_task(self, task: Task, random: Random) -> None:
        bench, schedule = self.bench, self.schedule
        if not (bench.buffer.size and schedule.consolidation_epochs):
            return
        models = [bench.model, self._new_peer(random)] if self.has_peer else [bench.model]
        options = {"lr": schedule.consolidation_lr, "momentum": schedule.consolidation_momentum}
        trainees = [Trainee(model, bench.optimizer(model.parameters(), **options)) for model in models]
        highest_rates = [[group["lr"] for group in each.optimizer.param_groups] for each in trainees]
        # No scheduler of torch's sets these, because it would warn of an epoch in which no sample is trusted.
        for epoch, share in enumerate(warm_restarts(schedule.consolidation_epochs)):
            for trainee, rates in zip(trainees, highest_rates, strict=True):
                for group, highest in zip(trainee.optimizer.param_groups, rates, strict=True):
                    group["lr"] = share * highest
            self.train_epoch(trainees, epoch, random)

    def batches(self, ids: np.ndarray, random: Random) -> list[np.ndarray]:
        """The ids, shuffled into batches of the consolidation's size."""
        return self.bench.batches(ids, self.schedule.consolidation_batch_size, random)

    def minimise(self, loss: torch.Tensor, trainee: Trainee) -> None:
        """One clipped step."""
        self.bench.minimise(loss, trainee.optimizer, _CLIP_NORM)

    def labelled_batch(
        self, ids: np.ndarray, view: View, cutmix_share: float, random: Random
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Inputs and target probabilities, with CutMix for that share of the batches."""
        inputs, targets = view(ids, random), self.bench.one_hot(ids)
        return cutmix(inputs, targets, random) if random.random() < cutmix_share else (inputs, targets)

    def supervised_epoch(self, trainees: Sequence[Trainee], view: View, cutmix_share: float, random: Random) -> None:
        """One pass of cross-entropy on the labels as they are, for each trainee."""
        for trainee in trainees:
            for ids in self.batches(self.bench.buffer.ids, random):
                inputs, targets = self.labelled_batch(ids, view, cutmix_share, random)
                self.minimise(F.cross_entropy(self.bench.logits(trainee.model, inputs), targets), trainee)

    def _new_peer(self, random: Random) -> nn.Module:
        """It differs from the model by its head or, where the model itself is new, altogether."""
        peer = self.bench.new_model(random)
        if not self.bench.recipe.retrains_from_scratch:
            peer.features.load_state_dict(self.bench.model.features.state_dict())
        return peer
