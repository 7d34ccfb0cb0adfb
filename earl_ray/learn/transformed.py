"""Samples that every task shows under a transform of its own. They are stored once, and transformed batch by batch.

With N stored rows, the id of a row as task t shows it is t * N + row. An id in a buffer thus keeps its task's look.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.errors import InputError, describe
from earl_ray.files.rowfile import LazyArray
from earl_ray.learn.inputs import Inputs, upload
from earl_ray.randomness import Source, generator
from earl_ray.settings.usercode import in_user_code

# From a batch of stored samples on any device, and each one's task, to samples of the same shape and type.
Transform = Callable[[torch.Tensor, np.ndarray], torch.Tensor]


class MovePixels:
    """The transform of `pixel_maps`."""

    def __init__(self, maps: np.ndarray) -> None:
        self._maps = torch.from_numpy(maps)
        self._has_black = bool(maps.max() == maps.shape[1])
        self._on_device: dict[torch.device, torch.Tensor] = {}

    def __call__(self, images: torch.Tensor, tasks: np.ndarray) -> torch.Tensor:
        device, (count, height, width, channels) = images.device, images.shape
        if device not in self._on_device:
            self._on_device[device] = self._maps.to(device)
        # A batch from a single task needs its map only once.
        is_one_task = (tasks == tasks[:1]).all()
        sources = self._on_device[device].index_select(0, upload(tasks[:1] if is_one_task else tasks, device))
        planes = images.flatten(1, 2).transpose(1, 2)
        if self._has_black:
            planes = F.pad(planes, (0, 1))
        moved = planes.gather(2, sources[:, None].expand(count, channels, height * width))
        return moved.transpose(1, 2).contiguous().view(images.shape)


class ByFunction:
    """The transform of a user's `f(inputs, task, random)`. It is called once for each task in a batch."""

    def __init__(self, function: Callable[..., Any], seed: int, brightest: int) -> None:
        self._function, self._seed, self._brightest = function, seed, brightest

    def __call__(self, stored: torch.Tensor, tasks: np.ndarray) -> torch.Tensor:
        if not len(tasks):
            return stored
        order = tasks.argsort(kind="stable")
        numbers, counts = np.unique(tasks, return_counts=True)
        by_task = stored.index_select(0, upload(order, stored.device)).split(counts.tolist())
        shown = torch.cat([self._of_one_task(*each) for each in zip(by_task, numbers.tolist(), strict=True)])
        if stored.dtype == torch.uint8 and shown.dtype != torch.uint8:
            # A plain cast would wrap a pixel of 256 round to black.
            shown = shown.float().round_().clamp_(0, self._brightest)
        return shown.to(stored.dtype).index_select(0, upload(order.argsort(), stored.device))

    def _of_one_task(self, stored: torch.Tensor, task: int) -> torch.Tensor:
        try:
            shown = self._function(stored, task, generator(self._seed, Source.SCENARIO, task))
        except (TypeError, ValueError, AttributeError, IndexError) as error:
            raise InputError(
                f"scenario: the function failed on a tensor of {stored.dtype} and shape {tuple(stored.shape)}. "
                f"{describe(error)}{in_user_code(error)}"
            ) from error
        if not isinstance(shown, torch.Tensor | np.ndarray) or shown.shape != stored.shape:
            returned = tuple(shown.shape) if hasattr(shown, "shape") else type(shown).__name__
            raise InputError(
                f"scenario: the function must return a tensor of the shape that it gets, {tuple(stored.shape)}, "
                f"and returned {returned}."
            )
        if isinstance(shown, np.ndarray):
            shown = torch.from_numpy(shown.copy())
        return shown.to(stored.device)


class TaskViews(LazyArray):
    """The stored samples as each of so many tasks shows them, task after task."""

    def __init__(self, stored: np.ndarray | LazyArray, tasks: int, transform: Transform) -> None:
        self.stored, self.transform = stored, transform
        self.shape, self.dtype = (tasks * len(stored), *stored.shape[1:]), str(stored.dtype)

    def take(self, rows: np.ndarray) -> np.ndarray:
        tasks, rows = np.divmod(rows, len(self.stored))
        stored = self.stored.take(rows) if isinstance(self.stored, LazyArray) else self.stored[rows]
        return self.transform(torch.from_numpy(stored), tasks).numpy()


class Transformed(Inputs):
    """The inputs of `TaskViews`, from those of its stored samples. Augmentation comes after the task's transform."""

    def __init__(self, stored: Inputs, views: TaskViews) -> None:
        super().__init__(stored.preprocess, stored.device)
        self.flips = stored.flips
        self._stored, self._rows, self._transform = stored, len(views.stored), views.transform

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        tasks, rows = np.divmod(ids, self._rows)
        return self._transform(self._stored.fetch(rows), tasks)

    def draw_views(self, count: int, random: np.random.Generator) -> np.ndarray:
        return self._stored.draw_views(count, random)

    def prepare(self, stored: torch.Tensor, views: torch.Tensor | None = None) -> torch.Tensor:
        return self._stored.prepare(stored, views)


def as_inputs(samples: np.ndarray | LazyArray, build: Callable[[Any], Inputs]) -> Inputs:
    """The inputs that `build` makes of an array. Of `TaskViews`, only the one stored copy goes to the device."""
    return Transformed(build(samples.stored), samples) if isinstance(samples, TaskViews) else build(samples)
