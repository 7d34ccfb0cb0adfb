"""CNLL (Karim et al., 2022): delayed samples are split into clean and noisy, and train the model once enough wait."""

import numpy as np
import torch.nn.functional as F

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.selection import Balanced
from earl_ray.methods import semisupervised as semi
from earl_ray.randomness import Source

# Of the delay buffer, the shares that go on to the clean and to the noisy replay buffer.
_KEPT_CLEAN, _KEPT_NOISY = 25 / 500, 50 / 500


def divergence_from_label(shares: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Jensen-Shannon, between each row of probabilities and its one-hot label."""
    from scipy.special import rel_entr

    one_hot = np.eye(shares.shape[1])[targets]
    middle = (shares + one_hot) / 2
    return (rel_entr(shares, middle) + rel_entr(one_hot, middle)).sum(1) / 2


class Cnll(Learner):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        # Five equal parts: delayed, clean and noisy, and clean and noisy for replay.
        self.delay = fifth = self.buffer.capacity // 5
        self.other_buffers = self._clean, self._noisy, self._noisy_replay = [bench.new_buffer(fifth) for _ in range(3)]
        self.buffer = bench.buffer = bench.new_buffer(self.buffer.capacity - 4 * fifth)

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, draws, entered, losses = self.bench, random(Source.METHOD), 0, []
        rounds = bench.batches(task.sample_ids, self.delay, random(Source.STREAM_ORDER))
        own = bench.classes.searchsorted(np.sort(task.classes))
        for delayed in rounds:
            self._warm_up(delayed, draws)
            each, shares = bench.judge(bench.model, delayed)
            losses.append(each)
            among_own = shares[:, own] / np.maximum(shares[:, own].sum(1, keepdims=True), 1e-300)
            divergences = divergence_from_label(among_own, np.sort(task.classes).searchsorted(bench.labels[delayed]))
            clean, noisy = np.split(
                delayed[divergences.argsort(kind="stable")], [(divergences <= divergences.mean()).sum()]
            )
            if self._clean.size + len(clean) > self._clean.capacity:
                self._finetune(draws)
            _hold(self._clean, clean, task.index, draws)
            _hold(self._noisy, noisy, task.index, draws)
            entered += Balanced(bench).update(clean[: max(1, round(_KEPT_CLEAN * self.delay))], task.index, draws)
            _hold(self._noisy_replay, noisy[: max(1, round(_KEPT_NOISY * self.delay))], task.index, draws)
        if not rounds:
            return Epoch(task.index, index)
        return Epoch(task.index, index, np.concatenate(rounds), np.concatenate(losses), entered)

    def end_task(self, task: Task, random: Random) -> None:
        self._finetune(random)

    def _warm_up(self, delayed: np.ndarray, random: Random) -> None:
        bench, descent = self.bench, self.bench.descent(self.bench.model.parameters())
        for _ in range(self.settings.warmup_epochs or 0):
            for ids in bench.batches(delayed, self.settings.batch_size, random):
                logits = bench.logits(bench.model, bench.view(ids, random))
                descent.step(F.cross_entropy(logits, bench.targets(ids)))

    def _finetune(self, random: Random) -> None:
        bench, settings = self.bench, self.settings
        labelled = np.union1d(self._clean.ids, self.buffer.ids)
        unlabelled = np.setdiff1d(np.union1d(self._noisy.ids, self._noisy_replay.ids), labelled)
        descent = bench.descent(bench.model.parameters(), lr=settings.finetune_lr)
        for epoch in range(settings.finetune_epochs or 0):
            weight = (settings.unlabelled_weight or 0) * semi.ramp(epoch + 0.5 - (settings.warmup_epochs or 0))
            for ids in bench.batches(labelled, settings.batch_size, random):
                others = semi.drawn(unlabelled, len(ids), random)
                descent.step(semi.dividemix_loss(bench, [bench.model], ids, np.ones(len(ids)), others, weight, random))
        self._clean.clear()
        self._noisy.clear()


def _hold(buffer: Buffer, ids: np.ndarray, task: int, random: Random) -> None:
    """By reservoir sampling, once the buffer is full."""
    for sample_id in ids.tolist():
        buffer.candidates_seen += 1
        slot = int(random.integers(buffer.candidates_seen)) if buffer.is_full else buffer.size
        if slot < buffer.capacity and sample_id not in buffer:
            buffer.put(slot, sample_id, task, np.nan)
