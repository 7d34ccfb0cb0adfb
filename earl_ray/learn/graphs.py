"""Replaying a function of tensors as a CUDA graph, which launches all its kernels at once."""

import gc
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import torch

Arguments = tuple[torch.Tensor | None, ...]
Outputs = tuple[torch.Tensor, ...]
# cuDNN and the allocator must have met a shape before it is captured.
WARM_UP_CALLS = 3


class Capture(NamedTuple):
    """A recorded graph, with the tensors that each replay reads and writes."""

    replay: Callable[[], None]
    arguments: Arguments
    outputs: Outputs


class Graphed:
    """Captures the function once for each combination of argument shapes that keeps recurring.

    Warm-up calls are ordinary calls, so each call has its effect exactly once. A shape must come several times
    in a row to be captured, which leaves the short last batch of an epoch eager.
    """

    def __init__(self, function: Callable[..., Outputs]) -> None:
        self._function = function
        self._captures: dict[object, Capture] = {}
        # How often the latest shapes have come in a row.
        self._streak: Counter[object] = Counter()
        # Whether any call has been replayed as a graph.
        self.has_captured = False

    def drop_captures(self) -> None:
        """Capture anew, because a Python value that the function reads has changed."""
        self._captures.clear()

    def __call__(self, *arguments: torch.Tensor | None) -> Outputs:
        shapes = tuple(None if argument is None else argument.shape for argument in arguments)
        self._streak = Counter({shapes: self._streak[shapes] + 1})
        if shapes not in self._captures:
            if self._streak[shapes] <= WARM_UP_CALLS:
                with _on_side_stream():
                    return self._function(*arguments)
            fixed = tuple(None if argument is None else argument.clone() for argument in arguments)
            self._captures[shapes] = capture(self._function, fixed)
            self.has_captured = True
        captured = self._captures[shapes]
        for target, argument in zip(captured.arguments, arguments, strict=True):
            if target is not None and argument is not None:
                target.copy_(argument)
        captured.replay()
        # The next replay overwrites these.
        return tuple(output.clone() for output in captured.outputs)


def capture(function: Callable[..., Outputs], arguments: Arguments) -> Capture:
    """Record the kernels without running them."""
    # An earlier trial's graphs must not be collected in the middle of a capture.
    gc.collect()
    graph = torch.cuda.CUDAGraph()
    # If a capture fails, torch.cuda.graph leaves its stream current. The outer block then restores the earlier one.
    with _on_side_stream() as stream, torch.cuda.graph(graph, stream=stream):
        outputs = function(*arguments)
    return Capture(graph.replay, arguments, outputs)


@contextmanager
def _on_side_stream() -> Iterator[torch.cuda.Stream]:
    """The default stream cannot be captured, and torch asks that the warm-up runs on a side stream too."""
    current = torch.cuda.current_stream()
    side = _side_stream(current.device)
    side.wait_stream(current)
    with torch.cuda.stream(side):
        yield side
    current.wait_stream(side)


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, because the allocator and cuBLAS keep memory for each stream."""
    return torch.cuda.Stream(device)
