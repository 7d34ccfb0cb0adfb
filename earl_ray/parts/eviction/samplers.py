"""Published ways to choose which samples of a class to keep: herding, Rainbow Memory and PuriDivER."""

import numpy as np
import torch

from earl_ray.learn.batches import chunks
from earl_ray.learn.bench import Random
from earl_ray.learn.divergence import finite
from earl_ray.parts.eviction import PuriDivEREvictionSettings, RainbowSettings
from earl_ray.parts.eviction.by_class import ByClassPolicy, refill_by_class

# Stands in for a length or a deviation of 0 in a division.
_TINY = 1e-12


def unit_rows(features: np.ndarray) -> np.ndarray:
    """Each row scaled to length 1."""
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), _TINY)


class Herding(ByClassPolicy):
    """`eviction: herding` (Rebuffi et al., 2017). An entry's score is its rank in its class's list."""

    waits_for_task_end = True

    def refill(self, candidates: np.ndarray, task: int, random: Random) -> int:
        bench, buffer = self.bench, self.bench.buffer
        ranks: dict[int, int] = {}

        def pick(ids: np.ndarray, count: int, random: Random) -> np.ndarray:
            if all(each in buffer for each in ids.tolist()):
                earlier_ranks = buffer.scores[buffer.slots_of(ids)]
                if np.isfinite(earlier_ranks).all():
                    # An earlier class keeps the head of the list that was made for it.
                    return earlier_ranks.argsort(kind="stable")[:count]
            order = herd(finite(bench.network.embed(bench.inputs, ids)), count)
            ranks.update(zip(ids[order].tolist(), range(count), strict=True))
            return order

        entered = refill_by_class(bench, candidates, task, pick, random)
        if ranks:
            buffer.scores[buffer.slots_of(np.array(list(ranks)))] = list(ranks.values())
        return entered


def herd(features: np.ndarray, count: int) -> np.ndarray:
    """Choose `count` rows greedily, each to bring the mean of those chosen nearest to the mean of all."""
    unit = unit_rows(features)
    mean = unit.mean(0)
    wanted = mean.copy()
    chosen = np.zeros(count, np.int64)
    for step in range(count):
        nearness = unit @ wanted
        nearness[chosen[:step]] = -np.inf
        chosen[step] = nearness.argmax()
        wanted += mean - unit[chosen[step]]
    return chosen


class Rainbow(ByClassPolicy):
    """`eviction: rainbow` (Bang et al., 2021): an even spread from certain to uncertain samples."""

    waits_for_task_end = True

    def refill(self, candidates: np.ndarray, task: int, random: Random) -> int:
        return refill_by_class(self.bench, candidates, task, self._pick, random)

    def _pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        views = self.bench.settings.of(RainbowSettings).rainbow_views
        return spread_by_uncertainty(np.stack([self._votes(ids, random) for _ in range(views)]), count)

    def _votes(self, ids: np.ndarray, random: Random) -> np.ndarray:
        """The class predicted for one distorted view of each sample."""
        bench = self.bench
        with bench.network.evaluating(bench.model):
            views = (bench.strong_view(some, random) for some in chunks(ids, bench.network.chunk))
            return torch.cat([bench.logits(bench.model, view).argmax(1) for view in views]).cpu().numpy()


def spread_by_uncertainty(votes: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced, from the sample whose views agree most to the one whose views agree least.

    `votes` is by view and sample.
    """
    agreement = (votes[:, None] == votes[None]).sum(0).max(0)
    most_certain_first = (-agreement).argsort(kind="stable")
    return most_certain_first[np.arange(count) * len(agreement) // count]


class PureAndDiverse(ByClassPolicy):
    """`eviction: puridiver` (Bang et al., 2022): samples with a high loss, or much like the others, leave."""

    reads_batch_loss = True

    def refill(self, candidates: np.ndarray, task: int, random: Random) -> int:
        return refill_by_class(self.bench, candidates, task, self._pick, random)

    def _pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        bench, head = self.bench, self.bench.model.head
        label = bench.labels[ids[0]]
        features = finite(bench.network.embed(bench.inputs, ids))
        weights = head.weight.detach().cpu()
        logits = torch.from_numpy(features) @ weights.T + head.bias.detach().cpu()
        losses = (logits[:, bench.classes].logsumexp(1) - logits[:, label]).numpy()
        # Samples are compared only in the features that weigh more for their class than for the average one.
        is_relevant = (weights[label] > weights[bench.classes].mean(0)).numpy()
        # While the loss is high, purity counts for more.
        diversity = bench.settings.of(PuriDivEREvictionSettings).puridiver_diversity / max(1.0, self.batch_loss)
        return pure_and_diverse(losses, features[:, is_relevant], diversity, count)


def pure_and_diverse(losses: np.ndarray, features: np.ndarray, diversity: float, count: int) -> np.ndarray:
    """Drop, one by one, the sample with the highest blend of its loss and its similarity to the others."""
    unit = unit_rows(features)
    similarity = (unit @ unit.sum(0)).astype(np.float64)
    left = np.arange(len(losses))
    while len(left) > count:
        blend = (1 - diversity) * _standardised(losses[left]) + diversity * _standardised(similarity[left])
        dropped = left[blend.argmax()]
        similarity -= unit @ unit[dropped]
        left = left[left != dropped]
    return left


def _standardised(values: np.ndarray) -> np.ndarray:
    # Written out, because np.mean and np.std take several times as long on so few values.
    centred = values - values.sum() / len(values)
    return centred / (np.sqrt(centred @ centred / len(values)) + _TINY)
