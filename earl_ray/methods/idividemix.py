"""DivideMix (Li et al., 2020) on the task and a reservoir, as the EARL papers adapt it."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.mixtures import share_of_lower
from earl_ray.methods import semisupervised as semi
from earl_ray.methods.rehearsal import rehearse
from earl_ray.randomness import Source, generator


class IDivideMix(Learner):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._models = [bench.model, bench.new_model(generator(self.settings.seed, Source.METHOD))]
        self._descents = [bench.descent(model.parameters()) for model in self._models]

    def tensors(self) -> list[torch.Tensor]:
        states = (tensor for descent in self._descents for tensor in descent.optimizer.state)
        return [*self._models[1].state_dict().values(), *states]

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, settings, draws = self.bench, self.settings, random(Source.METHOD)

        def warm_up(ids: np.ndarray, step_weight: float) -> torch.Tensor:
            inputs, targets = bench.view(ids, draws), bench.targets(ids)
            losses = [F.cross_entropy(bench.logits(model, inputs), targets, reduction="none") for model in self._models]
            for descent, each in zip(self._descents, losses, strict=True):
                descent.step(step_weight * each.mean())
            return losses[0]

        def co_train(ids: np.ndarray, step_weight: float) -> None:
            # Each network learns from the other's division of the samples.
            for models, descent, trust in zip(pairs, self._descents, trusts[::-1], strict=True):
                own = trust[known.searchsorted(ids)]
                if (is_clean := own > settings.clean_threshold).any():
                    divided = ids[is_clean], own[is_clean], ids[~is_clean]
                    descent.step(step_weight * semi.dividemix_loss(bench, models, *divided, weight, draws))

        if index < (settings.warmup_epochs or 0):
            return rehearse(bench, task, index, random, warm_up)
        known, pairs = np.union1d(task.sample_ids, self.buffer.ids), (self._models, self._models[::-1])
        losses = [bench.judge(model, known)[0] for model in self._models]
        trusts = [share_of_lower(each) for each in losses]
        weight = (settings.unlabelled_weight or 0) * semi.ramp(
            index + 0.5 - (settings.warmup_epochs or 0), task.epochs / 50
        )
        epoch = rehearse(bench, task, index, random, co_train)
        return replace(epoch, sample_ids=task.sample_ids, losses=losses[0][known.searchsorted(task.sample_ids)])
