"""The workers that share one trial, and the few things they exchange."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist


class PeerLost(RuntimeError):
    """Another worker stopped answering. The cause lies with that worker, not with this one."""


@dataclass(frozen=True)
class Team:
    """This worker's place in torch's default process group. A team of one exchanges nothing."""

    rank: int = 0
    size: int = 1

    def share(self, rows: int) -> slice:
        """This worker's part of a batch. It may be empty."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def add_up(self, tensor: torch.Tensor) -> torch.Tensor:
        """Replace the tensor by its sum over the workers."""
        if self.size > 1:
            try:
                dist.all_reduce(tensor)
            except torch.OutOfMemoryError:
                raise
            except RuntimeError as error:
                raise PeerLost(str(error)) from error
        return tensor

    def gather(self, part: torch.Tensor, rows: int) -> torch.Tensor:
        """The whole batch from each worker's share. A gradient flows back into the own share only."""
        return part if self.size == 1 else _Gather.apply(part, rows, self)

    def add_up_gradients(self, gradients: Sequence[torch.Tensor]) -> Sequence[torch.Tensor]:
        if self.size == 1:
            return gradients
        flat = self.add_up(torch.cat([gradient.reshape(-1) for gradient in gradients]))
        pieces = flat.split([gradient.numel() for gradient in gradients])
        return [piece.view(gradient.shape) for piece, gradient in zip(pieces, gradients, strict=True)]


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, part: torch.Tensor, rows: int, team: Team) -> torch.Tensor:
        # A sum with zeros is exact, and unlike all_gather it takes uneven shares.
        ctx.share = team.share(rows)
        whole = part.new_zeros(rows, *part.shape[1:])
        whole[ctx.share] = part
        return team.add_up(whole)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return gradient[ctx.share], None, None
