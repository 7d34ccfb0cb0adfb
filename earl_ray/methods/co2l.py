"""Co2L (Cha et al., 2021): features by supervised contrast and distillation, and a head fitted at task ends."""

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.optimizers import cosine_decay
from earl_ray.learn.selection import Balanced
from earl_ray.methods.contrastive import asymmetric_supcon_loss, relation_distillation, two_views, with_projector
from earl_ray.randomness import Source, generator

# The authors scale their contrastive loss by its temperature over this one.
_BASE_TEMPERATURE = 0.07


class Co2l(Learner):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        random = generator(self.settings.seed, Source.METHOD)
        self._encoder = with_projector(bench, bench.model, 128, random)
        self._past = with_projector(bench, bench.new_model(random), 128, random)
        self._descent = bench.descent(self._encoder.parameters())

    def tensors(self) -> list[torch.Tensor]:
        return [
            *self._encoder[1].state_dict().values(),
            *self._past.state_dict().values(),
            *self._descent.optimizer.state,
        ]

    def begin_task(self, task: Task, random: Random) -> None:
        self._past.load_state_dict(self._encoder.state_dict())

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, settings, draws = self.bench, self.settings, random(Source.METHOD)
        self._descent.optimizer.lr = settings.lr * cosine_decay(index, task.epochs)
        total = torch.zeros((), device=bench.device)
        for ids in bench.batches(np.union1d(task.sample_ids, self.buffer.ids), settings.batch_size, draws):
            inputs, is_current = (
                two_views(bench, ids, draws),
                upload(np.isin(bench.labels[ids], task.classes), bench.device),
            )
            embeddings = bench.network.forward(self._encoder, inputs)
            loss = asymmetric_supcon_loss(embeddings, bench.targets(ids), is_current, settings.temperature or 1)
            loss = loss * (settings.temperature or 1) / _BASE_TEMPERATURE
            if self.buffer.size:
                with bench.network.evaluating(self._past):
                    past = bench.network.forward(self._past, inputs)
                temperatures = settings.co2l_temperature or 1, settings.co2l_past_temperature or 1
                loss = loss + (settings.co2l_distillation or 0) * relation_distillation(embeddings, past, *temperatures)
            self._descent.step(loss)
            total += loss.detach()
        finite(total.cpu().numpy())
        return Epoch(task.index, index)

    def end_task(self, task: Task, random: Random) -> None:
        self._fit_head(np.union1d(task.sample_ids, self.buffer.ids), random)
        Balanced(self.bench).update(task.sample_ids, task.index, random)

    def _fit_head(self, ids: np.ndarray, random: Random) -> None:
        """On fixed features, with every class drawn equally often."""
        bench, settings, head = self.bench, self.settings, self.bench.model.head
        if not len(ids):
            return
        features, targets = upload(finite(bench.network.embed(bench.inputs, ids)), bench.device), bench.targets(ids)
        head.load_state_dict(bench.new_model(random).head.state_dict())
        descent = bench.descent(head.parameters(), optimizer="sgd", momentum=0.9, weight_decay=0.0)
        odds, epochs = 1 / np.bincount(bench.labels[ids])[bench.labels[ids]], settings.finetune_epochs or 0
        for epoch in range(epochs):
            descent.optimizer.lr = (settings.finetune_lr or 0) * 0.2 ** sum(
                epoch >= epochs * at for at in (0.6, 0.75, 0.9)
            )
            for rows in bench.batches(
                random.choice(len(ids), len(ids), p=odds / odds.sum()), settings.batch_size, random
            ):
                batch = upload(rows, bench.device)
                descent.step(F.cross_entropy(bench.logits(head, features[batch]), targets[batch]))
