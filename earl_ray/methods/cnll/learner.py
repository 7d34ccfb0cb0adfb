"""CNLL's learner."""

import numpy as np
import torch.nn.functional as F

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.buffer import Buffer
from earl_ray.methods.cnll import BUFFERS, CnllSettings
from earl_ray.parts import semisupervised as semi
from earl_ray.parts.eviction.by_class import refill_balanced
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source

# The authors keep 25 clean and 50 noisy samples for replay from each delay buffer of 500.
_CLEAN_SHARE_REPLAYED = 25 / 500
_NOISY_SHARE_REPLAYED = 50 / 500
# Stands in for a sum of probabilities that has underflowed to 0.
_TINY = 1e-300


class Cnll(Learner):
    """The bench's buffer is the clean replay buffer. `delay` samples at a time are warmed up on and then split."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._own = self.settings.of(CnllSettings)
        self.delay = (self.settings.buffer_size or 0) // BUFFERS
        self._clean = bench.new_buffer(self.delay)
        self._noisy = bench.new_buffer(self.delay)
        self._noisy_replay = bench.new_buffer(self.delay)
        self.other_buffers = [self._clean, self._noisy, self._noisy_replay]

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, draws = self.bench, random(Source.METHOD)
        delay_buffers = bench.batches(task.sample_ids, self.delay, random(Source.STREAM_ORDER))
        if not delay_buffers:
            return Epoch(task.index, index)
        clean_replayed = max(1, round(_CLEAN_SHARE_REPLAYED * self.delay))
        noisy_replayed = max(1, round(_NOISY_SHARE_REPLAYED * self.delay))
        all_losses, entered = [], 0
        for delayed in delay_buffers:
            self._warm_up(delayed, draws)
            losses, probabilities = bench.judge(bench.model, delayed)
            all_losses.append(losses)
            clean, noisy = self._split(task, delayed, probabilities)
            if self._clean.size + len(clean) > self._clean.capacity:
                self._finetune(draws)
            _hold(self._clean, clean, task.index, draws)
            _hold(self._noisy, noisy, task.index, draws)
            entered += refill_balanced(bench, clean[:clean_replayed], task.index, draws)
            _hold(self._noisy_replay, noisy[:noisy_replayed], task.index, draws)
            bench.streamed(len(delayed))
        return Epoch(task.index, index, np.concatenate(delay_buffers), np.concatenate(all_losses), entered)

    def end_task(self, task: Task, random: Random) -> None:
        self._finetune(random)

    def _warm_up(self, delayed: np.ndarray, random: Random) -> None:
        bench = self.bench
        optimizer = bench.optimizer(bench.model.parameters())
        for _ in range(self._own.warmup_epochs):
            for ids in bench.batches(delayed, self.settings.batch_size, random):
                logits = bench.logits(bench.model, bench.view(ids, random))
                bench.minimise(F.cross_entropy(logits, bench.targets(ids)), optimizer)

    def _split(self, task: Task, delayed: np.ndarray, probabilities: np.ndarray) -> list[np.ndarray]:
        """At the mean divergence, among the task's own classes. Each part starts with its lowest divergence."""
        classes = np.sort(task.classes)
        among_own = probabilities[:, self.bench.classes.searchsorted(classes)]
        among_own /= np.maximum(among_own.sum(1, keepdims=True), _TINY)
        divergences = divergence_from_label(among_own, classes.searchsorted(self.bench.labels[delayed]))
        return np.split(delayed[divergences.argsort(kind="stable")], [(divergences <= divergences.mean()).sum()])

    def _finetune(self, random: Random) -> None:
        bench, own = self.bench, self._own
        labelled = np.union1d(self._clean.ids, self.buffer.ids)
        unlabelled = np.setdiff1d(np.union1d(self._noisy.ids, self._noisy_replay.ids), labelled)
        optimizer = bench.optimizer(bench.model.parameters(), lr=own.finetune_lr)
        for epoch in range(own.finetune_epochs):
            weight = own.unlabelled_weight * semi.ramp(epoch - own.warmup_epochs)
            for ids in bench.batches(labelled, self.settings.batch_size, random):
                division = semi.Division(ids, np.ones(len(ids)), semi.draw_some(unlabelled, len(ids), random))
                bench.minimise(semi.dividemix_loss(bench, [bench.model], division, weight, random), optimizer)
        self._clean.clear()
        self._noisy.clear()


def divergence_from_label(probabilities: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The Jensen-Shannon divergence between each row of probabilities and its one-hot label."""
    from scipy.special import rel_entr

    one_hot = np.eye(probabilities.shape[1])[targets]
    middle = (probabilities + one_hot) / 2
    return (rel_entr(probabilities, middle) + rel_entr(one_hot, middle)).sum(1) / 2


def _hold(buffer: Buffer, ids: np.ndarray, task: int, random: Random) -> None:
    """Add the samples, by reservoir sampling once the buffer is full."""
    for sample_id in ids.tolist():
        buffer.candidates_seen += 1
        slot = int(random.integers(buffer.candidates_seen)) if buffer.is_full else buffer.size
        if slot < buffer.capacity and sample_id not in buffer:
            buffer.put(slot, sample_id, task, np.nan)
