"""Putting a method's admission and eviction together, for each epoch that fills the buffer."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from earl_ray.data.stream import Task
from earl_ray.learn.admission import Admission, AdmitAll, AdmitByMixture, AdmitLowLoss
from earl_ray.learn.autoalpha import Alpha
from earl_ray.learn.base import Epoch, TaskPart
from earl_ray.learn.batches import Batch, Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.eviction import EVICTIONS, EvictByFunction
from earl_ray.learn.intake import Intake, Offer
from earl_ray.learn.objectives import Replay
from earl_ray.learn.selection import SELECTIONS, PuriDivER
from earl_ray.learn.step import Step
from earl_ray.randomness import Source


class Pooling:
    """An intake without a reservoir: every candidate is handed on, after its own step."""

    def __init__(self, admission: Admission, reads_scores: bool, hand_on: Callable[[np.ndarray, float], int]) -> None:
        self._admission, self._hand_on = admission, hand_on
        self.reads_scores, self.admissions = admission.reads_scores or reads_scores, 0

    def wants(self, step: int) -> bool:
        return True

    def offer(self, offer: Offer) -> None:
        scores = np.zeros(len(offer.ids)) if offer.scores is None else finite(offer.scores.cpu().numpy())
        self.admissions += self._hand_on(offer.ids[self._admission.select(offer.ids, scores)], float(scores.mean()))

    def end_step(self, step: int, *, buffer_is_replayed: bool) -> None:
        pass


class Filling(TaskPart):
    def __init__(self, bench: Bench, step: Step, replay: Replay) -> None:
        self._bench, self._step, self._replay = bench, step, replay
        select = SELECTIONS.get(bench.settings.eviction or "")
        self._selection = select(bench) if select else None
        self._waits = self._selection is not None and self._selection.waits_for_task_end
        # By sample id: whether it passed admission in the latest epoch that filled.
        self._is_candidate = np.zeros(len(bench.labels) if self._waits else 0, bool)
        self.alpha = Alpha(bench)

    def tensors(self) -> list[torch.Tensor]:
        return [torch.from_numpy(self._is_candidate), self.alpha.state]

    def end_epoch(self, task: Task, epoch: Epoch) -> None:
        self.alpha.observe(task, epoch.index, epoch.losses)

    def intake(self, task: Task, batches: list[Batch], random: Generators) -> Intake | Pooling:
        bench, admission = self._bench, self._admission(batches)
        if self._selection:
            self._is_candidate[:] = False
            hand_on = partial(self._hand_on, task.index, random(Source.EVICTION))
            return Pooling(admission, isinstance(self._selection, PuriDivER), hand_on)
        evict = bench.recipe.evict
        return Intake(
            bench.buffer,
            admission,
            EvictByFunction(evict) if evict else EVICTIONS[bench.settings.eviction or "reservoir"],
            task=task.index,
            batches=[batch.ids for batch in batches],
            random=random,
            rescore=partial(self._buffer_scores, random(Source.RESCORING)),
            entry_score=self._replay.entry_score,
        )

    def end_task(self, task: Task, random: Random) -> None:
        if self._selection and self._waits:
            self._selection.update(np.flatnonzero(self._is_candidate), task.index, random)

    def _admission(self, batches: list[Batch]) -> Admission:
        settings = self._bench.settings
        if settings.admission == "gmm" and batches:
            scores = finite(torch.cat([self._step.score_stream(batch) for batch in batches]).cpu().numpy())
            return AdmitByMixture(
                np.concatenate([batch.ids for batch in batches]), scores, settings.clean_threshold or 0
            )
        return AdmitAll() if (alpha := self.alpha.value) is None else AdmitLowLoss(alpha)

    def _hand_on(self, task: int, random: Random, candidates: np.ndarray, batch_loss: float) -> int:
        assert self._selection
        if self._waits:
            self._is_candidate[candidates] = True
            return 0
        if isinstance(self._selection, PuriDivER):
            self._selection.batch_loss = batch_loss
        return self._selection.update(candidates, task, random)

    def _buffer_scores(self, random: Random) -> np.ndarray:
        network, buffer = self._bench.network, self._bench.buffer
        # Under batch norm a score depends on its batch, so the batches are like those of replay.
        size = self._bench.settings.batch_size if network.has_batch_norm else network.chunk
        slots = random.permutation(buffer.size)
        parts = np.array_split(slots, -(-len(slots) // size))
        scores = np.empty(len(slots))
        scores[slots] = torch.cat([self._step.score_buffer(buffer.ids[part], part) for part in parts]).cpu().numpy()
        return scores
