"""An epoch of plain experience replay, for learners that bring their own step."""

from collections.abc import Callable

import numpy as np
import torch

from earl_ray.data.stream import Task
from earl_ray.learn.admission import AdmitAll
from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.divergence import finite
from earl_ray.learn.eviction import EvictUniformly
from earl_ray.learn.intake import Intake, Offer
from earl_ray.randomness import Source


def rehearse(
    bench: Bench, task: Task, index: int, random: Generators, train: Callable[[np.ndarray, float], torch.Tensor | None]
) -> Epoch:
    """`train` gets each stream batch with a replay batch after it, and their weight. It may return their losses."""
    size, buffer, draws = bench.settings.batch_size, bench.buffer, random(Source.REPLAY)
    order = random(Source.STREAM_ORDER).permutation(task.sample_ids)
    batches = [order[start : start + size] for start in range(0, len(order), size)]
    intake = Intake(buffer, AdmitAll(), EvictUniformly(), task=task.index, batches=batches, random=random)
    losses = []
    for step, ids in enumerate(batches):
        both = np.concatenate([ids, buffer.ids[buffer.draw(size, draws)]])
        shortfall = len(batches[0]) - len(ids)
        each = train(both, len(both) / (len(both) + shortfall))
        losses += [] if each is None else [each.detach()[: len(ids)]]
        if intake.wants(step):
            intake.offer(Offer(step, ids))
        intake.end_step(step, buffer_is_replayed=True)
    if not losses:
        return Epoch(task.index, index, admissions=intake.admissions)
    return Epoch(task.index, index, order, finite(torch.cat(losses).cpu().numpy()), intake.admissions)
