"""Buffers that give each class or each task an even share, chosen among their entries and the candidates together."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from earl_ray.learn.batches import Batch, Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.policy import Admission, BufferPolicy, Offer
from earl_ray.learn.state import Stateful
from earl_ray.learn.step import Step
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source

# From one class's sample ids and how many to keep, to the positions of those kept. The buffer's entries come first.
Pick = Callable[[np.ndarray, int, Random], np.ndarray]


def refill_by_class(bench: Bench, candidates: np.ndarray, task: int, pick: Pick, random: Random) -> int:
    """Keep an even share of each class, as `pick` chooses. Returns how many candidates entered."""
    buffer = bench.buffer
    new = np.array([each for each in candidates.tolist() if each not in buffer], int)
    pool = np.concatenate([buffer.ids, new])
    is_kept = np.ones(len(pool), bool)
    if len(pool) > buffer.capacity:
        labels = bench.labels[pool]
        sizes = np.bincount(labels)
        quotas = even_quotas(sizes, buffer.capacity, random)
        for label in np.flatnonzero(quotas < sizes):
            members = np.flatnonzero(labels == label)
            is_kept[members] = False
            if quotas[label]:
                is_kept[members[pick(pool[members], quotas[label], random)]] = True

    entering = new[is_kept[buffer.size :]]
    freed = np.flatnonzero(~is_kept[: buffer.size]).tolist()
    slots = [*freed, *range(buffer.size, buffer.size + len(entering) - len(freed))]
    _enter(bench, entering, slots, task)
    return len(entering)


def _enter(bench: Bench, entering: np.ndarray, slots: list[int], task: int) -> None:
    buffer = bench.buffer
    for slot, sample_id in zip(slots, entering.tolist(), strict=True):
        buffer.put(slot, sample_id, task, np.nan)
    if buffer.logits is not None and slots:
        logits = bench.network.predict(bench.inputs, entering)
        buffer.logits[slots] = torch.from_numpy(logits).to(buffer.logits)


def refill_balanced(bench: Bench, candidates: np.ndarray, task: int, random: Random) -> int:
    """Keep an even share of each class, at random. Returns how many candidates entered."""
    return refill_by_class(bench, candidates, task, partial(_pick_at_random, bench, task), random)


def even_quotas(sizes: np.ndarray, total: int, random: Random) -> np.ndarray:
    """What is left of each group after dropping from the largest until `total` remain. Ties fall at random."""
    ascending = np.sort(sizes)
    # For each group: what the larger ones would get if it and the smaller ones were kept whole.
    levels = (total - (ascending.cumsum() - ascending)) // np.arange(len(sizes), 0, -1)
    level = levels[np.argmax(levels < ascending)]
    quotas = np.minimum(sizes, level)
    quotas[random.choice(np.flatnonzero(sizes > level), total - quotas.sum(), replace=False)] += 1
    return quotas


def _pick_at_random(bench: Bench, task: int, ids: np.ndarray, count: int, random: Random) -> np.ndarray:
    """A class that recurs shares its slots among its tasks, or the newest would crowd out the rest."""
    buffer = bench.buffer
    order = random.permutation(len(ids))
    tasks_of_held = buffer.tasks[bench.labels[buffer.ids] == bench.labels[ids[0]]]
    tasks = np.full(len(ids), task)
    tasks[: len(tasks_of_held)] = tasks_of_held
    present, sizes = np.unique(tasks, return_counts=True)
    quotas = even_quotas(sizes, count, random) if len(present) > 1 else [count]
    return np.concatenate([order[tasks[order] == each][:quota] for each, quota in zip(present, quotas, strict=True)])


class ByClassPolicy(BufferPolicy):
    """Has no reservoir: every candidate is weighed, after its own step or at the task's end.

    A subclass writes `refill`.
    """

    waits_for_task_end = False
    reads_batch_loss = False

    def __init__(self, bench: Bench, step: Step, admission: Admission) -> None:
        super().__init__(admission, self.reads_batch_loss)
        self.bench = bench
        # The mean score of the stream batch that brought the latest candidates.
        self.batch_loss = 1.0
        # By sample id: whether it passed admission in the latest epoch that filled.
        self._is_candidate = np.zeros(len(bench.labels) if self.waits_for_task_end else 0, bool)

    def refill(self, candidates: np.ndarray, task: int, random: Random) -> int:
        """Choose among the entries and these candidates. Returns how many of those entered."""
        raise NotImplementedError

    def begin_epoch(self, task: int, batches: list[Batch], random: Generators) -> None:
        super().begin_epoch(task, batches, random)
        self._task = task
        self._random = random(Source.EVICTION)
        self._is_candidate[:] = False

    def offer(self, offer: Offer) -> None:
        scores = np.zeros(len(offer.ids)) if offer.scores is None else finite(offer.scores.cpu().numpy())
        candidates = offer.ids[self.admission.select(offer.ids, scores)]
        if self.waits_for_task_end:
            self._is_candidate[candidates] = True
        else:
            self.batch_loss = float(scores.mean())
            self.admissions += self.refill(candidates, self._task, self._random)

    def end_task(self, task: Task, random: Random) -> None:
        if self.waits_for_task_end:
            self.refill(np.flatnonzero(self._is_candidate), task.index, random)

    def tensors(self) -> dict[str, Stateful]:
        return {**super().tensors(), "is_candidate": self._is_candidate}

    def carried(self) -> dict[str, Stateful]:
        return super().tensors()


class Balanced(ByClassPolicy):
    """`eviction: balanced`: any sample of the largest class leaves."""

    def refill(self, candidates: np.ndarray, task: int, random: Random) -> int:
        return refill_balanced(self.bench, candidates, task, random)


class PerTask(ByClassPolicy):
    """`eviction: per_task`: as in GEM, each task has `buffer_size / tasks` slots, filled at random when it ends."""

    waits_for_task_end = True

    def refill(self, candidates: np.ndarray, task: int, random: Random) -> int:
        buffer = self.bench.buffer
        # A model that is updated gets more tasks than it was set up for. The shares then shrink.
        share = max(1, buffer.capacity // max(self.bench.settings.tasks, task + 1))
        is_kept = np.ones(buffer.size, bool)
        for earlier in np.unique(buffer.tasks):
            is_kept[np.flatnonzero(buffer.tasks == earlier)[share:]] = False
        buffer.keep_only(is_kept)
        entering = random.permutation(np.setdiff1d(candidates, buffer.ids))[: min(share, buffer.capacity - buffer.size)]
        _enter(self.bench, entering, [*range(buffer.size, buffer.size + len(entering))], task)
        return len(entering)
