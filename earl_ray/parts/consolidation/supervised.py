"""The consolidations that train on the labels as they are."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F

from earl_ray.learn.bench import Random
from earl_ray.parts.consolidation import PAPER_EPOCHS, CoTeachingSettings, FitSettings
from earl_ray.parts.consolidation.schedule import Consolidation, Trainee

# In a schedule of the paper's length, Co-teaching's drop rate rises over so many epochs.
_RISING_EPOCHS = 10


class Fit(Consolidation):
    """`consolidation: fit`: cross-entropy."""

    def train_epoch(self, trainees: Sequence[Trainee], epoch: int, random: Random) -> None:
        self.supervised_epoch(trainees, self.bench.view, self.bench.settings.of(FitSettings).cutmix, random)


class CoTeaching(Consolidation):
    """`consolidation: coteaching` (Han et al., 2018): each of two networks learns from the other's small losses."""

    has_peer = True

    def train_epoch(self, trainees: Sequence[Trainee], epoch: int, random: Random) -> None:
        bench = self.bench
        own = bench.settings.of(CoTeachingSettings)
        rising_epochs = max(1, round(_RISING_EPOCHS * own.consolidation_epochs / PAPER_EPOCHS))
        drop = own.coteaching_drop * min(1, epoch / rising_epochs)
        for ids in self.batches(bench.buffer.ids, random):
            inputs, targets = bench.view(ids, random), bench.targets(ids)
            losses = [F.cross_entropy(bench.logits(each.model, inputs), targets, reduction="none") for each in trainees]
            for trainee, loss in zip(trainees, teach_each_other(*losses, drop=drop), strict=True):
                self.minimise(loss, trainee)


def teach_each_other(first: torch.Tensor, second: torch.Tensor, *, drop: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Each network's mean loss on the samples that the other finds easiest."""
    kept = max(1, int((1 - drop) * len(first)))
    return first[second.argsort()[:kept]].mean(), second[first.argsort()[:kept]].mean()
