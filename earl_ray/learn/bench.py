"""All that a learner or a task-end step has to work with."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.errors import InputError
from earl_ray.learn.augment import distort
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import Inputs, upload
from earl_ray.learn.network import Network
from earl_ray.learn.optimizers import OptimizerOptions, at_share_of_lr, clipped, in_layout_of, torch_optimizer
from earl_ray.settings.recipe import Recipe, ReplayBatchSettings
from earl_ray.settings.trial import Settings

if TYPE_CHECKING:
    from earl_ray.learn.terms import LossTerms

Random = np.random.Generator


class Bench:
    """The model, the training samples and the buffer, with the operations that training routines share.

    A sample is named by its id. Logits and targets here cover only the classes seen so far, in the order of
    `classes`. Code that runs models through `logits` and steps through `minimise` works on several workers as it is.

    Attributes:
        settings: The trial's settings.
        model: The classifier that trains. It has `features` and a linear `head`.
        predictor: The classifier that is tested. It is `model`, unless the method has a head of its own. A learner may
            set it in its `__init__`, to a module with `features` and `head`. Such a method cannot be exported.
        labels: The noisy labels, by sample id.
        buffer: The replay buffer.
        classes: The classes seen so far, in ascending order.
        old_classes: Those that were seen before the current task.
        lr_share: During `run_epoch`, the share of the learning rate that `lr_schedule` gives the epoch, and otherwise
            1. `minimise` applies it.

    Example:
        def end_task(bench, task, random, *, passes: int = 5):
            optimizer = bench.optimizer(bench.model.parameters(), lr=0.01)
            for _ in range(passes):
                for ids in bench.batches(bench.buffer.ids, 32, random):
                    logits = bench.logits(bench.model, bench.view(ids, random))
                    bench.minimise(F.cross_entropy(logits, bench.targets(ids)), optimizer)
    """

    def __init__(
        self,
        settings: Settings,
        recipe: Recipe,
        network: Network,
        inputs: Inputs,
        labels: np.ndarray,
        build_model: Callable[[int], Classifier],
    ) -> None:
        self.settings = settings
        self.recipe = recipe
        self.network = network
        self.inputs = inputs
        self.labels = labels
        self.device = network.device
        self.model = network.model
        self.predictor: Classifier = recipe.predictor(self.model, settings)
        self._built_predictor, self._built_layout = self.predictor, _layout(self.predictor)
        self.classes = self.old_classes = np.zeros(0, np.int64)
        self.optimizer_options = OptimizerOptions.of(settings, recipe)
        self.lr_share = 1.0
        self.replay_batch_size = settings.of(ReplayBatchSettings).replay_batch_size or settings.batch_size
        # Set by a trial that measures anytime accuracy.
        self.on_streamed: Callable[[int], None] | None = None
        # Set by the trainer: any weights by sample id, and what fits the preprocessing anew to some samples, in place.
        self.sample_weights: np.ndarray | None = None
        self.refit_preprocessing: Callable[[np.ndarray], None] = lambda ids: None
        # Set before the learner is built, if the method adds terms to the loss of `Step`.
        self.loss_terms: LossTerms | None = None
        self._build_model = build_model

        capacity = settings.buffer_size or 0
        for own in settings.of_each_part(recipe):
            capacity = own.replay_capacity(capacity)
        logit_width = self.model.head.out_features if recipe.stores_logits else None
        self.buffer = Buffer(capacity, len(labels), logit_width, self.device)

    @property
    def has_own_predictor(self) -> bool:
        """Whether a learner has set `predictor`."""
        return self.predictor is not self._built_predictor

    def check_exportable(self) -> None:
        """Raise an InputError if the predictor is not the one that an export builds anew from the settings."""
        changed = sorted(_layout(self.predictor).items() ^ self._built_layout.items())
        if self.has_own_predictor:
            cause = "sets bench.predictor"
        elif changed:
            cause = f"adds, replaces or removes the model's {changed[-1][0]}"
        else:
            return
        raise InputError(
            f"{self.settings.method} {cause}, and a saved model is rebuilt without your learner. Declare "
            "exportable=False in its recipe. For the nearest mean of the buffer, use predict_by: buffer_means instead."
        )

    def see(self, classes: np.ndarray) -> None:
        """Add these to the classes seen so far."""
        self.classes = np.union1d(self.classes, classes)

    def streamed(self, samples: int) -> None:
        """Say that the predictor has now learnt from so many more of the task's samples, for anytime accuracy."""
        if self.on_streamed:
            self.on_streamed(samples)

    def new_model(self, random: Random) -> Classifier:
        """A classifier as the trial's own was at the start, with other random weights."""
        return self.network.adopt(self._build_model(int(random.integers(2**63))))

    def new_buffer(self, capacity: int) -> Buffer:
        """An empty buffer. List it in the learner's `other_buffers`, so that checkpoints hold it."""
        return Buffer(capacity, len(self.labels), None, self.device)

    def batches(self, ids: np.ndarray, size: int, random: Random) -> list[np.ndarray]:
        """The ids, shuffled, in batches of nearly equal sizes up to `size`. So there is no short last batch."""
        if not len(ids):
            return []
        return np.array_split(random.permutation(ids), -(-len(ids) // size))

    def view(self, ids: np.ndarray, random: Random) -> torch.Tensor:
        """The samples as the model's inputs, under the trial's own augmentation."""
        views = upload(self.inputs.draw_views(len(ids), random), self.device) if self.settings.augment else None
        return self.inputs.prepare(self.inputs.fetch(ids), views)

    def strong_view(self, ids: np.ndarray, random: Random) -> torch.Tensor:
        """The samples as the model's inputs, distorted whether the trial augments or not."""
        return distort(self.inputs.prepare(self.inputs.fetch(ids)), self.inputs.flips, random)

    def logits(self, model: Callable[[torch.Tensor], torch.Tensor], inputs: torch.Tensor) -> torch.Tensor:
        """A model's logits for the classes seen so far, with gradients."""
        return self.network.forward(model, inputs).index_select(1, upload(self.classes, self.device))

    def targets(self, ids: np.ndarray) -> torch.Tensor:
        """The samples' noisy labels, as columns of `logits`."""
        return upload(self.classes.searchsorted(self.labels[ids]), self.device)

    def one_hot(self, ids: np.ndarray) -> torch.Tensor:
        """The same labels, as rows of probabilities."""
        return F.one_hot(self.targets(ids), len(self.classes)).to(self.model.head.weight.dtype)

    def judge(self, model: nn.Module, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each sample's loss and its class probabilities, in evaluation mode and without augmentation."""
        logits = torch.from_numpy(finite(self.network.evaluate(model, self.inputs, ids))[:, self.classes])
        log_probabilities = logits.double().log_softmax(1).numpy()
        targets = self.classes.searchsorted(self.labels[ids])
        return -log_probabilities[np.arange(len(ids)), targets], np.exp(log_probabilities)

    def optimizer(self, parameters: Iterable[torch.Tensor], **changes: Any) -> torch.optim.Optimizer:
        """The trial's optimizer from `torch.optim`, for those of the parameters that learn.

        `changes` replace the trial's `optimizer`, `lr`, `momentum` or `weight_decay`.
        """
        learning = [each for each in parameters if each.requires_grad]
        return torch_optimizer(learning, replace(self.optimizer_options, **changes))

    def minimise(self, loss: torch.Tensor, optimizer: torch.optim.Optimizer, clip_norm: float | None = None) -> None:
        """Take one step on a loss. The gradients are summed over the workers, and clipped to `clip_norm`."""
        parameters = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = self.network.gradients(loss, parameters)
        if clip_norm:
            gradients = clipped(gradients, clip_norm)
        for parameter, gradient in zip(parameters, in_layout_of(parameters, gradients), strict=True):
            parameter.grad = gradient
        with at_share_of_lr(optimizer, self.lr_share):
            optimizer.step()
        optimizer.zero_grad()


def _layout(module: nn.Module) -> dict[str, str]:
    """The type of each submodule and the shape of each tensor, by name."""
    types = {name: type(each).__name__ for name, each in module.named_modules()}
    return types | {name: str(each.shape) for name, each in module.named_parameters()}
