"""The trial's optimizer, in two forms: from `torch.optim`, and one for the step that runs most often.

The second is needed for two reasons. torch.optim's classes create their state on the first step, and amnesia and CUDA
graphs need it from the start. Their wrappers also cost more than a small model's whole update.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch.optim.adam import adam

from earl_ray.settings.recipe import Recipe
from earl_ray.settings.trial import Settings

# A classifier's last parameters are the weight and the bias of its head.
_HEAD_TENSORS = 2


@dataclass(frozen=True)
class OptimizerOptions:
    """All that defines an optimizer."""

    optimizer: str
    lr: float
    momentum: float = 0.0
    weight_decay: float = 0.0
    # The largest norm of the gradient of a step on the stream.
    clip_norm: float | None = None
    # The learning rate below the head, as a share of `lr`.
    backbone_rate: float | None = None

    @classmethod
    def of(cls, settings: Settings, recipe: Recipe) -> "OptimizerOptions":
        """The trial's own, with what its parts add."""
        added: dict[str, float] = {}
        for own in settings.of_each_part(recipe):
            added |= own.optimizer_options()
        return cls(settings.optimizer, settings.lr, settings.momentum or 0.0, settings.weight_decay, **added)

    @property
    def is_plain_sgd(self) -> bool:
        """Whether a step only subtracts the gradient times one learning rate."""
        return self == OptimizerOptions("sgd", self.lr)

    def groups(self, count: int) -> list[tuple[slice, float]]:
        """Which of so many parameters get which learning rate."""
        if self.backbone_rate is None or count <= _HEAD_TENSORS:
            return [(slice(None), self.lr)]
        return [(slice(-_HEAD_TENSORS), self.backbone_rate * self.lr), (slice(-_HEAD_TENSORS, None), self.lr)]


def torch_optimizer(parameters: Sequence[torch.Tensor], options: OptimizerOptions) -> torch.optim.Optimizer:
    """The form from `torch.optim`, which its schedulers take."""
    groups = [{"params": parameters[members], "lr": lr} for members, lr in options.groups(len(parameters))]
    if options.optimizer == "sgd":
        return torch.optim.SGD(groups, momentum=options.momentum, weight_decay=options.weight_decay, foreach=True)
    kind = torch.optim.AdamW if options.optimizer == "adamw" else torch.optim.Adam
    return kind(groups, weight_decay=options.weight_decay, fused=True)


@contextmanager
def at_share_of_lr(optimizer: torch.optim.Optimizer, share: float) -> Iterator[None]:
    """Scale its learning rates, and afterwards restore them exactly."""
    rates = [group["lr"] for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = share * rate
    yield
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate


class StepOptimizer:
    """The form whose `state` exists from the start, and can be restored in place."""

    def __init__(self, parameters: Sequence[torch.Tensor], options: OptimizerOptions) -> None:
        # Detached aliases can be updated in place without switching autograd off for every step.
        weights = [parameter.detach() for parameter in parameters]
        kind = _Sgd if options.optimizer == "sgd" else _Adam
        self._groups = [(members, kind(weights[members], lr, options)) for members, lr in options.groups(len(weights))]
        self._clip_norm = options.clip_norm
        self.state = [tensor for _, group in self._groups for tensor in group.state]

    def step(self, gradients: Sequence[torch.Tensor], lr_share: float = 1.0) -> None:
        """Update the parameters at this share of their learning rates, given a gradient for each."""
        if self._clip_norm:
            gradients = clipped(gradients, self._clip_norm)
        for members, group in self._groups:
            group.step(gradients[members], lr_share)


def clipped(gradients: Sequence[torch.Tensor], largest_norm: float) -> Sequence[torch.Tensor]:
    """The gradients, scaled down if their joint norm is larger. Nothing is read back from the device."""
    norm = torch.stack(torch._foreach_norm(tuple(gradients))).norm()
    return torch._foreach_mul(tuple(gradients), (largest_norm / norm).clamp(max=1))


def in_layout_of(weights: Sequence[torch.Tensor], gradients: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Each gradient in the memory layout of its weight, which fused Adam needs because it ignores strides."""
    return [
        gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
        for weight, gradient in zip(weights, gradients, strict=True)
    ]


class _Sgd:
    def __init__(self, weights: list[torch.Tensor], lr: float, options: OptimizerOptions) -> None:
        self._weights = weights
        self._lr = lr
        self._options = options
        self.state = [torch.zeros_like(weight) for weight in weights] if options.momentum else []

    def step(self, gradients: Sequence[torch.Tensor], lr_share: float) -> None:
        options, direction = self._options, tuple(gradients)
        if options.weight_decay:
            direction = torch._foreach_add(direction, self._weights, alpha=options.weight_decay)
        if options.momentum:
            torch._foreach_mul_(self.state, options.momentum)
            torch._foreach_add_(self.state, direction)
            direction = tuple(self.state)
        torch._foreach_add_(self._weights, direction, alpha=-lr_share * self._lr)


class _Adam:
    def __init__(self, weights: list[torch.Tensor], lr: float, options: OptimizerOptions) -> None:
        self._weights = weights
        self._lr = lr
        self._options = options
        self._means = [torch.zeros_like(weight) for weight in weights]
        self._squares = [torch.zeros_like(weight) for weight in weights]
        self._steps = [weight.new_zeros(()) for weight in weights]
        self.state = [*self._means, *self._squares, *self._steps]

    def step(self, gradients: Sequence[torch.Tensor], lr_share: float) -> None:
        # The betas and eps are the defaults of torch.optim.Adam.
        adam(
            self._weights,
            in_layout_of(self._weights, gradients),
            self._means,
            self._squares,
            [],
            self._steps,
            fused=True,
            decoupled_weight_decay=self._options.optimizer == "adamw",
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=lr_share * self._lr,
            weight_decay=self._options.weight_decay,
            eps=1e-8,
            maximize=False,
        )
