"""BiC's corrected head, its distillation, and the learner that fits the correction on held-out samples."""

import numpy as np
import torch
from scipy.optimize import minimize
from scipy.special import log_softmax
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.loop import ReplayLoop
from earl_ray.learn.state import Stateful
from earl_ray.learn.step import EpochReplay
from earl_ray.learn.terms import TrainingStep
from earl_ray.methods.bic import BicSettings
from earl_ray.parts.distillation import Distillation
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Draws
from earl_ray.settings.trial import Settings

# A scale of 0 or below would erase or reverse the order among the new classes.
_SMALLEST_SCALE = 0.01


class CorrectedHead(nn.Module):
    """A linear head whose logits are then scaled and shifted, class by class."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, trained: nn.Linear) -> None:
        super().__init__()
        self.trained = trained
        self.register_buffer("scale", torch.ones_like(trained.bias))
        self.register_buffer("shift", torch.zeros_like(trained.bias))

    def corrected(self, logits: torch.Tensor) -> torch.Tensor:
        """The trained head's logits after the correction."""
        return torch.addcmul(self.shift, logits, self.scale)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return self.corrected(self.trained(features))


class CorrectedClassifier(Classifier):
    """The model under a `CorrectedHead`."""

    def __init__(self, model: Classifier, settings: Settings) -> None:
        nn.Module.__init__(self)
        self.features = model.features
        self.head = CorrectedHead(model.head)  # type: ignore[assignment]


def _corrected_head(bench: Bench) -> CorrectedHead:
    head: nn.Module = bench.predictor.head
    assert isinstance(head, CorrectedHead)
    return head


class CorrectedDistillation(Distillation):
    """Distils the previous model with its correction. The weight is the old classes' share of all seen so far."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench, temperature=bench.settings.of(BicSettings).bic_temperature)
        self._head = _corrected_head(bench)

    def before_epoch(self, task: Task, random: Draws) -> None:
        super().before_epoch(task, random)
        # An update may bring no new class at all, and its labels must still be learnt.
        absent = np.setdiff1d(self.bench.old_classes, task.classes)
        self.weight = len(absent) / max(1, len(self.bench.classes))
        self.weight_of_rest = 1 - self.weight

    def previous_logits(self, step: TrainingStep) -> torch.Tensor:
        # The head keeps the previous task's correction until this task ends.
        return self._head.corrected(super().previous_logits(step))


class Bic(ReplayLoop):
    """Holds equally many samples of each class out of a later task's training, and fits the correction on them."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        # By sample id.
        self.is_held_out = np.zeros(len(bench.labels), bool)

    def tensors(self) -> dict[str, Stateful]:
        return {**super().tensors(), "is_held_out": self.is_held_out}

    def carried(self) -> dict[str, Stateful]:
        return super().tensors()

    def begin_task(self, task: Task, random: Random) -> None:
        super().begin_task(task, random)
        self.is_held_out[:] = False
        if not self.buffer.size:
            return
        entries_per_class = self.buffer.size / len(np.unique(self.bench.labels[self.buffer.ids]))
        wanted = max(1, round(self.settings.of(BicSettings).bic_held_out * entries_per_class))
        pool = random.permutation(np.union1d(self.buffer.ids, task.sample_ids))
        labels = self.bench.labels[pool]
        for label in np.unique(labels):
            members = pool[labels == label]
            # A class that has few samples keeps at least half of them for training.
            self.is_held_out[members[: min(wanted, len(members) // 2)]] = True

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        assert isinstance(self.step.replay, EpochReplay)
        held_out = self.step.replay.left_out = np.flatnonzero(self.is_held_out)
        return super().run_epoch(task.without(held_out), index, random)

    def end_task(self, task: Task, random: Random) -> None:
        bench, head, held_out = self.bench, _corrected_head(self.bench), np.flatnonzero(self.is_held_out)
        head.scale.fill_(1)
        head.shift.zero_()
        is_new, targets = np.isin(bench.classes, task.classes), bench.classes.searchsorted(bench.labels[held_out])
        # The bias between old and new classes shows only on samples of both.
        if len(np.unique(is_new[targets])) == 2:
            logits = finite(bench.network.predict(bench.inputs, held_out))[:, bench.classes]
            scale, shift = fit_correction(logits, targets, is_new)
            new_classes = upload(task.classes, bench.device)
            head.scale.index_fill_(0, new_classes, scale)
            head.shift.index_fill_(0, new_classes, shift)


def fit_correction(logits: np.ndarray, targets: np.ndarray, is_new: np.ndarray) -> tuple[float, float]:
    """The one scale and one shift for the new classes' columns that give the least cross-entropy."""
    rows, logits = np.arange(len(targets)), logits.astype(np.float64)

    def loss_and_gradient(scale_and_shift: np.ndarray) -> tuple[float, np.ndarray]:
        scale, shift = scale_and_shift
        log_probabilities = log_softmax(np.where(is_new, scale * logits + shift, logits), axis=1)
        errors = np.exp(log_probabilities)
        errors[rows, targets] -= 1
        gradient = np.array([(errors * logits)[:, is_new].sum(), errors[:, is_new].sum()])
        return -log_probabilities[rows, targets].mean(), gradient / len(rows)

    bounds = [(_SMALLEST_SCALE, None), (None, None)]
    scale, shift = minimize(loss_and_gradient, [1.0, 0.0], jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(scale), float(shift)
