"""Batch norm over the batch of all workers, on CPUs as on GPUs. torch's SyncBatchNorm runs on GPUs only."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones.pretrained import Frozen
from earl_ray.errors import InputError
from earl_ray.learn.process_group import ProcessGroup

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
_ALL_BUT_CHANNELS = (0, 2, 3)


@dataclass
class ForwardPass:
    """What the norm layers of a model must know of the forward pass under way."""

    process_group: ProcessGroup
    # Over all workers.
    rows: int = 0
    moves_running_statistics: bool = True
    # Below 1 for a short batch, which moves the running statistics less.
    weight: float = 1.0


class GroupBatchNorm(nn.BatchNorm2d):
    """Takes the place of a batch norm of any dimension, with its weights and statistics."""

    running_mean: torch.Tensor
    running_var: torch.Tensor
    momentum: float

    def __init__(self, original: nn.modules.batchnorm._BatchNorm, current: ForwardPass) -> None:
        super().__init__(original.num_features, original.eps, original.momentum)
        self.load_state_dict(original.state_dict())
        self.requires_grad_(original.weight.requires_grad)
        self.current = current
        # timm's norm layers hold their activation.
        self.then = nn.Sequential(*original.children())

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if inputs.dim() == 4:
            outputs = self._normalise(inputs)
        else:
            as_maps = inputs.reshape(*inputs.shape[:2], inputs.shape[2:].numel(), 1)
            outputs = self._normalise(as_maps).reshape(inputs.shape)
        return self.then(outputs) if len(self.then) else outputs

    def _normalise(self, inputs: torch.Tensor) -> torch.Tensor:
        current, group = self.current, self.current.process_group
        momentum = current.weight * self.momentum
        count = current.rows * inputs.shape[2] * inputs.shape[3]
        # One value for each channel, as in a batch of one on a 1x1 map, has no statistics of its own.
        if not self.training or count == 1:
            return F.batch_norm(inputs, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)
        if group.size == 1:
            moves = current.moves_running_statistics
            running_mean, running_var = (self.running_mean, self.running_var) if moves else (None, None)
            return F.batch_norm(inputs, running_mean, running_var, self.weight, self.bias, True, momentum, self.eps)
        mean, variance = _moments_over_workers(inputs.detach(), count, group)
        if current.moves_running_statistics:
            self.running_mean.lerp_(mean, momentum)
            self.running_var.lerp_(variance * (count / (count - 1)), momentum)
        return _Normalise.apply(inputs, self.weight, self.bias, mean, variance, self.eps, count, group)


def replace_norm_layers(module: nn.Module, current: ForwardPass) -> None:
    """Swap every batch norm outside a frozen encoder for a GroupBatchNorm."""
    for name, child in module.named_children():
        if isinstance(child, _BATCH_NORMS):
            if child.affine and child.track_running_stats and child.momentum is not None:
                setattr(module, name, GroupBatchNorm(child, current))
            elif current.process_group.size > 1:
                raise InputError(f"workers: {child} cannot be shared. Give it its default options, or use one worker.")
        elif not isinstance(child, Frozen):
            replace_norm_layers(child, current)


def _moments_over_workers(inputs: torch.Tensor, count: int, group: ProcessGroup) -> tuple[torch.Tensor, torch.Tensor]:
    dtype = torch.promote_types(inputs.dtype, torch.float32)
    # Doubles, because the variance is a difference of two of these sums.
    moments = inputs.new_zeros(2, inputs.shape[1], dtype=torch.float64)
    if len(inputs):
        wide = inputs.to(dtype)
        own_mean = wide.mean(_ALL_BUT_CHANNELS, keepdim=True)
        moments[0] = own_mean.flatten()
        moments[1] = (wide - own_mean).square_().mean(_ALL_BUT_CHANNELS) + moments[0].square()
        moments *= inputs[:, 0].numel() / count
    mean, mean_square = group.all_reduce(moments)
    return mean.to(dtype), (mean_square - mean.square()).clamp_(min=0).to(dtype)


class _Normalise(torch.autograd.Function):
    """Normalise with the statistics of all workers, and differentiate through them too."""

    @staticmethod
    def forward(
        ctx: Any,
        inputs: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        mean: torch.Tensor,
        variance: torch.Tensor,
        eps: float,
        count: int,
        group: ProcessGroup,
    ) -> torch.Tensor:
        ctx.save_for_backward(inputs, weight, mean, (variance + eps).rsqrt())
        ctx.count, ctx.group = count, group
        return F.batch_norm(inputs, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        inputs, *by_channel = ctx.saved_tensors
        weight, mean, inverse_std = (values[:, None, None] for values in by_channel)
        gradient = gradient.to(mean.dtype)
        normalised = (inputs - mean).mul_(inverse_std)
        own = torch.stack([(gradient * normalised).sum(_ALL_BUT_CHANNELS), gradient.sum(_ALL_BUT_CHANNELS)])
        slope, offset = (ctx.group.all_reduce(own.clone()) / ctx.count)[:, :, None, None]
        by_input = (gradient - offset).sub_(normalised.mul_(slope)).mul_(weight * inverse_std)
        # Weight and bias get this worker's part only: the step sums all parameter gradients.
        return by_input.to(inputs.dtype), own[0], own[1], None, None, None, None, None
