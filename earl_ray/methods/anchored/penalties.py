"""The penalty that EWC and SI share, and their measures of importance."""

import torch

from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.label_gradients import LabelGradients
from earl_ray.learn.state import Stateful
from earl_ray.learn.terms import Gradients, LossTerm, TrainingStep
from earl_ray.methods.anchored import EwcSettings, SiSettings
from earl_ray.protocol.stream import Task

# SI clips each element of the gradient to this size, as in the code of Buzzega et al. (2020).
_LARGEST_SI_GRADIENT = 1.0


class QuadraticPenalty(LossTerm):
    """`strength * sum(importance * (weights - anchors) ** 2)`. Its gradient is added in closed form."""

    adjusts_gradients = True

    def __init__(self, bench: Bench, strength: float) -> None:
        self.weights = [each.detach() for each in bench.model.parameters() if each.requires_grad]
        self.anchors = [torch.zeros_like(each) for each in self.weights]
        self.importance = [torch.zeros_like(each) for each in self.weights]
        self._strength = strength

    def begin_task(self, task: Task, random: Random) -> None:
        torch._foreach_copy_(self.anchors, self.weights)

    def changes(self) -> Gradients:
        """How far each weight has moved since the task began."""
        return torch._foreach_sub(self.weights, self.anchors)

    def with_penalty(self, gradients: Gradients, changes: Gradients) -> Gradients:
        """The gradients plus those of the penalty."""
        return torch._foreach_addcmul(tuple(gradients), self.importance, tuple(changes), 2 * self._strength)

    def tensors(self) -> dict[str, Stateful]:
        return {"anchors": self.anchors, "importance": self.importance}


class OnlineEwc(QuadraticPenalty):
    """The importance is a decaying sum of each task's Fisher information."""

    def __init__(self, bench: Bench) -> None:
        own = bench.settings.of(EwcSettings)
        super().__init__(bench, own.ewc_lambda)
        self._decay = own.ewc_gamma
        self._label_gradients = LabelGradients(bench)

    def adjust_gradients(self, step: TrainingStep, gradients: Gradients) -> Gradients:
        return self.with_penalty(gradients, self.changes()) if len(step.old_classes) else gradients

    def end_task(self, task: Task, random: Random) -> None:
        torch._foreach_mul_(self.importance, self._decay)
        torch._foreach_add_(self.importance, self._label_gradients.fisher(task.sample_ids))


class SynapticIntelligence(QuadraticPenalty):
    """The importance is a weight's part in the fall of each task's loss, over the square of how far it moved."""

    def __init__(self, bench: Bench) -> None:
        own = bench.settings.of(SiSettings)
        super().__init__(bench, own.si_c)
        self._damping = own.si_xi
        # Summed over the task's steps: the gradient of the loss without the penalty, times the step back.
        self.contributions = [torch.zeros_like(each) for each in self.weights]

    def adjust_gradients(self, step: TrainingStep, gradients: Gradients) -> Gradients:
        self._loss_gradients, self._changes_before = tuple(gradients), tuple(self.changes())
        penalised = self.with_penalty(gradients, self._changes_before)
        return [each.clamp_(-_LARGEST_SI_GRADIENT, _LARGEST_SI_GRADIENT) for each in penalised]

    def after_update(self) -> None:
        steps_back = self._changes_before
        torch._foreach_sub_(steps_back, tuple(self.changes()))
        torch._foreach_addcmul_(self.contributions, self._loss_gradients, steps_back)

    def end_task(self, task: Task, random: Random) -> None:
        for importance, contribution, change in zip(self.importance, self.contributions, self.changes(), strict=True):
            importance.addcdiv_(contribution, change.square() + self._damping)
            contribution.zero_()

    def tensors(self) -> dict[str, Stateful]:
        return {**super().tensors(), "contributions": self.contributions}

    def carried(self) -> dict[str, Stateful]:
        return super().tensors()
