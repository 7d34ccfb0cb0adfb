"""SPR's learner."""

import numpy as np
import torch.nn.functional as F
from torch import nn
from torch.optim.lr_scheduler import LambdaLR, StepLR

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.schedules import cosine_decay
from earl_ray.learn.state import Stateful
from earl_ray.methods.spr import SprSettings
from earl_ray.parts.contrastive import simclr_loss, two_views, with_projector
from earl_ray.parts.eviction.samplers import unit_rows
from earl_ray.parts.mixtures import posterior_of_upper_beta
from earl_ray.parts.semisupervised import draw_some
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator

# All these are the authors' values.
_EMBEDDING_WIDTH = 256
_CONTRASTIVE_BATCH = 500
# The contrastive learning rate holds for so many epochs before it decays.
_STEADY_EPOCHS = 10
_FINETUNE_BATCH = 16
# The supervised learning rate is multiplied by this factor after every so many steps.
_FINETUNE_DECAY = 0.1
_FINETUNE_DECAY_STEPS = 300
# The weight of a missing edge. It keeps the graph connected, so that its leading eigenvector is unique.
_NO_EDGE = 1e-5


class Spr(Learner):
    """The bench's buffer is the purified one. `delay` samples at a time train a new expert, which filters them."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._own = self.settings.of(SprSettings)
        self.delay = (self.settings.buffer_size or 0) - self.buffer.capacity
        self._base = self._new_encoder(generator(self.settings.seed, Source.METHOD))

    def tensors(self) -> dict[str, Stateful]:
        return {"base_network": self._base}

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, own, draws = self.bench, self._own, random(Source.METHOD)
        # The epochs on a sample are spread over the task's passes.
        expert_epochs = -(-own.spr_expert_epochs // task.epochs)
        base_epochs = -(-own.spr_base_epochs // task.epochs)
        entered = 0
        for delayed in bench.batches(task.sample_ids, self.delay, random(Source.STREAM_ORDER)):
            expert = self._new_encoder(draws)
            self._contrast(expert, delayed, self.buffer.ids[:0], expert_epochs, draws)
            self._contrast(self._base, delayed, self.buffer.ids, base_epochs, draws)
            embeddings = finite(bench.network.evaluate(expert, bench.inputs, delayed))
            labels = bench.labels[delayed]
            trust = np.zeros(len(delayed))
            for label in np.unique(labels):
                trust[labels == label] = probability_clean(embeddings[labels == label], own.spr_graphs, draws)
            for row in np.flatnonzero(trust > draws.random(len(trust))):
                entered += self._keep(int(delayed[row]), task.index, 1 - trust[row])
        return Epoch(task.index, index, admissions=entered)

    def end_task(self, task: Task, random: Random) -> None:
        """The model starts as the base network under a new head, and is tuned on the buffer."""
        bench, model = self.bench, self.bench.model
        model.features.load_state_dict(self._base[0].state_dict())
        model.head.load_state_dict(bench.new_model(random).head.state_dict())
        optimizer = bench.optimizer(model.parameters(), optimizer="adam", lr=self._own.finetune_lr)
        scheduler = StepLR(optimizer, _FINETUNE_DECAY_STEPS, gamma=_FINETUNE_DECAY)
        for _ in range(self._own.finetune_epochs):
            for ids in bench.batches(self.buffer.ids, _FINETUNE_BATCH, random):
                logits = bench.logits(model, bench.view(ids, random))
                bench.minimise(F.cross_entropy(logits, bench.targets(ids)), optimizer)
                scheduler.step()

    def _new_encoder(self, random: Random) -> nn.Sequential:
        return with_projector(self.bench, self.bench.new_model(random), _EMBEDDING_WIDTH, random)

    def _contrast(self, encoder: nn.Module, delayed: np.ndarray, held: np.ndarray, epochs: int, random: Random) -> None:
        """SimCLR. Half of each batch is replayed from `held` once there is anything to replay."""
        bench = self.bench
        size = _CONTRASTIVE_BATCH // 2 if len(held) else _CONTRASTIVE_BATCH
        optimizer = bench.optimizer(encoder.parameters())
        scheduler = LambdaLR(optimizer, lambda epoch: cosine_decay(max(0, epoch - _STEADY_EPOCHS), epochs))
        for _ in range(epochs):
            for ids in bench.batches(delayed, size, random):
                inputs = two_views(bench, np.union1d(ids, draw_some(held, len(ids), random)), random)
                bench.minimise(simclr_loss(bench.network.forward(encoder, inputs), self._own.temperature), optimizer)
            scheduler.step()

    def _keep(self, sample_id: int, task: int, doubt: float) -> bool:
        """In a full buffer it replaces the most doubted entry of the largest class, unless that would be itself."""
        buffer, labels = self.buffer, self.bench.labels
        if sample_id in buffer:
            return False
        slot = buffer.size
        if buffer.is_full:
            pooled_labels = np.append(labels[buffer.ids], labels[sample_id])
            doubts = np.append(buffer.scores, doubt)
            class_sizes = np.bincount(pooled_labels)[pooled_labels]
            slot = int(np.where(class_sizes == class_sizes.max(), doubts, -1).argmax())
            if slot == buffer.size:
                return False
        buffer.put(slot, sample_id, task, doubt)
        return True


def centrality(adjacency: np.ndarray) -> np.ndarray:
    """Each node's eigenvector centrality."""
    return np.abs(np.linalg.eigh(adjacency)[1][:, -1])


def probability_clean(embeddings: np.ndarray, graphs: int, random: Random) -> np.ndarray:
    """For the samples of one label, the posterior of a high centrality, averaged over random similarity graphs."""
    unit = unit_rows(embeddings)
    similarities = unit @ unit.T
    posteriors = []
    for _ in range(graphs):
        has_edge = np.triu(similarities > random.random(similarities.shape))
        posteriors.append(posterior_of_upper_beta(centrality(np.where(has_edge | has_edge.T, 1, _NO_EDGE))))
    return np.mean(posteriors, axis=0)
