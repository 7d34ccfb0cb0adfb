"""Ranking the training labels by how likely each is wrong. It reads no true label and no test sample.

A label is judged by a leave-one-out prediction: what a ridge head on fixed features would say of the sample had it
never seen it. A trained network's own features are not used, because they have memorised the labels.
"""

import copy
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from earl_ray.learn.base import Epoch
from earl_ray.protocol.stream import Stream
from earl_ray.trust.noise_rate import noise_rate
from earl_ray.trust.suspects import audit_table, judge_labels


class Audit(NamedTuple):
    """A ranking of the training labels. The arrays are from the most suspect sample to the least."""

    ids: np.ndarray
    suggestions: np.ndarray
    scores: np.ndarray  # the share of the samples that are less suspect
    probability_wrong: np.ndarray
    noise_rate: float
    purity: float | None  # of the buffer, if there is one

    def as_table(self, labels: np.ndarray, class_names: Sequence[str]) -> pd.DataFrame:
        """The `audit_table`, for these labels by sample id."""
        names = np.array(class_names, object)
        return audit_table(
            self.ids, names[labels[self.ids]], names[self.suggestions], self.scores, self.probability_wrong
        )


class Auditor:
    """Collects each sample's losses while a model trains, and ranks the labels afterwards.

    Attributes:
        ids: The samples that it ranks, task by task.
        repeats_rows: Whether every task has all samples. Each label is then ranked once, as the first task shows it.
        losses: For ordinary epochs and for forgetting ones: each sample's summed loss, and how many that sums.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.repeats_rows = stream.repeated_rows is not None
        tasks = stream.tasks[:1] if self.repeats_rows else stream.tasks
        self.ids = np.concatenate([task.sample_ids for task in tasks])
        self._tasks = np.repeat(np.arange(len(tasks)), [len(task.sample_ids) for task in tasks])
        self.losses = torch.zeros(2, 2, stream.repeated_rows or len(stream.labels), dtype=torch.float32)

    def add_epoch(self, epoch: Epoch) -> None:
        """Count the losses that the samples had when they were trained on."""
        sums, counts = self.losses.numpy()[int(epoch.forgetting)]
        is_ranked = epoch.sample_ids < len(sums)
        sums[epoch.sample_ids[is_ranked]] += epoch.losses[is_ranked]
        counts[epoch.sample_ids[is_ranked]] += 1

    def thinned(self, most_samples: int) -> "Auditor":
        """One that ranks only evenly spaced samples, at most so many."""
        thinned, step = copy.copy(self), math.ceil(len(self.ids) / most_samples)
        thinned.ids, thinned._tasks = self.ids[::step], self._tasks[::step]
        return thinned

    def audit(
        self,
        held_out_logits: np.ndarray,
        buffer_ids: np.ndarray,
        input_hashes: np.ndarray,
        *,
        tasks_are_fixed: bool,
        has_classes_per_task: bool,
        uses_training_losses: bool,
    ) -> Audit:
        """Rank the labels, and estimate how many of them are wrong.

        Args:
            held_out_logits: For each of `ids`, the logits of a model that has not learnt its label.
            buffer_ids: The samples whose purity is estimated.
            input_hashes: For each of `ids`, a number that samples with equal inputs share.
            tasks_are_fixed: The data gives each sample its task, so wrong labels spread over a task's own classes.
            has_classes_per_task: No sample can belong to a class of another task.
            uses_training_losses: Whether a sample's mean loss in training counts as much as its held-out loss. A deep
                network may fit right labels early where fixed features cannot tell the classes apart.
        """
        labels = self._stream.labels[self.ids]
        is_seen, is_rival = self._classes_by_task(held_out_logits.shape[1], tasks_are_fixed)
        is_possible = is_rival if has_classes_per_task else is_seen
        logits = np.where(is_possible[self._tasks], held_out_logits, -np.inf)
        suggestions, probability_wrong, _ = judge_labels(logits, labels)

        held_out_losses = torch.from_numpy(logits).logsumexp(1).numpy() - logits[np.arange(len(labels)), labels]
        if uses_training_losses:
            suspicion = _standardised(held_out_losses) + self._training_losses()
            # The probabilities follow the ranking, so that the two never disagree.
            probability_wrong[suspicion.argsort()] = np.sort(probability_wrong)
        else:
            suspicion = held_out_losses
        order = np.lexsort((-suspicion, -probability_wrong))

        rate = noise_rate(logits, labels, is_rival[self._tasks], input_hashes)
        likely_wrong = self.ids[order[: round(rate * len(order))]]
        purity = 1 - float(np.isin(self._stream.rows_of(buffer_ids), likely_wrong).mean()) if len(buffer_ids) else None
        scores = np.arange(len(order))[::-1] / len(order)
        return Audit(self.ids[order], suggestions[order], scores, probability_wrong[order], rate, purity)

    def _classes_by_task(self, classes: int, tasks_are_fixed: bool) -> tuple[np.ndarray, np.ndarray]:
        """Two masks by task and class: all classes with samples, and those that a wrong label can have come from."""
        stream = self._stream
        is_own = np.zeros((len(stream.tasks), classes), bool)
        is_own[self._tasks, stream.labels[self.ids]] = True
        is_seen = np.broadcast_to(is_own.any(0), is_own.shape)
        has_rivals_of_its_own = tasks_are_fixed & (is_own.sum(1, keepdims=True) > 1)
        return is_seen, np.where(has_rivals_of_its_own, is_own, is_seen)

    def _training_losses(self) -> np.ndarray:
        """Each sample's mean loss, standardised within its task. Forgetting epochs show most, so only they count."""
        had_forgetting_epochs = bool(self.losses[1].any())
        sums, counts = self.losses.numpy()[int(had_forgetting_epochs)][:, self.ids]
        means = sums / np.maximum(1, counts)
        for task in np.unique(self._tasks):
            means[self._tasks == task] = _standardised(means[self._tasks == task])
        return means


def _standardised(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)
