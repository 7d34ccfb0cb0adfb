"""The workers that share one trial, and the few things they exchange."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
import torch.distributed as dist

from earl_ray.learn.shared_memory import SharedMemory


class PeerLost(RuntimeError):
    """Another worker stopped answering. The cause lies with that worker, not with this one."""


@dataclass(frozen=True)
class ProcessGroup:
    """This worker's rank in torch's default process group. A group of one exchanges nothing."""

    rank: int = 0
    size: int = 1
    # Whether workers on the CPUs of one machine may bypass torch's backend.
    may_share_memory: bool = True

    def shard(self, rows: int) -> slice:
        """This worker's part of a batch. It may be empty."""
        return slice(rows * self.rank // self.size, rows * (self.rank + 1) // self.size)

    def shard_size(self, rows: int) -> int:
        """How many rows that part has."""
        shard = self.shard(rows)
        return shard.stop - shard.start

    def own_rows(self, batches: torch.Tensor, *sizes: int) -> torch.Tensor:
        """This worker's part of each of the batches of these sizes, which lie end to end."""
        return torch.cat([batch[self.shard(len(batch))] for batch in batches.split(list(sizes))])

    def gather(self, own_rows: torch.Tensor, *sizes: int) -> torch.Tensor:
        """The whole batches of these sizes, from each worker's own rows. A gradient flows back into those only."""
        return own_rows if self.size == 1 else _Gather.apply(own_rows, sizes, self)

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """Replace the tensor by its sum over the workers."""
        if self.size > 1:
            self.start_all_reduce(tensor)()
        return tensor

    def start_all_reduce(self, tensor: torch.Tensor) -> Callable[[], None]:
        """The same in the background. The tensor holds the sum once the returned function has been called."""
        with _raising_peer_lost():
            if tensor.device.type == "cpu" and self._shared_memory:
                # At once, because a thread in the background would need the same cores.
                self._shared_memory.all_reduce(tensor)
                return lambda: None
            work: Any = dist.all_reduce(tensor, async_op=True)

        def wait() -> None:
            with _raising_peer_lost():
                work.wait()

        return wait

    @cached_property
    def _shared_memory(self) -> SharedMemory | None:
        return SharedMemory.join(self.rank, self.size) if self.may_share_memory else None


@contextmanager
def _raising_peer_lost() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RuntimeError, ConnectionError) as error:
        raise PeerLost(str(error)) from error


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own_rows: torch.Tensor, sizes: Sequence[int], group: ProcessGroup) -> torch.Tensor:
        ctx.sizes, ctx.group = sizes, group
        # A sum with zeros is exact, and unlike all_gather it takes shards of unequal size.
        whole = own_rows.new_zeros(sum(sizes), *own_rows.shape[1:])
        shards = own_rows.split([group.shard_size(size) for size in sizes])
        for batch, shard in zip(whole.split(list(sizes)), shards, strict=True):
            batch[group.shard(len(batch))] = shard
        return group.all_reduce(whole)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, None, None]:
        return ctx.group.own_rows(gradient, *ctx.sizes), None, None
