"""The workers that share one trial, and the few things they exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist


class PeerLost(RuntimeError):
    """Another worker stopped answering. The cause lies with that worker, not with this one."""


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's rank in torch's default process group. A group of one exchanges nothing."""

    rank: int = 0
    size: int = 1

    def shard(self, rows: int) -> slice:
        """This worker's part of a batch. It may be empty."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Replace the tensor by its sum over the workers."""
        if self.size > 1:
            try:
                dist.all_reduce(tensor)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise PeerLost(str(error)) from error
        return tensor

    def gather(self, shard: torch.Tensor, rows: int) -> torch.Tensor:
        """The whole batch from each worker's shard. A gradient flows back into this worker's shard only."""
        return shard if self.size == 1 else _Gather.apply(shard, rows, self)

    def sum_gradients(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        """Each gradient's sum over the workers, in one exchange."""
        if self.size == 1:
            return gradients
        flat = self.all_reduce(torch.cat([gradient.reshape(-1) for gradient in gradients]))
        pieces = flat.split([gradient.numel() for gradient in gradients])
        return [piece.view(gradient.shape) for piece, gradient in zip(pieces, gradients, strict=True)]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shard: torch.Tensor, rows: int, group: ProcessGroup) -> torch.Tensor:
        # A sum with zeros is exact, and unlike all_gather it takes shards of unequal size.
        ctx.rows = group.shard(rows)
        whole = shard.new_zeros(rows, *shard.shape[1:])
        whole[ctx.rows] = shard
        return group.all_reduce(whole)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient[ctx.rows], None, None
