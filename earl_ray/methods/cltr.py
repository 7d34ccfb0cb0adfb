"""An adaptation of CLTR (Li, Guo and Wang, 2026) to replay. Each weight is a clean part plus a noisy part.

The model holds the clean part, which alone is tested. Early in a task the noisy part is pressed towards zero, and
later the clean part is held still, at the pace at which a plain pilot run gains accuracy on held-out samples.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.methods.rehearsal import rehearse
from earl_ray.randomness import Source, generator
from earl_ray.spec.backbones import is_pretrained

_PILOT_SHARE = 0.1


def penalty(
    moved: Sequence[torch.Tensor], noisy: Sequence[torch.Tensor], pace: float, anchor: float, decay: float
) -> torch.Tensor:
    def norm(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        return torch.stack([tensor.norm() for tensor in tensors]).norm()

    return anchor * pace * norm(moved) + decay * (1 - pace) * norm(noisy)


def paces(accuracies: Sequence[float]) -> np.ndarray:
    """Scaled to [0, 1], and all 0 if the pilot never changed."""
    return (np.array(accuracies) - min(accuracies)) / (np.ptp(accuracies) or 1)


class Cltr(Learner):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._clean = _split_weights(bench.model)
        other = _split_weights(bench.new_model(generator(self.settings.seed, Source.METHOD)))
        # A second copy of pretrained weights would double them.
        is_random = not is_pretrained(self.settings.backbone)
        self._noisy = {name: (each.detach() * is_random).requires_grad_() for name, each in other.items()}
        self._descent = bench.descent([*bench.model.parameters(), *self._noisy.values()])
        self._paces = torch.zeros(self.settings.epochs or 100, dtype=torch.float64)

    def tensors(self) -> list[torch.Tensor]:
        return [*(each.detach() for each in self._noisy.values()), *self._descent.optimizer.state, self._paces]

    def begin_task(self, task: Task, random: Random) -> None:
        bench, size = self.bench, self.settings.batch_size
        held_out, rest = np.split(random.permutation(task.sample_ids), [round(_PILOT_SHARE * len(task.sample_ids))])
        pilot, accuracies = bench.new_model(random), []
        pilot.load_state_dict(bench.model.state_dict())
        descent = bench.descent(pilot.parameters())
        for _ in range(task.epochs):
            for stream in bench.batches(rest, size, random):
                ids = np.concatenate([stream, self.buffer.ids[self.buffer.draw(size, random)]])
                descent.step(F.cross_entropy(bench.logits(pilot, bench.view(ids, random)), bench.targets(ids)))
            predicted = bench.classes[bench.judge(pilot, held_out)[1].argmax(1)]
            accuracies.append(float((predicted == bench.labels[held_out]).sum()))
        self._paces[: task.epochs] = torch.from_numpy(paces(accuracies))

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        bench, settings, views = self.bench, self.settings, random(Source.METHOD)
        at_start, pace = [each.detach().clone() for each in self._clean.values()], float(self._paces[index])

        def both_parts(inputs: torch.Tensor) -> torch.Tensor:
            summed = {name: each + self._noisy[name] for name, each in self._clean.items()}
            return torch.func.functional_call(bench.model, summed, inputs)

        def train(ids: np.ndarray, weight: float) -> torch.Tensor:
            losses = F.cross_entropy(
                bench.logits(both_parts, bench.view(ids, views)), bench.targets(ids), reduction="none"
            )
            moved = [now - before for now, before in zip(self._clean.values(), at_start, strict=True)]
            weights = settings.cltr_anchor or 0, settings.cltr_decay or 0
            self._descent.step(weight * losses.mean() + penalty(moved, list(self._noisy.values()), pace, *weights))
            return losses

        return rehearse(bench, task, index, random, train)


def _split_weights(model: nn.Module) -> dict[str, torch.Tensor]:
    """Those of the convolutions and linear layers. The norm layers are shared."""
    layers = ((name, layer) for name, layer in model.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear))
    return {
        name: each for prefix, layer in layers for name, each in layer.named_parameters(prefix) if each.requires_grad
    }
