"""Evictions that weigh the buffer's entries and the candidates against each other, class by class."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np
import torch

from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite


class Selection:
    """Keeps an even share of each class. A subclass says which."""

    # Else it chooses after every batch.
    waits_for_task_end: ClassVar[bool] = False

    def __init__(self, bench: Bench) -> None:
        self.bench = bench

    def pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        """Which `count` of one class's samples to keep, by their places. Those in the buffer come first."""
        raise NotImplementedError

    def update(self, candidates: np.ndarray, task: int, random: Random) -> int:
        """Returns how many of them entered."""
        buffer = self.bench.buffer
        pool = np.concatenate([buffer.ids, np.array([each for each in candidates.tolist() if each not in buffer], int)])
        labels, is_kept = self.bench.labels[pool], np.ones(len(pool), bool)
        if len(pool) > buffer.capacity:
            sizes = np.bincount(labels)
            shares = even_shares(sizes, buffer.capacity, random)
            for label in np.flatnonzero(shares < sizes):
                members = np.flatnonzero(labels == label)
                is_kept[members] = False
                if shares[label]:
                    is_kept[members[self.pick(pool[members], shares[label], random)]] = True
        entering = pool[buffer.size :][is_kept[buffer.size :]]
        freed = np.flatnonzero(~is_kept[: buffer.size]).tolist()
        slots = [*freed, *range(buffer.size, buffer.size + len(entering) - len(freed))]
        for slot, sample_id in zip(slots, entering.tolist(), strict=True):
            buffer.put(slot, sample_id, task, np.nan)
        if buffer.logits is not None and slots:
            logits = self.bench.network.predict(self.bench.inputs, entering)
            buffer.logits[slots] = torch.from_numpy(logits).to(buffer.logits)
        return len(entering)

    def features(self, ids: np.ndarray) -> np.ndarray:
        return finite(self.bench.network.embed(self.bench.inputs, ids))


def even_shares(sizes: np.ndarray, total: int, random: Random) -> np.ndarray:
    """What is left of each class after always dropping from the largest. Ties fall at random."""
    ascending = np.sort(sizes)
    levels = (total - (ascending.cumsum() - ascending)) // np.arange(len(sizes), 0, -1)
    level = levels[np.argmax(levels < ascending)]
    shares = np.minimum(sizes, level)
    shares[random.choice(np.flatnonzero(sizes > level), total - shares.sum(), replace=False)] += 1
    return shares


class Balanced(Selection):
    """At random. A class that recurs shares its slots among its tasks, or the newest would crowd out the rest."""

    def update(self, candidates: np.ndarray, task: int, random: Random) -> int:
        self._task = task
        return super().update(candidates, task, random)

    def pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        buffer, order, tasks = self.bench.buffer, random.permutation(len(ids)), np.full(len(ids), self._task)
        held = buffer.tasks[self.bench.labels[buffer.ids] == self.bench.labels[ids[0]]]
        tasks[: len(held)] = held
        present, sizes = np.unique(tasks, return_counts=True)
        shares = even_shares(sizes, count, random) if len(present) > 1 else [count]
        return np.concatenate([order[tasks[order] == task][:n] for task, n in zip(present, shares, strict=True)])


class Herding(Selection):
    waits_for_task_end = True

    def pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        buffer = self.bench.buffer
        if (
            all(each in buffer for each in ids.tolist())
            and np.isfinite(ranks := buffer.scores[buffer.slots_of(ids)]).all()
        ):
            # An earlier class keeps the head of the list that was made for it.
            return ranks.argsort(kind="stable")[:count]
        order = herd(self.features(ids), count)
        self._ranks.update(zip(ids[order].tolist(), range(count), strict=True))
        return order

    def update(self, candidates: np.ndarray, task: int, random: Random) -> int:
        self._ranks: dict[int, int] = {}
        entered, buffer = super().update(candidates, task, random), self.bench.buffer
        if self._ranks:
            buffer.scores[buffer.slots_of(np.array(list(self._ranks)))] = list(self._ranks.values())
        return entered


def unit_rows(features: np.ndarray) -> np.ndarray:
    return features / np.maximum(np.linalg.norm(features, axis=1, keepdims=True), 1e-12)


def herd(features: np.ndarray, count: int) -> np.ndarray:
    """One by one, the sample that brings the mean of those chosen nearest to the mean of all."""
    unit = unit_rows(features)
    mean, chosen = unit.mean(0), np.zeros(count, np.int64)
    wanted = mean.copy()
    for step in range(count):
        nearness = unit @ wanted
        nearness[chosen[:step]] = -np.inf
        chosen[step] = nearness.argmax()
        wanted += mean - unit[chosen[step]]
    return chosen


class Rainbow(Selection):
    waits_for_task_end = True

    def pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        views = range(self.bench.settings.rainbow_views or 1)
        return spread_by_uncertainty(np.stack([self._votes(ids, random) for _ in views]), count)

    def _votes(self, ids: np.ndarray, random: Random) -> np.ndarray:
        bench, size = self.bench, self.bench.network.chunk
        with bench.network.evaluating(bench.model):
            chunks = (bench.strong_view(ids[start : start + size], random) for start in range(0, len(ids), size))
            return torch.cat([bench.logits(bench.model, chunk).argmax(1) for chunk in chunks]).cpu().numpy()


def spread_by_uncertainty(votes: np.ndarray, count: int) -> np.ndarray:
    """Evenly spaced, from the sample whose views agree most to the one whose views agree least."""
    agreement = (votes[:, None] == votes[None]).sum(0).max(0)
    return (-agreement).argsort(kind="stable")[np.arange(count) * votes.shape[1] // count]


class PuriDivER(Selection):
    # Of the stream batch that brought the candidates.
    batch_loss = 1.0

    def pick(self, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
        bench, features = self.bench, self.features(ids)
        label, weights = bench.labels[ids[0]], bench.model.head.weight.detach().cpu()
        logits = torch.from_numpy(features) @ weights.T + bench.model.head.bias.detach().cpu()
        losses = (logits[:, bench.classes].logsumexp(1) - logits[:, label]).numpy()
        relevant = (weights[label] > weights[bench.classes].mean(0)).numpy()
        diversity = (bench.settings.puridiver_diversity or 0) / max(1.0, self.batch_loss)
        return pure_and_diverse(losses, features[:, relevant], diversity, count)


def pure_and_diverse(losses: np.ndarray, features: np.ndarray, diversity: float, count: int) -> np.ndarray:
    """Drop, one by one, the sample with the highest blend of its loss and its likeness to the others."""

    def standard(values: np.ndarray) -> np.ndarray:
        centred = values - values.sum() / len(values)
        return centred / (np.sqrt(centred @ centred / len(values)) + 1e-12)

    unit = unit_rows(features)
    likeness, left = (unit @ unit.sum(0)).astype(np.float64), np.arange(len(losses))
    while len(left) > count:
        dropped = left[((1 - diversity) * standard(losses[left]) + diversity * standard(likeness[left])).argmax()]
        likeness -= unit @ unit[dropped]
        left = left[left != dropped]
    return left


SELECTIONS: dict[str, Callable[[Bench], Selection]] = {
    "balanced": Balanced,
    "herding": Herding,
    "rainbow": Rainbow,
    "puridiver": PuriDivER,
}
