"""SPR (Kim et al., 2021): features without labels, a buffer filtered by centrality, and a copy tuned on it."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.mixtures import share_of_upper_beta
from earl_ray.learn.optimizers import cosine_decay
from earl_ray.learn.selection import unit_rows
from earl_ray.methods.contrastive import simclr_loss, two_views, with_projector
from earl_ray.methods.semisupervised import drawn
from earl_ray.randomness import Source, generator

_LARGEST_BATCH = 500


def centrality(adjacency: np.ndarray) -> np.ndarray:
    """The leading eigenvector."""
    return np.abs(np.linalg.eigh(adjacency)[1][:, -1])


def clean_shares(embeddings: np.ndarray, graphs: int, random: Random) -> np.ndarray:
    """For the samples of one label: the mean posterior of being central, over graphs drawn from their likeness."""
    unit = unit_rows(embeddings)
    likeness, shares = unit @ unit.T, []
    for _ in range(graphs):
        upper = np.triu(likeness > random.random(likeness.shape))
        shares.append(share_of_upper_beta(centrality(np.where(upper | upper.T, 1, 1e-5))))
    return np.mean(shares, axis=0)


class Spr(Learner):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        budget, random = self.buffer.capacity, generator(self.settings.seed, Source.METHOD)
        self.delay = min(budget - 1, max(2, round(budget * (self.settings.spr_delay_share or 0))))
        self.buffer = bench.buffer = bench.new_buffer(budget - self.delay)
        self._base = with_projector(bench, bench.new_model(random), 256, random)

    def tensors(self) -> list[torch.Tensor]:
        return list(self._base.state_dict().values())

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, settings, draws, entered = self.bench, self.settings, random(Source.METHOD), 0

        def share_of(epochs: int | None) -> int:
            return -(-(epochs or 0) // task.epochs)

        for delayed in bench.batches(task.sample_ids, self.delay, random(Source.STREAM_ORDER)):
            expert = with_projector(bench, bench.new_model(draws), 256, draws)
            self._contrast(expert, delayed, self.buffer.ids[:0], share_of(settings.spr_expert_epochs), draws)
            self._contrast(self._base, delayed, self.buffer.ids, share_of(settings.spr_base_epochs), draws)
            embeddings = finite(bench.network.evaluate(expert, bench.inputs, delayed))
            shares = np.zeros(len(delayed))
            for label in np.unique(labels := bench.labels[delayed]):
                shares[labels == label] = clean_shares(embeddings[labels == label], settings.spr_graphs or 1, draws)
            for row in np.flatnonzero(shares > draws.random(len(shares))):
                entered += self._keep(int(delayed[row]), task.index, 1 - shares[row])
        return Epoch(task.index, index, admissions=entered)

    def end_task(self, task: Task, random: Random) -> None:
        bench, settings = self.bench, self.settings
        bench.model.features.load_state_dict(self._base[0].state_dict())
        bench.model.head.load_state_dict(bench.new_model(random).head.state_dict())
        descent, steps = bench.descent(bench.model.parameters(), optimizer="adam"), 0
        for _ in range(settings.finetune_epochs or 0):
            for ids in bench.batches(self.buffer.ids, 16, random):
                descent.optimizer.lr, steps = (settings.finetune_lr or 0) * 0.1 ** (steps // 300), steps + 1
                descent.step(F.cross_entropy(bench.logits(bench.model, bench.view(ids, random)), bench.targets(ids)))

    def _contrast(self, encoder: nn.Module, delayed: np.ndarray, held: np.ndarray, epochs: int, random: Random) -> None:
        """Half of each batch is replayed once there is anything to replay."""
        bench, size = self.bench, _LARGEST_BATCH // 2 if len(held) else _LARGEST_BATCH
        descent = bench.descent(encoder.parameters())
        for epoch in range(epochs):
            descent.optimizer.lr = self.settings.lr * cosine_decay(max(0, epoch - 10), epochs)
            for ids in bench.batches(delayed, size, random):
                inputs = two_views(bench, np.union1d(ids, drawn(held, len(ids), random)), random)
                descent.step(simclr_loss(bench.network.forward(encoder, inputs), self.settings.temperature or 1))

    def _keep(self, sample_id: int, task: int, doubt: float) -> bool:
        """In a full buffer it replaces the most doubted entry of the largest class, unless that would be itself."""
        buffer, labels = self.buffer, self.bench.labels
        if sample_id in buffer:
            return False
        slot = buffer.size
        if buffer.is_full:
            pool, doubts = np.append(labels[buffer.ids], labels[sample_id]), np.append(buffer.scores, doubt)
            sizes = np.bincount(pool)[pool]
            if (slot := int(np.where(sizes == sizes.max(), doubts, -1).argmax())) == buffer.size:
                return False
        buffer.put(slot, sample_id, task, doubt)
        return True
