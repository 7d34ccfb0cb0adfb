"""ResNet-18 at 32x32.

The paper's CIFAR-10 run would take one core more than a day, and a short run is no sample of it: early on every
batch is scored, later hardly any. So each kind of pass is timed, and weighed by how often the whole run makes it.
"""

import statistics
from collections import Counter
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from analysis.benchmarks.bare import bare_steps
from analysis.benchmarks.turns import Contender, take_turns
from analysis.trials import random_images, start, step_of
from earl_ray.console.text import table
from earl_ray.learn.batches import Batch
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.policy import Offer
from earl_ray.parts.admission import AlphaSettings
from earl_ray.parts.admission.auto_alpha import Alpha
from earl_ray.parts.admission.rules import AdmitLowLosses
from earl_ray.parts.eviction.reservoir import Reservoir, evict_bifold
from earl_ray.randomness import Source, generator
from earl_ray.settings.resolve import resolve
from earl_ray.testing.trials import CPU

ROUNDS = 8
KINDS = ("forgetting", "replay", "scoring")


def measure() -> str:
    counts = _count_passes()
    precisions = dict.fromkeys(["fp32", CPU.precision(resolve({"dataset": "cifar10"}))])
    contenders: dict[str, Contender] = {
        "bare": partial(bare_steps, "cifar10", "resnet18", [[(32, 1)], [(64, 1)], []] * ROUNDS)
    }
    contenders |= {f"earl {precision}": partial(_passes, precision) for precision in precisions}
    lines, whole = [], {}
    for name, slices in take_turns(contenders).items():
        each = [statistics.median(seconds for seconds, _ in slices[index::3]) for index in range(3)]
        whole[name] = sum(seconds * counts[kind] for kind, seconds in zip(KINDS, each, strict=True))
        lines.append([name, *(round(1000 * seconds) for seconds in each), f"{whole[name] / whole['bare']:.2f}"])
    lines.append(["passes in the run", *(counts[kind] for kind in KINDS), None])
    note = "" if "bf16" in precisions else "\nThis CPU has no native bf16."
    return table(["contender", *(f"{kind} ms" for kind in KINDS), "times bare"], lines) + note


def _passes(precision: str) -> Iterator[None]:
    step = step_of(start(CPU, random_images("cifar10", 100, 10), dataset="cifar10", precision=precision, lr=1e-3))
    views, mask = np.ones((64, 3), np.int64), torch.zeros(10)
    stream, both = Batch(np.arange(32), views[:32], mask), Batch(np.arange(64), views, mask, np.arange(32))
    step.train(both)
    yield None
    for _ in range(ROUNDS):
        for work in (partial(step.train, stream), partial(step.train, both), partial(step.score_stream, stream)):
            work()
            yield None


def _count_passes() -> Counter[str]:
    """Put the run's ids through the real reservoir. What gets scored depends on its draws, not on the scores.

    Testing and the buffer's features are counted as scoring passes too.
    """
    counts: Counter[str] = Counter()
    buffer, random = Buffer(500, 50_000, None, CPU.device), np.random.default_rng(0)

    def rescore(draws: np.random.Generator) -> np.ndarray:
        counts["scoring"] += 16
        return random.random(buffer.size)

    alpha = Alpha(AlphaSettings(alpha=0.75, auto_alpha=False), 32, is_masked=True)
    reservoir = Reservoir(buffer, AdmitLowLosses(alpha), evict_bifold, rescore)
    for task in range(5):
        for epoch in range(0, 50, 2):
            batches = np.split(random.permutation(10_000) + 10_000 * task, range(32, 10_000, 32))
            reservoir.begin_epoch(task, [Batch(ids) for ids in batches], partial(_generator, task, epoch))
            for step, batch in enumerate(batches):
                counts.update(["forgetting", "replay"])
                if reservoir.wants(step):
                    counts["scoring"] += 1
                    reservoir.offer(Offer(step, batch, torch.from_numpy(random.random(len(batch))), torch.empty(0)))
                reservoir.end_step(step, buffer_is_replayed=False)
        counts["scoring"] += (2000 * (task + 1) + 500) // 32
    return counts


def _generator(task: int, epoch: int, source: Source) -> np.random.Generator:
    return generator(0, source, task, epoch)
