"""CLTR's learner."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.state import Stateful
from earl_ray.methods.cltr import CltrSettings
from earl_ray.parts.rehearsal import rehearse
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator
from earl_ray.settings.backbones import is_pretrained

# The share of a task that the pilot run is scored on, as in the authors' code.
_HELD_OUT_SHARE = 0.1
# Room for a task's epochs where the dataset gives each task its own number.
_MOST_EPOCHS_BY_TASK = 100


class Cltr(Learner):
    """The model holds the clean part of each weight, which alone is tested.

    Early in a task the noisy part is pressed towards zero, and later the clean part is held still. The change from one
    to the other follows the accuracy that a plain pilot run gains on held-out samples.
    """

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._own = self.settings.of(CltrSettings)
        self._clean = _split_weights(bench.model)
        initial = _split_weights(bench.new_model(generator(self.settings.seed, Source.METHOD)))
        # A second copy of pretrained weights would double them, so there the noisy part starts at 0.
        scale = 0 if is_pretrained(self.settings.backbone) else 1
        self._noisy = {name: (each.detach() * scale).requires_grad_() for name, each in initial.items()}
        self._optimizer = bench.optimizer([*bench.model.parameters(), *self._noisy.values()])
        self._progress = np.zeros(self.settings.epochs or _MOST_EPOCHS_BY_TASK)

    def tensors(self) -> dict[str, Stateful]:
        return {"noisy_weights": self._noisy, "optimizer": self._optimizer, "progress": self._progress}

    def begin_task(self, task: Task, random: Random) -> None:
        """Run the pilot: a copy of the model, under plain experience replay."""
        bench, size = self.bench, self.settings.batch_size
        held_out, rest = np.split(random.permutation(task.sample_ids), [round(_HELD_OUT_SHARE * len(task.sample_ids))])
        pilot = bench.new_model(random)
        pilot.load_state_dict(bench.model.state_dict())
        optimizer = bench.optimizer(pilot.parameters())
        correct_by_epoch = []
        for _ in range(task.epochs):
            for stream in bench.batches(rest, size, random):
                ids = np.concatenate([stream, self.buffer.ids[self.buffer.draw(size, random)]])
                logits = bench.logits(pilot, bench.view(ids, random))
                bench.minimise(F.cross_entropy(logits, bench.targets(ids)), optimizer)
            predicted = bench.classes[bench.judge(pilot, held_out)[1].argmax(1)]
            correct_by_epoch.append(float((predicted == bench.labels[held_out]).sum()))
        self._progress[: task.epochs] = progress(correct_by_epoch)

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, own, views = self.bench, self._own, random(Source.METHOD)
        at_start = [each.detach().clone() for each in self._clean.values()]
        so_far = float(self._progress[index])

        def both_parts(inputs: torch.Tensor) -> torch.Tensor:
            summed = {name: each + self._noisy[name] for name, each in self._clean.items()}
            return torch.func.functional_call(bench.model, summed, inputs)

        def train(ids: np.ndarray, step_weight: float) -> torch.Tensor:
            logits = bench.logits(both_parts, bench.view(ids, views))
            losses = F.cross_entropy(logits, bench.targets(ids), reduction="none")
            moved = [now - before for now, before in zip(self._clean.values(), at_start, strict=True)]
            penalties = penalty(moved, list(self._noisy.values()), so_far, own.cltr_anchor, own.cltr_decay)
            bench.minimise(step_weight * losses.mean() + penalties, self._optimizer)
            return losses

        return rehearse(bench, task, index, random, train)


def penalty(
    moved: Sequence[torch.Tensor], noisy: Sequence[torch.Tensor], so_far: float, anchor: float, decay: float
) -> torch.Tensor:
    """The penalties on the clean weights' movement and the noisy weights' size, weighted by the pilot's progress."""
    return anchor * so_far * _joint_norm(moved) + decay * (1 - so_far) * _joint_norm(noisy)


def progress(accuracies: Sequence[float]) -> np.ndarray:
    """The pilot's accuracies scaled to [0, 1], and all 0 if they never changed."""
    return (np.array(accuracies) - min(accuracies)) / (np.ptp(accuracies) or 1)


def _joint_norm(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.stack([tensor.norm() for tensor in tensors]).norm()


def _split_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    """The weights that have two parts: those of convolutions and linear layers. The norm layers are shared."""
    layers = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear))
    return {
        name: each for prefix, layer in layers for name, each in layer.named_parameters(prefix) if each.requires_grad
    }
