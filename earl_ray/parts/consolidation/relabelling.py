"""PuriDivER's training on its buffer (Bang et al., 2022)."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.bench import Random
from earl_ray.parts import semisupervised as semi
from earl_ray.parts.consolidation import RelabellingSettings
from earl_ray.parts.consolidation.schedule import Consolidation, Trainee
from earl_ray.parts.mixtures import posterior_of_lower

# As in the authors' code: a batch takes at least so many samples of each part, and a part needs more to be used.
_FEWEST_OF_A_PART = 2
# From this posterior on, a value belongs to the lower of two Gaussians.
_EVEN_ODDS = 0.5


class Relabelling(Consolidation):
    """`consolidation: puridiver`.

    Samples with small losses keep their labels. Of the others, those that the model is sure of are relabelled. For the
    rest, a weak and a strong view are trained to agree.
    """

    def train_epoch(self, trainees: Sequence[Trainee], epoch: int, random: Random) -> None:
        bench, held = self.bench, self.bench.buffer.ids
        own = bench.settings.of(RelabellingSettings)
        labelled_view = bench.strong_view if bench.settings.augment else bench.view
        if epoch < own.warmup_epochs:
            self.supervised_epoch(trainees, labelled_view, own.cutmix, random)
            return
        losses, probabilities = bench.judge(bench.model, held)
        trust = posterior_of_lower(losses)
        clean, relabelled, unlabelled = split_three_ways(trust, 1 - probabilities.max(1))
        if min(len(clean), len(relabelled), len(unlabelled)) <= _FEWEST_OF_A_PART:
            self.supervised_epoch(trainees, labelled_view, own.cutmix, random)
            return

        for slots in self.batches(clean, random):
            # Each part gives the batch the same share of itself.
            to_relabel, to_match = (
                semi.draw_some(part, max(_FEWEST_OF_A_PART, len(part) * len(slots) // len(clean)), random)
                for part in (relabelled, unlabelled)
            )
            inputs, targets = self.labelled_batch(held[slots], labelled_view, own.cutmix, random)
            views = [
                view(held[part], random) for part in (to_relabel, to_match) for view in (bench.view, bench.strong_view)
            ]
            logits = bench.logits(bench.model, torch.cat([inputs, *views]))
            of_clean, weak_relabelled, strong_relabelled, weak, strong = logits.split([len(slots), *map(len, views)])
            guess = weak_relabelled.detach().softmax(1)
            soft_targets = semi.refine(bench.one_hot(held[to_relabel]), torch.from_numpy(trust[to_relabel]), guess)
            self.minimise(three_way_loss(of_clean, targets, strong_relabelled, soft_targets, weak, strong), trainees[0])


def split_three_ways(trust: np.ndarray, uncertainty: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The positions of those to keep labelled, to relabel, and to leave unlabelled. Each goes to the likelier side."""
    doubted = np.flatnonzero(trust < _EVEN_ODDS)
    is_confident = posterior_of_lower(uncertainty[doubted]) >= _EVEN_ODDS
    return np.flatnonzero(trust >= _EVEN_ODDS), doubted[is_confident], doubted[~is_confident]


def three_way_loss(
    clean: torch.Tensor,
    targets: torch.Tensor,
    relabelled: torch.Tensor,
    soft_targets: torch.Tensor,
    weak: torch.Tensor,
    strong: torch.Tensor,
) -> torch.Tensor:
    """PuriDivER's loss, from the logits of the three parts. Each is weighted by its number of samples."""
    supervised = F.cross_entropy(torch.cat([clean, relabelled]), torch.cat([targets, soft_targets]), reduction="sum")
    return (supervised + len(weak) * F.mse_loss(strong, weak)) / (len(clean) + len(relabelled) + len(weak))
