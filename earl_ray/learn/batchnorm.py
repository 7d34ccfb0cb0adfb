"""Batch norm over the batch of all workers, on CPUs as on GPUs. torch's SyncBatchNorm runs on GPUs only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones.pretrained import Frozen
from earl_ray.errors import InputError
from earl_ray.learn.process_group import ProcessGroup

_BATCH_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)


class NormBatch(NamedTuple):
    """A batch that has statistics of its own."""

    # Over all workers, and on this one.
    rows: int
    own_rows: int
    # Below 1 for a short batch, which moves the running statistics less.
    weight: float = 1.0


@dataclass
class ForwardPass:
    """What the norm layers of a model must know of the forward pass under way."""

    process_group: ProcessGroup
    # They lie end to end in a layer's input.
    batches: Sequence[NormBatch] = (NormBatch(0, 0),)
    moves_running_statistics: bool = True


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

    def _normalise(self, maps: torch.Tensor) -> torch.Tensor:
        batches = self.current.batches
        if not self.training:
            return self._by_running_statistics(maps)
        if len(batches) == 1:
            return self._normalise_one(maps, batches[0])
        if self.current.process_group.size > 1 and all(_count(maps, batch) > 1 for batch in batches):
            return self._normalise_over_workers(maps, batches)
        parts = _own_parts(maps, batches)
        return torch.cat([self._normalise_one(part, batch) for part, batch in zip(parts, batches, strict=True)])

    def _by_running_statistics(self, maps: torch.Tensor) -> torch.Tensor:
        return F.batch_norm(maps, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)

    def _normalise_one(self, maps: torch.Tensor, batch: NormBatch) -> torch.Tensor:
        # One value for each channel, as in a batch of one on a 1x1 map, has no statistics of its own.
        if _count(maps, batch) == 1:
            return self._by_running_statistics(maps)
        if self.current.process_group.size > 1:
            return self._normalise_over_workers(maps, [batch])
        moves = self.current.moves_running_statistics
        running_mean, running_var = (self.running_mean, self.running_var) if moves else (None, None)
        momentum = batch.weight * self.momentum
        return F.batch_norm(maps, running_mean, running_var, self.weight, self.bias, True, momentum, self.eps)

    def _normalise_over_workers(self, maps: torch.Tensor, batches: Sequence[NormBatch]) -> torch.Tensor:
        """All the batches share one exchange here, and one in the backward pass."""
        group = self.current.process_group
        means, variances = _moments_over_workers(maps.detach(), batches, group)
        if self.current.moves_running_statistics:
            for batch, mean, variance in zip(batches, means, variances, strict=True):
                count, momentum = _count(maps, batch), batch.weight * self.momentum
                # Unseen by autograd, as in torch's own batch norm. An earlier batch may have read these statistics.
                self.running_mean.data.lerp_(mean, momentum)
                self.running_var.data.lerp_(variance * (count / (count - 1)), momentum)
        return _Normalise.apply(maps, self.weight, self.bias, means, variances, self.eps, batches, group)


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


def _count(maps: torch.Tensor, batch: NormBatch) -> int:
    """How many values of each channel the batch has, over all workers."""
    return batch.rows * maps.shape[2] * maps.shape[3]


def _own_parts(maps: torch.Tensor, batches: Sequence[NormBatch]) -> Sequence[torch.Tensor]:
    return [maps] if len(batches) == 1 else maps.split([batch.own_rows for batch in batches])


def _moments_over_workers(
    maps: torch.Tensor, batches: Sequence[NormBatch], group: ProcessGroup
) -> tuple[torch.Tensor, torch.Tensor]:
    """The means and the variances, each by batch and channel."""
    dtype = torch.promote_types(maps.dtype, torch.float32)
    # Doubles, because the variance is a difference of two of these sums.
    moments = maps.new_zeros(2, len(batches), maps.shape[1], dtype=torch.float64)
    for index, (part, batch) in enumerate(zip(_own_parts(maps, batches), batches, strict=True)):
        if len(part):
            # The kernel answers in the type of the running statistics, which are otherwise not wanted.
            unused = maps.new_zeros(2, maps.shape[1], dtype=dtype)
            mean, variance = torch.batch_norm_update_stats(part, unused[0], unused[1], 0.0)
            share = len(part) / batch.rows
            moments[0, index] = share * mean.double()
            moments[1, index] = share * (mean.double().square() + variance)
    means, mean_squares = group.all_reduce(moments)
    return means.to(dtype), (mean_squares - means.square()).clamp_(min=0).to(dtype)


class _Normalise(torch.autograd.Function):
    """Normalise each batch with its statistics over all workers, and differentiate through them too."""

    @staticmethod
    def forward(
        ctx: Any,
        maps: torch.Tensor,
        weight: torch.Tensor,
        bias: torch.Tensor,
        means: torch.Tensor,
        variances: torch.Tensor,
        eps: float,
        batches: Sequence[NormBatch],
        group: ProcessGroup,
    ) -> torch.Tensor:
        ctx.save_for_backward(maps, weight, means, variances)
        ctx.eps, ctx.batches, ctx.group = eps, batches, group
        outputs = [
            F.batch_norm(part, mean, variance, weight, bias, eps=eps)
            for part, mean, variance in zip(_own_parts(maps, batches), means, variances, strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else torch.cat(outputs)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        maps, weight, means, variances = ctx.saved_tensors
        inverse_stds = (variances + ctx.eps).rsqrt()
        by_input = torch.empty_like(maps)
        parts, gradients, results = (_own_parts(each, ctx.batches) for each in (maps, gradient, by_input))

        # For each batch, this worker's gradients by the weight and by the bias.
        own = means.new_zeros(len(parts), 2, len(weight))
        for index, part in enumerate(parts):
            if len(part):
                own[index, 0], own[index, 1] = _gradients_by_weight_and_bias(
                    gradients[index], part, weight, means[index], inverse_stds[index]
                )
        sums = ctx.group.all_reduce(own.clone())

        # The gradient by the input is scale * (gradient - slope * normalised input - offset).
        for index, batch in enumerate(ctx.batches):
            slope, offset = sums[index] / _count(maps, batch)
            # Rounded once, so that all three terms have the same.
            scale = (weight * inverse_stds[index]).to(maps.dtype)
            through_statistics = F.batch_norm(
                parts[index], means[index], variances[index], -scale * slope, -scale * offset, eps=ctx.eps
            )
            torch.addcmul(through_statistics, gradients[index], scale[:, None, None], out=results[index])
        # Weight and bias get this worker's part only: the step sums all parameter gradients.
        by_weight, by_bias = own.sum(0)
        return by_input, by_weight, by_bias, None, None, None, None, None


def _gradients_by_weight_and_bias(
    gradient: torch.Tensor, maps: torch.Tensor, weight: torch.Tensor, mean: torch.Tensor, inverse_std: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """torch's own kernel takes both sums in one pass over the maps."""
    _, by_weight, by_bias = torch.ops.aten.native_batch_norm_backward(
        gradient, maps, weight, None, None, mean, inverse_std, train=True, eps=0.0, output_mask=[False, True, True]
    )
    return by_weight, by_bias
