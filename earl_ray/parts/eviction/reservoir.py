"""Reservoir sampling, and the rules for which entry makes room when a candidate wins its draw."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from earl_ray.errors import InputError
from earl_ray.learn.batches import Batch, Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.divergence import finite
from earl_ray.learn.policy import Admission, BufferPolicy, Offer
from earl_ray.learn.step import Step
from earl_ray.randomness import Source

# From the buffer, the current task and a generator, to the slot to free.
Evict = Callable[[Buffer, int, Random], int]

# The buffer's scores count as stale after this many steps for each entry, or once this share of it has
# been replaced. Both follow the capacity, so that rescoring stays a fixed share of the work.
STALE_AFTER_STEPS = 1 / 8
STALE_AFTER_ENTRIES = 1 / 16


def evict_uniformly(buffer: Buffer, task: int, random: Random) -> int:
    """Any entry, as in plain reservoir sampling."""
    return int(random.random() * buffer.size)


def evict_bifold(buffer: Buffer, task: int, random: Random) -> int:
    """EARL's rule. Of the current task it favours high losses (likely noisy), and of past tasks low ones (easy)."""
    is_current = buffer.tasks == task
    from_current = random.random() * buffer.size < np.count_nonzero(is_current)
    group = (is_current if from_current else ~is_current).nonzero()[0]
    scores = buffer.scores[group]
    # Min-max scaling would divide all of these by one range, which a proportional draw ignores.
    weights = scores - scores.min() if from_current else scores.max() - scores
    return int(group[_draw_in_proportion(weights, random)])


def evict_high_loss(buffer: Buffer, task: int, random: Random) -> int:
    """LASS: in proportion to the scaled loss, whichever the task."""
    return _draw_in_proportion(buffer.scores - buffer.scores.min(), random)


class Reservoir(BufferPolicy):
    """The n-th candidate enters with probability capacity / n, in place of the entry that `evict` chooses.

    Offers queue up, and then pass one candidate at a time, in order. Nothing reads the buffer during a forgetting
    epoch. There the queue may grow until the scores are stale, so the host fetches scores once for many steps.

    Args:
        rescore: Gives fresh scores for all entries. Only an `evict` that reads scores needs it.
        entry_score: Turns a candidate's stream loss into the score that it enters with.
    """

    def __init__(
        self,
        buffer: Buffer,
        admission: Admission,
        evict: Evict = evict_uniformly,
        rescore: Callable[[Random], np.ndarray] | None = None,
        entry_score: Callable[[float], float] = float,
    ) -> None:
        super().__init__(admission, reads_scores=rescore is not None)
        self._buffer = buffer
        self._evict = evict
        self._rescore = rescore
        self._entry_score = entry_score

    def begin_epoch(self, task: int, batches: list[Batch], random: Generators) -> None:
        super().begin_epoch(task, batches, random)
        self._task = task
        self._steps = len(batches)
        self._entry_draws = random(Source.RESERVOIR)
        self._eviction_draws = random(Source.EVICTION)
        self._rescoring_draws = random(Source.RESCORING)
        self._queue: list[Offer] = []
        self._begin_period(0)

        counts = [count for batch in batches if (count := self.admission.count(batch.ids)) is not None]
        # The draws need no scores. So where the counts need none either, the whole epoch is drawn now.
        self._is_drawn_ahead = len(counts) == len(batches)
        if self._is_drawn_ahead:
            self._starts = np.cumsum([0, *counts]).tolist()
            self._wins = self._draw(self._starts[-1])
            self._winners = np.diff(np.append(0, self._wins.cumsum())[self._starts]).tolist()

    def wants(self, step: int) -> bool:
        return not self._is_drawn_ahead or self._entrants_at_most(step) > 0

    def offer(self, offer: Offer) -> None:
        self._queue.append(offer)
        if self._is_drawn_ahead:
            self._period_entries += self._entrants_at_most(offer.step)
        else:
            before = self.admissions
            self._pass_queue()
            self._period_entries += self.admissions - before

    def end_step(self, step: int, *, buffer_is_replayed: bool) -> None:
        capacity = self._buffer.capacity
        period_is_over = (
            step + 1 - self._period_start >= STALE_AFTER_STEPS * capacity
            or self._period_entries >= STALE_AFTER_ENTRIES * capacity
            or step + 1 == self._steps
        )
        if period_is_over:
            self._begin_period(step + 1)
        if self._queue and (period_is_over or buffer_is_replayed):
            self._pass_queue()

    def _begin_period(self, step: int) -> None:
        """Within a period, the buffer is rescored once at most."""
        self._scores_are_stale = True
        self._period_start = step
        self._period_entries = 0

    def _draw(self, count: int) -> np.ndarray:
        """Whether each of the next candidates wins."""
        numbers = self._buffer.candidates_seen + 1 + np.arange(count)
        self._buffer.candidates_seen += count
        return self._entry_draws.random(count) * numbers < self._buffer.capacity

    def _entrants_at_most(self, step: int) -> int:
        return self._winners[step] if self._buffer.is_full else self._starts[step + 1] - self._starts[step]

    def _pass_queue(self) -> None:
        offers, self._queue = self._queue, []
        ends = np.cumsum([len(offer.ids) for offer in offers]).tolist()
        on_device = [offer.scores for offer in offers if offer.scores is not None]
        scores = finite(torch.cat(on_device).cpu().numpy()) if on_device else np.full(ends[-1], np.nan)
        for offer, end in zip(offers, ends, strict=True):
            self._pass(offer, scores[end - len(offer.ids) : end])

    def _pass(self, offer: Offer, scores: np.ndarray) -> None:
        buffer = self._buffer
        rows = self.admission.select(offer.ids, scores).tolist()
        if self._is_drawn_ahead:
            wins = self._wins[self._starts[offer.step] : self._starts[offer.step + 1]]
        else:
            wins = self._draw(len(rows))
        for row, has_won in zip(rows, wins.tolist(), strict=True):
            if buffer.is_full and not has_won:
                continue
            sample_id = int(offer.ids[row])
            if sample_id in buffer:
                continue
            slot = self._free_slot() if buffer.is_full else buffer.size
            buffer.put(slot, sample_id, self._task, self._entry_score(scores[row]))
            if buffer.logits is not None and offer.logits is not None:
                buffer.logits[slot] = offer.logits[row]
            self.admissions += 1

    def _free_slot(self) -> int:
        if self._scores_are_stale and self._rescore:
            self._buffer.scores[:] = finite(self._rescore(self._rescoring_draws))
            self._scores_are_stale = False
        return self._evict(self._buffer, self._task, self._eviction_draws)


