"""iDivideMix's learner."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.state import Stateful
from earl_ray.methods.idividemix import IDivideMixSettings
from earl_ray.parts import semisupervised as semi
from earl_ray.parts.mixtures import posterior_of_lower
from earl_ray.parts.rehearsal import rehearse
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator

# The epochs of a task in the EARL papers, to which the ramp's length belongs.
_PAPER_EPOCHS = 50


class IDivideMix(Learner):
    """Two networks warm up on the labels. Then each trains on the other's division into clean and noisy samples."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._own = self.settings.of(IDivideMixSettings)
        self._models = [bench.model, bench.new_model(generator(self.settings.seed, Source.METHOD))]
        self._optimizers = [bench.optimizer(model.parameters()) for model in self._models]

    def tensors(self) -> dict[str, Stateful]:
        return {"peer": self._models[1], "optimizers": self._optimizers}

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        is_warming_up = index < self._own.warmup_epochs
        return (self._warm_up if is_warming_up else self._co_train)(task, index, random)

    def _warm_up(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, draws = self.bench, random(Source.METHOD)

        def train(ids: np.ndarray, step_weight: float) -> torch.Tensor:
            inputs, targets = bench.view(ids, draws), bench.targets(ids)
            losses = [F.cross_entropy(bench.logits(model, inputs), targets, reduction="none") for model in self._models]
            for optimizer, each in zip(self._optimizers, losses, strict=True):
                bench.minimise(step_weight * each.mean(), optimizer)
            return losses[0]

        return rehearse(bench, task, index, random, train)

    def _co_train(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, own, draws = self.bench, self._own, random(Source.METHOD)
        judged = np.union1d(task.sample_ids, self.buffer.ids)
        losses = [bench.judge(model, judged)[0] for model in self._models]
        trusts = [posterior_of_lower(each) for each in losses]
        weight = own.unlabelled_weight * semi.ramp(index - own.warmup_epochs, task.epochs / _PAPER_EPOCHS)

        def train(ids: np.ndarray, step_weight: float) -> None:
            for learning, other in ((0, 1), (1, 0)):
                trust = trusts[other][judged.searchsorted(ids)]
                is_clean = trust > own.clean_threshold
                if is_clean.any():
                    division = semi.Division(ids[is_clean], trust[is_clean], ids[~is_clean])
                    models = self._models[learning], self._models[other]
                    loss = semi.dividemix_loss(bench, models, division, weight, draws)
                    bench.minimise(step_weight * loss, self._optimizers[learning])

        epoch = rehearse(bench, task, index, random, train)
        return replace(epoch, sample_ids=task.sample_ids, losses=losses[0][judged.searchsorted(task.sample_ids)])
