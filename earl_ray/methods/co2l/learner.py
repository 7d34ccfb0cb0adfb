"""Co2L's learner."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch.optim.lr_scheduler import MultiStepLR

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.schedules import cosine_decay
from earl_ray.learn.state import Stateful
from earl_ray.methods.co2l import Co2lSettings
from earl_ray.parts.contrastive import asymmetric_supcon_loss, relation_distillation, two_views, with_projector
from earl_ray.parts.eviction.by_class import refill_balanced
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator

# All these are the authors' values.
_EMBEDDING_WIDTH = 128
# They scale their contrastive loss by its temperature over this one.
_BASE_TEMPERATURE = 0.07
# The head's learning rate falls by this factor at these shares of its epochs.
_HEAD_DECAY = 0.2
_HEAD_DECAY_AT = (0.6, 0.75, 0.9)
_HEAD_MOMENTUM = 0.9


class Co2l(Learner):
    """Trains the backbone under a projector, against a copy of both from before the task."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._own = self.settings.of(Co2lSettings)
        random = generator(self.settings.seed, Source.METHOD)
        self._encoder = with_projector(bench, bench.model, _EMBEDDING_WIDTH, random)
        self._past = with_projector(bench, bench.new_model(random), _EMBEDDING_WIDTH, random)
        self._optimizer = bench.optimizer(self._encoder.parameters())

    def tensors(self) -> dict[str, Stateful]:
        return {"projector": self._encoder[1], "past_encoder": self._past, "optimizer": self._optimizer}

    def carried(self) -> dict[str, Stateful]:
        # The past encoder is copied anew when a task begins.
        return {name: each for name, each in self.tensors().items() if name != "past_encoder"}

    def begin_task(self, task: Task, random: Random) -> None:
        self._past.load_state_dict(self._encoder.state_dict())

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, draws = self.bench, random(Source.METHOD)
        # Set from the epoch's number, so that a resumed trial needs no scheduler's state.
        self._optimizer.param_groups[0]["lr"] = self.settings.lr * cosine_decay(index, task.epochs)
        total = torch.zeros((), device=bench.device)
        for ids in bench.batches(np.union1d(task.sample_ids, self.buffer.ids), self.settings.batch_size, draws):
            loss = self._loss(task, ids, draws)
            bench.minimise(loss, self._optimizer)
            total += loss.detach()
        finite(total.cpu().numpy())
        return Epoch(task.index, index)

    def end_task(self, task: Task, random: Random) -> None:
        ids = np.union1d(task.sample_ids, self.buffer.ids)
        if len(ids):
            self._fit_head(ids, random)
        refill_balanced(self.bench, task.sample_ids, task.index, random)

    def _loss(self, task: Task, ids: np.ndarray, random: Random) -> torch.Tensor:
        bench, own = self.bench, self._own
        inputs = two_views(bench, ids, random)
        is_current = upload(np.isin(ids, task.sample_ids), bench.device)
        embeddings = bench.network.forward(self._encoder, inputs)
        contrast = asymmetric_supcon_loss(embeddings, bench.targets(ids), is_current, own.temperature)
        loss = contrast * own.temperature / _BASE_TEMPERATURE
        if not self.buffer.size:
            return loss
        with bench.network.evaluating(self._past):
            past = bench.network.forward(self._past, inputs)
        distillation = relation_distillation(embeddings, past, own.co2l_temperature, own.co2l_past_temperature)
        return loss + own.co2l_distillation * distillation

    def _fit_head(self, ids: np.ndarray, random: Random) -> None:
        """A new head on fixed features, with every class drawn equally often."""
        bench, own, head = self.bench, self._own, self.bench.model.head
        features = upload(finite(bench.network.embed(bench.inputs, ids)), bench.device)
        targets = bench.targets(ids)
        odds = 1 / np.bincount(bench.labels[ids])[bench.labels[ids]]
        head.load_state_dict(bench.new_model(random).head.state_dict())
        optimizer = bench.optimizer(
            head.parameters(), optimizer="sgd", lr=own.finetune_lr, momentum=_HEAD_MOMENTUM, weight_decay=0.0
        )
        milestones = [math.ceil(own.finetune_epochs * share) for share in _HEAD_DECAY_AT]
        scheduler = MultiStepLR(optimizer, milestones, _HEAD_DECAY)
        for _ in range(own.finetune_epochs):
            drawn = random.choice(len(ids), len(ids), p=odds / odds.sum())
            for rows in bench.batches(drawn, self.settings.batch_size, random):
                batch = upload(rows, bench.device)
                bench.minimise(F.cross_entropy(bench.logits(head, features[batch]), targets[batch]), optimizer)
            scheduler.step()
