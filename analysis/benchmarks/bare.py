"""The yardstick: forward, backward and SGD in eager fp32 PyTorch, on one batch that is already in memory."""

from collections.abc import Iterator, Sequence

import torch
import torch.nn.functional as F

from earl_ray.backbones import build_classifier
from earl_ray.settings.catalog import DATASETS


def bare_steps(dataset: str, backbone: str, slices: Sequence[Sequence[tuple[int, int]]]) -> Iterator[None]:
    """Each slice lists pairs of a batch size and a number of steps."""
    facts = DATASETS[dataset]
    assert facts.shape
    model = build_classifier(backbone, facts.shape, facts.classes, seed=0)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    inputs, labels = torch.rand(64, facts.shape[2], *facts.shape[:2]), torch.randint(facts.classes, (64,))

    def train(size: int, steps: int) -> None:
        batch, targets = inputs[:size], labels[:size]
        for _ in range(steps):
            optimizer.zero_grad()
            F.cross_entropy(model(batch), targets).backward()
            optimizer.step()

    train(32, 1)
    train(64, 1)
    yield None
    for work in slices:
        for size, steps in work:
            train(size, steps)
        yield None
