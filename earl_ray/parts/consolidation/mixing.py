"""The consolidations that mix trusted samples with those whose labels they guess."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.augment import mixup
from earl_ray.learn.bench import Random
from earl_ray.parts import semisupervised as semi
from earl_ray.parts.consolidation import PAPER_EPOCHS, DivideMixSettings, MixMatchSettings
from earl_ray.parts.consolidation.schedule import Consolidation, Trainee
from earl_ray.parts.mixtures import posterior_of_lower


class MixMatch(Consolidation):
    """`consolidation: mixmatch`: Section 3.4 of the earlier EARL paper."""

    def train_epoch(self, trainees: Sequence[Trainee], epoch: int, random: Random) -> None:
        bench, held = self.bench, self.bench.buffer.ids
        own = bench.settings.of(MixMatchSettings)
        trust = posterior_of_lower(bench.judge(bench.model, held)[0])
        for slots in self.batches(np.arange(len(held)), random):
            is_clean = trust[slots] >= own.clean_threshold
            clean, doubted = slots[is_clean], slots[~is_clean]
            inputs, targets = [], []
            if len(clean):
                inputs.append(bench.view(held[clean], random))
                targets.append(bench.one_hot(held[clean]))
            if len(doubted):
                views = [bench.view(held[doubted], random) for _ in range(own.mixmatch_views)]
                guess = semi.sharpen(semi.mean_prediction(bench, [bench.model], views), own.temperature)
                refined = semi.refine(bench.one_hot(held[doubted]), torch.from_numpy(trust[doubted]), guess)
                inputs += views
                targets += [refined] * len(views)
            mixed, mixed_targets = mixup(torch.cat(inputs), torch.cat(targets), own.mix_alpha, random)
            logits = bench.logits(bench.model, mixed)
            self.minimise(mixmatch_loss(logits, mixed_targets, len(clean), own.unlabelled_weight), trainees[0])


def mixmatch_loss(logits: torch.Tensor, targets: torch.Tensor, clean: int, doubted_weight: float) -> torch.Tensor:
    """Cross-entropy on the first `clean` rows, and a squared error on the others.

    The squared error is that of the logits, as in the authors' code, whose small weight is made for that.
    """
    of_clean = F.cross_entropy(logits[:clean], targets[:clean], reduction="sum") / max(1, clean)
    squared_errors = (logits[clean:] - targets[clean:]).square()
    return of_clean + doubted_weight * squared_errors.sum() / max(1, squared_errors.numel())


class DivideMix(Consolidation):
    """`consolidation: dividemix` (Li et al., 2020): each of two networks trains on the other's division."""

    has_peer = True

    def train_epoch(self, trainees: Sequence[Trainee], epoch: int, random: Random) -> None:
        bench, held = self.bench, self.bench.buffer.ids
        own = bench.settings.of(DivideMixSettings)
        if epoch < own.warmup_epochs:
            self.supervised_epoch(trainees, bench.view, 0, random)
            return
        weight = own.unlabelled_weight * semi.ramp(epoch - own.warmup_epochs, own.consolidation_epochs / PAPER_EPOCHS)
        trusts = [posterior_of_lower(bench.judge(each.model, held)[0]) for each in trainees]
        for trainee, peer, trust in zip(trainees, trainees[::-1], trusts[::-1], strict=True):
            is_clean = trust > own.clean_threshold
            for slots in self.batches(np.flatnonzero(is_clean), random):
                unlabelled = semi.draw_some(held[~is_clean], len(slots), random)
                division = semi.Division(held[slots], trust[slots], unlabelled)
                self.minimise(
                    semi.dividemix_loss(bench, [trainee.model, peer.model], division, weight, random), trainee
                )
