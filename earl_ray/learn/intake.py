"""How one epoch's stream gets into the buffer: admission, then the reservoir, then eviction."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from earl_ray.learn.admission import Admission
from earl_ray.learn.batches import Generators
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.divergence import finite
from earl_ray.learn.eviction import Eviction
from earl_ray.randomness import Source

# The buffer's scores count as stale after this many steps for each entry, or once this share of it has
# been replaced. Both follow the capacity, so that rescoring stays a fixed share of the work.
STALE_AFTER_STEPS = 1 / 8
STALE_AFTER_ENTRIES = 1 / 16


class Offer(NamedTuple):
    """A stream batch, with what its step computed still on the device."""

    step: int
    ids: np.ndarray
    scores: torch.Tensor | None = None
    logits: torch.Tensor | None = None


class Intake:
    """Offers queue up, and then pass one candidate at a time, in order.

    Nothing reads the buffer during a forgetting epoch. There the queue may grow until the scores are stale, so
    the host fetches scores once for many steps.
    """

    def __init__(
        self,
        buffer: Buffer,
        admission: Admission,
        eviction: Eviction,
        *,
        task: int,
        batches: list[np.ndarray],
        random: Generators,
        rescore: Callable[[], np.ndarray] | None = None,
        entry_score: Callable[[float], float] = float,
    ) -> None:
        self._buffer, self._admission, self._eviction = buffer, admission, eviction
        self._task, self._rescore, self._entry_score = task, rescore, entry_score
        self._eviction_draws = random(Source.EVICTION)
        self.reads_scores = admission.reads_scores or eviction.reads_scores
        self.admissions = 0

        # The n-th candidate wins with probability capacity / n. That needs no scores, so it is drawn first.
        self._starts = np.cumsum([0, *map(admission.count, batches)]).tolist()
        numbers = buffer.candidates_seen + 1 + np.arange(self._starts[-1])
        self._wins = random(Source.RESERVOIR).random(len(numbers)) * numbers < buffer.capacity
        self._winners = np.diff(np.append(0, self._wins.cumsum())[self._starts]).tolist()
        buffer.candidates_seen += len(numbers)

        self._queue: list[Offer] = []
        self._stale = True
        self._period_start, self._period_entries = 0, 0

    def wants(self, step: int) -> bool:
        """Whether any sample of this batch can enter. If none can, the batch need not be scored."""
        return self._entrants_at_most(step) > 0

    def offer(self, offer: Offer) -> None:
        self._queue.append(offer)
        self._period_entries += self._entrants_at_most(offer.step)

    def end_step(self, step: int, *, buffer_is_replayed: bool) -> None:
        capacity = self._buffer.capacity
        period_over = (
            step + 1 - self._period_start >= STALE_AFTER_STEPS * capacity
            or self._period_entries >= STALE_AFTER_ENTRIES * capacity
            or step + 1 == len(self._winners)
        )
        if period_over:
            self._stale, self._period_start, self._period_entries = True, step + 1, 0
        if self._queue and (period_over or buffer_is_replayed):
            self._settle()

    def _entrants_at_most(self, step: int) -> int:
        return self._winners[step] if self._buffer.is_full else self._starts[step + 1] - self._starts[step]

    def _settle(self) -> None:
        offers, self._queue = self._queue, []
        ends = np.cumsum([len(offer.ids) for offer in offers]).tolist()
        on_device = [offer.scores for offer in offers if offer.scores is not None]
        scores = finite(torch.cat(on_device).cpu().numpy()) if on_device else np.full(ends[-1], np.nan)
        for offer, end in zip(offers, ends, strict=True):
            self._pass(offer, scores[end - len(offer.ids) : end])

    def _pass(self, offer: Offer, scores: np.ndarray) -> None:
        buffer = self._buffer
        rows = self._admission.select(offer.ids, scores).tolist()
        wins = self._wins[self._starts[offer.step] : self._starts[offer.step + 1]].tolist()
        for row, won in zip(rows, wins, strict=True):
            if (buffer.is_full and not won) or (sample_id := int(offer.ids[row])) in buffer:
                continue
            slot = self._evict() if buffer.is_full else buffer.size
            buffer.put(slot, sample_id, self._task, self._entry_score(scores[row]))
            if buffer.logits is not None and offer.logits is not None:
                buffer.logits[slot] = offer.logits[row]
            self.admissions += 1

    def _evict(self) -> int:
        if self._stale and self._eviction.reads_scores and self._rescore:
            self._buffer.scores[:] = finite(self._rescore())
            self._stale = False
        return self._eviction.choose(self._buffer, self._task, self._eviction_draws)