def uniform(bench: Bench, step: Step, admission: Admission) -> Reservoir:
    """`eviction: reservoir`."""
    assert step.replay
    return Reservoir(bench.buffer, admission, entry_score=step.replay.entry_score)


def bifold(bench: Bench, step: Step, admission: Admission) -> Reservoir:
    """`eviction: bifold`."""
    return _by_scores(evict_bifold, bench, step, admission)


def lass(bench: Bench, step: Step, admission: Admission) -> Reservoir:
    """`eviction: lass`."""
    return _by_scores(evict_high_loss, bench, step, admission)


def by_function(bench: Bench, step: Step, admission: Admission) -> Reservoir:
    """With a user's `evict(buffer, task, random)`."""
    function = bench.recipe.user_parts["evict"].bound(bench.settings.own)

    def evict(buffer: Buffer, task: int, random: Random) -> int:
        slot = function(buffer, task, random)
        if np.size(slot) != 1 or slot not in range(buffer.size):
            raise InputError(f"evict returned {str(slot)[:100]}, and the buffer's slots are 0 to {buffer.size - 1}.")
        return int(slot)

    return _by_scores(evict, bench, step, admission)


def _by_scores(evict: Evict, bench: Bench, step: Step, admission: Admission) -> Reservoir:
    assert step.replay
    return Reservoir(bench.buffer, admission, evict, partial(_buffer_scores, bench, step), step.replay.entry_score)


def _buffer_scores(bench: Bench, step: Step, random: Random) -> np.ndarray:
    network, buffer = bench.network, bench.buffer
    # Under batch norm a score depends on its batch, so the batches are like those of replay.
    size = bench.settings.batch_size if network.has_batch_norm else network.chunk
    batches = bench.batches(np.arange(buffer.size), size, random)
    on_device = torch.cat([step.score_buffer(buffer.ids[slots], slots) for slots in batches])
    scores = np.empty(buffer.size)
    scores[np.concatenate(batches)] = on_device.cpu().numpy()
    return scores


def _draw_in_proportion(weights: np.ndarray, random: Random) -> int:
    """An index, drawn in proportion to its weight, or uniformly if all are 0."""
    ends = weights.cumsum()
    if not ends[-1]:
        return int(random.random() * len(ends))
    return int(ends.searchsorted(random.random() * ends[-1], side="right"))
