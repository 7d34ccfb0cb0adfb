"""All that a learner has to work with, and the few moves that every training routine outside the main loop makes."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.learn.augment import distort
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import Inputs, upload
from earl_ray.learn.network import Network
from earl_ray.learn.optimizers import build_optimizer
from earl_ray.learn.team import Team
from earl_ray.spec.recipes import Recipe
from earl_ray.spec.settings import Settings

Random = np.random.Generator


class Bench:
    """`labels` are the noisy ones, by sample id. Logits and targets here cover the classes seen so far."""

    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        network: Network,
        inputs: Inputs,
        labels: np.ndarray,
        build_model: Callable[[int], Classifier],
    ) -> None:
        self.settings, self.recipe, self.network, self.inputs, self.labels = settings, recipe, network, inputs, labels
        self.model, self.device, self._build_model = network.model, network.device, build_model
        logit_width = self.model.head.out_features if recipe.replay == "logits" else None
        self.buffer = Buffer(settings.buffer_size or 0, len(labels), logit_width, self.device)
        self.classes = np.zeros(0, np.int64)
        # For measuring from outside: called after an epoch's steps, before a forgetting epoch is undone.
        self.after_steps: Callable[[], None] = lambda: None

    def see(self, classes: np.ndarray) -> None:
        self.classes = np.union1d(self.classes, classes)

    def new_model(self, random: Random) -> Classifier:
        """As the trial's own model was at the start, with other random weights."""
        return self.network.adopt(self._build_model(int(random.integers(2**63))))

    def new_buffer(self, capacity: int) -> Buffer:
        return Buffer(capacity, len(self.labels), None, self.device)

    def batches(self, ids: np.ndarray, size: int, random: Random) -> list[np.ndarray]:
        """Shuffled, and of nearly equal sizes up to `size`, so that no tail of two samples takes a full step."""
        return np.array_split(random.permutation(ids), -(-len(ids) // size)) if len(ids) else []

    def view(self, ids: np.ndarray, random: Random) -> torch.Tensor:
        """Inputs, under the trial's own augmentation."""
        views = upload(self.inputs.draw_views(len(ids), random), self.device) if self.settings.augment else None
        return self.inputs.prepare(self.inputs.fetch(ids), views)

    def strong_view(self, ids: np.ndarray, random: Random) -> torch.Tensor:
        """Inputs, distorted whether the trial augments or not."""
        return distort(self.inputs.prepare(self.inputs.fetch(ids)), self.inputs.flips, random)

    def logits(self, model: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
        return self.network.forward(model, inputs).index_select(1, upload(self.classes, self.device))

    def targets(self, ids: np.ndarray) -> torch.Tensor:
        return upload(self.classes.searchsorted(self.labels[ids]), self.device)

    def one_hot(self, ids: np.ndarray) -> torch.Tensor:
        return F.one_hot(self.targets(ids), len(self.classes)).to(self.model.head.weight.dtype)

    def judge(self, model: nn.Module, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's loss and its class probabilities, in evaluation mode and without augmentation."""
        logits = torch.from_numpy(finite(self.network.evaluate(model, self.inputs, ids))[:, self.classes])
        log_shares = logits.double().log_softmax(1).numpy()
        return -log_shares[np.arange(len(ids)), self.classes.searchsorted(self.labels[ids])], np.exp(log_shares)

    def descent(self, parameters: Iterable[torch.Tensor], **changes: Any) -> "Descent":
        """The trial's optimiser, with these settings changed."""
        learning = [each for each in parameters if each.requires_grad]
        return Descent(learning, self.network.team, replace(self.settings, **changes))


class Descent:
    def __init__(self, parameters: Sequence[torch.Tensor], team: Team, settings: Settings) -> None:
        self._parameters, self._team = parameters, team
        self.optimizer = build_optimizer(parameters, settings)

    def step(self, loss: torch.Tensor) -> None:
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self.optimizer.step(self._team.add_up_gradients(gradients))
