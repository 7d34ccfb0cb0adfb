"""An epoch of plain experience replay, for learners that bring their own step."""

from collections.abc import Callable

import numpy as np
import torch

from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Generators, ReplayDraws, stream_batches
from earl_ray.learn.bench import Bench
from earl_ray.learn.divergence import finite
from earl_ray.learn.policy import Admission, Offer
from earl_ray.parts.eviction.reservoir import Reservoir
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source

# From the ids of a stream batch with a replay batch after it, and the weight of their loss, to each one's loss.
Train = Callable[[np.ndarray, float], torch.Tensor | None]


def rehearse(bench: Bench, task: Task, index: int, random: Generators, train: Train) -> Epoch:
    """Call `train` for each step, and fill the buffer as a reservoir. A short last batch gets a weight below 1."""
    size = bench.settings.batch_size
    order = random(Source.STREAM_ORDER).permutation(task.sample_ids)
    batches = stream_batches(order, size)
    replay = ReplayDraws(bench.buffer, bench.inputs, size, 1, random)
    reservoir = Reservoir(bench.buffer, Admission())
    reservoir.begin_epoch(task.index, batches, random)

    stream_losses = []
    for step, stream in enumerate(batches):
        ids = replay.appended_to(stream).ids
        losses = train(ids, len(ids) / (len(ids) + stream.shortfall))
        if losses is not None:
            stream_losses.append(losses.detach()[: len(stream.ids)])
        if reservoir.wants(step):
            reservoir.offer(Offer(step, stream.ids))
        reservoir.end_step(step, buffer_is_replayed=True)
        bench.streamed(len(stream.ids))

    if not stream_losses:
        return Epoch(task.index, index, admissions=reservoir.admissions)
    return Epoch(task.index, index, order, finite(torch.cat(stream_losses).cpu().numpy()), reservoir.admissions)
