"""Summing gradients over the workers while the backward pass still runs.

torch's DistributedDataParallel does the same, but wants one forward pass for each backward pass, through one module.
"""

from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

import torch

from earl_ray.learn.process_group import ProcessGroup

# A bucket has at least this many values: enough to outweigh an exchange's latency, and few enough to start early.
_BUCKET_VALUES = 2**21


def summed_gradients(
    loss: torch.Tensor, parameters: Sequence[torch.Tensor], group: ProcessGroup, in_bf16: bool
) -> list[torch.Tensor]:
    """The loss's gradient by each parameter, summed over the workers. Each has the memory layout of its parameter.

    A network that computes in bf16 has gradients of that precision anyway, so `in_bf16` halves what is sent.
    """
    # The backward pass reaches the last parameters first.
    buckets = [_Bucket(members, in_bf16) for members in _in_buckets(parameters[::-1])]
    unsent = deque(buckets)
    waits: list[Callable[[], None]] = []

    def receive(bucket: _Bucket, index: int, gradient: torch.Tensor | None) -> None:
        bucket.put(index, gradient)
        # Strictly in order, which is then the same on all workers.
        while unsent and not unsent[0].missing:
            waits.append(group.start_all_reduce(unsent.popleft().values))

    hooks = [
        parameter.register_hook(partial(receive, bucket, index))
        for bucket in buckets
        for index, parameter in enumerate(bucket.parameters)
    ]
    try:
        torch.autograd.grad(loss, parameters, allow_unused=True)
    finally:
        for hook in hooks:
            hook.remove()
    # Parameters that the loss does not depend on.
    for bucket in list(unsent):
        for index in sorted(bucket.missing):
            receive(bucket, index, None)
    for wait in waits:
        wait()
    return [gradient for bucket in buckets for gradient in bucket.gradients()][::-1]


def _in_buckets(parameters: Sequence[torch.Tensor]) -> list[list[torch.Tensor]]:
    buckets: list[list[torch.Tensor]] = []
    values = _BUCKET_VALUES
    for parameter in parameters:
        if values >= _BUCKET_VALUES:
            buckets.append([])
            values = 0
        buckets[-1].append(parameter)
        values += parameter.numel()
    return buckets


class _Bucket:
    """The gradients of some parameters, end to end in `values`."""

    def __init__(self, parameters: list[torch.Tensor], in_bf16: bool) -> None:
        self.parameters = parameters
        self._sizes = [parameter.numel() for parameter in parameters]
        self.values = parameters[0].new_empty(sum(self._sizes), dtype=torch.bfloat16 if in_bf16 else None)
        self._views = self._by_parameter(self.values)
        # The positions of the parameters whose gradients have not come yet.
        self.missing = set(range(len(parameters)))

    def put(self, index: int, gradient: torch.Tensor | None) -> None:
        if gradient is None:
            self._views[index].zero_()
        else:
            self._views[index].copy_(gradient)
        self.missing.remove(index)

    def gradients(self) -> list[torch.Tensor]:
        return self._by_parameter(self.values.to(self.parameters[0].dtype))

    def _by_parameter(self, values: torch.Tensor) -> list[torch.Tensor]:
        pieces = zip(values.split(self._sizes), self.parameters, strict=True)
        # A user's parameter may be a view with gaps. A tensor made like it has the same order and none.
        return [piece.as_strided(like.shape, torch.empty_like(like, device="meta").stride()) for piece, like in pieces]
