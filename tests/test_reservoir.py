"""Admission, the reservoir and eviction, against a scalar version and against probabilities worked out by hand."""

import numpy as np
import pytest
import torch

from earl_ray.learn.batches import Batch
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.policy import Admission, Offer
from earl_ray.parts.admission import AlphaSettings
from earl_ray.parts.admission.auto_alpha import Alpha
from earl_ray.parts.admission.rules import AdmitLowLosses
from earl_ray.parts.eviction.reservoir import Reservoir, evict_bifold, evict_uniformly
from earl_ray.randomness import Source, generator


def new_buffer(capacity, samples=1000):
    return Buffer(capacity, samples, None, torch.device("cpu"))


class Uncounted(AdmitLowLosses):
    """As a user's rule, it does not say ahead how many will pass."""

    def count(self, ids):
        return None

    def select(self, ids, scores):
        return low_losses(self.alpha).select(ids, scores)


def low_losses(alpha, rule=AdmitLowLosses):
    return rule(Alpha(AlphaSettings(alpha=alpha, auto_alpha=False), 32, is_masked=True))


def feed(
    buffer, batches, losses, *, alpha, eviction, task, epoch, seed=0, replayed=False, rescore=None, rule=AdmitLowLosses
):
    admission = Admission() if alpha is None else low_losses(alpha, rule)
    evict = evict_bifold if eviction == "bifold" else evict_uniformly
    reservoir = Reservoir(buffer, admission, evict, rescore or (lambda random: losses[buffer.ids]))
    reservoir.begin_epoch(task, [Batch(ids) for ids in batches], lambda source: generator(seed, source, task, epoch))
    offered = 0
    for step, batch in enumerate(batches):
        if reservoir.wants(step):
            reservoir.offer(Offer(step, batch, torch.tensor(losses[batch]), torch.zeros(len(batch), 1)))
            offered += 1
        reservoir.end_step(step, buffer_is_replayed=replayed)
    return offered


class ScalarBuffer:
    """The method's description, one sample at a time, with no batch skipped and nothing put off."""

    def __init__(self, capacity):
        self.capacity, self.entries, self.candidates = capacity, [], 0

    def epoch(self, batches, losses, *, alpha, eviction, task, epoch, seed):
        reservoir, evicting = (generator(seed, source, task, epoch) for source in (Source.RESERVOIR, Source.EVICTION))
        for batch in batches:
            passing = sorted(batch, key=lambda sample: losses[sample])[: round((1 - (alpha or 0)) * len(batch))]
            for sample in (sample for sample in batch if sample in passing):
                self.candidates += 1
                wins = reservoir.random() < self.capacity / self.candidates
                if any(held == sample for held, _ in self.entries):
                    continue
                if len(self.entries) < self.capacity:
                    self.entries.append((sample, task))
                elif wins:
                    slot = (
                        self.bifold(losses, task, evicting)
                        if eviction == "bifold"
                        else int(evicting.random() * self.capacity)
                    )
                    self.entries[slot] = (sample, task)

    def bifold(self, losses, task, random):
        current = [slot for slot, (_, entered) in enumerate(self.entries) if entered == task]
        from_current = random.random() < len(current) / self.capacity
        group = current if from_current else [slot for slot in range(self.capacity) if slot not in current]
        scores = [losses[self.entries[slot][0]] for slot in group]
        low, high = min(scores), max(scores)
        weights = [1.0] * len(group)
        if high > low:
            scaled = [(score - low) / (high - low) for score in scores]
            weights = scaled if from_current else [1 - score for score in scaled]
        point = random.random() * sum(weights)
        for slot, weight in zip(group, weights, strict=True):
            point -= weight
            if point < 0:
                return slot
        raise AssertionError


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("eviction", ["reservoir", "bifold"])
@pytest.mark.parametrize(
    ("alpha", "admit"), [(None, None), (0.5, AdmitLowLosses), (0.75, AdmitLowLosses), (0.75, Uncounted)]
)
def test_the_reservoir_agrees_with_a_scalar_version(alpha, admit, eviction, replayed):
    for seed, capacity in enumerate([1, 7, 60, 200]):
        random = np.random.default_rng(seed)
        buffer, scalar = new_buffer(capacity), ScalarBuffer(capacity)
        for task in range(3):
            for epoch in range(4):
                losses, order = random.exponential(size=1000), random.permutation(301) + 301 * task
                batches = np.split(order, range(32, 301, 32))
                rule = {"alpha": alpha, "eviction": eviction, "task": task, "epoch": epoch, "seed": seed}
                feed(buffer, batches, losses, replayed=replayed, rule=admit, **rule)
                scalar.epoch(batches, losses, **rule)
                assert list(zip(buffer.ids, buffer.tasks, strict=True)) == scalar.entries


def test_alpha_keeps_the_eight_lowest_of_32():
    scores = np.random.default_rng(0).permutation(32).astype(float)
    assert sorted(scores[low_losses(0.75).select(np.arange(32), scores)]) == list(range(8))


def eviction_shares(scores, tasks):
    buffer, random = new_buffer(len(scores)), np.random.default_rng(0)
    for slot, (score, task) in enumerate(zip(scores, tasks, strict=True)):
        buffer.put(slot, slot, task, score)
    slots = [evict_bifold(buffer, 1, random) for _ in range(10_000)]
    return np.bincount(slots, minlength=len(scores)) / len(slots)


def test_bifold_evicts_high_losses_of_the_current_task_and_low_ones_of_the_past():
    # Current, 3 of 7: scaled 0, 1/4, 1. Past, 4 of 7: one minus scaled is 1, 1/2, 1/2, 0.
    shares = eviction_shares([1, 2, 5, 10, 20, 20, 30], [1, 1, 1, 0, 0, 0, 0])
    np.testing.assert_allclose(shares, np.array([0, 0.6, 2.4, 2, 1, 1, 0]) / 7, atol=0.015)
    assert shares[0] == shares[6] == 0


def test_bifold_is_uniform_among_equal_scores():
    np.testing.assert_allclose(eviction_shares([3, 3, 3, 8], [1, 1, 1, 0]), 0.25, atol=0.015)


def test_the_reservoir_treats_early_and_late_samples_alike():
    held = []
    for seed in range(150):
        buffer = new_buffer(40)
        for task in range(4):
            batches = np.split(np.arange(100) + 100 * task, 10)
            feed(buffer, batches, np.zeros(400), alpha=None, eviction="reservoir", task=task, epoch=0, seed=seed)
        held += buffer.tasks.tolist()
    np.testing.assert_allclose(np.bincount(held) / len(held), 0.25, atol=0.02)


def test_late_batches_are_not_scored_and_rescoring_is_rare():
    buffer, losses, rescorings = new_buffer(400, 40_000), np.random.default_rng(0).random(40_000), []
    rule = {"alpha": 0.75, "eviction": "bifold", "task": 0}
    feed(buffer, np.split(np.arange(32_000), 1000), losses, epoch=0, **rule)
    buffer.candidates_seen = 100_000
    offered = feed(
        buffer,
        np.split(np.arange(32_000, 40_000), 250),
        losses,
        epoch=1,
        **rule,
        rescore=lambda random: (rescorings.append(1), losses[buffer.ids])[1],
    )
    assert 0 < offered < 20
    assert 0 < len(rescorings) <= 250 / 50
