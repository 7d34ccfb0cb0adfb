"""Ranking the training labels by how likely each is wrong. It reads no true label and no test sample."""

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from earl_ray.backbones.gaussians import discriminant
from earl_ray.data.rowfile import RowFile
from earl_ray.data.stream import Stream
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.divergence import finite
from earl_ray.models.noise_rate import noise_rate
from earl_ray.randomness import Source, generator

_FOLDS, _WIDEST, _CHUNK, _SHRINKAGE = 10, 1024, 1024, 0.05
# The network has trained on the labels that it judges, and the discriminant has not.
_WEIGHT_OF_DISCRIMINANT = 3


class Audit(NamedTuple):
    """The arrays are from the most suspect sample to the least."""

    ids: np.ndarray
    suggestions: np.ndarray
    scores: np.ndarray  # the share of the samples that are less suspect
    noise_rate: float
    purity: float | None


class Auditor:
    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        # For other epochs and for forgetting ones: each sample's summed loss, and how many that sums.
        self.losses = torch.zeros(2, 2, len(stream.labels), dtype=torch.float32)

    def add_epoch(self, epoch: Epoch) -> None:
        sums, counts = self.losses.numpy()[int(epoch.forgetting)]
        sums[epoch.sample_ids] += epoch.losses
        counts[epoch.sample_ids] += 1

    def audit(self, learner: Learner, tasks_are_fixed: bool, has_classes_per_task: bool) -> Audit:
        stream, random = self._stream, generator(learner.settings.seed, Source.AUDIT)
        ids = np.concatenate([task.sample_ids for task in stream.tasks])
        tasks = np.repeat(np.arange(len(stream.tasks)), [len(task.sample_ids) for task in stream.tasks])
        is_own = np.zeros((len(stream.tasks), learner.bench.model.head.out_features), bool)
        for row, task in zip(is_own, stream.tasks, strict=True):
            row[np.intersect1d(task.classes, stream.labels)] = True
        is_seen = np.broadcast_to(is_own.any(0), is_own.shape)
        # Where the data fixes the tasks, wrong labels spread over a task's own classes.
        is_rival = np.where((is_own.sum(1) > 1)[:, None] & tasks_are_fixed, is_own, is_seen)
        is_possible = is_rival if has_classes_per_task else is_seen
        with tempfile.NamedTemporaryFile() as file:
            features, final_losses = _embed(learner, ids, Path(file.name), random)
            judged = cross_validate(features, stream.labels[ids], tasks, is_possible, is_rival, random)
        sums, counts = self.losses.numpy()[int(self.losses[1].any())][:, ids]
        evidence = _WEIGHT_OF_DISCRIMINANT * _standard(judged.losses)
        for task in np.unique(tasks):
            own = tasks == task
            evidence[own] += _standard(final_losses[own]) + _standard(sums[own] / np.maximum(1, counts[own]))
        order = np.argsort(-evidence, kind="stable")
        rate, held = noise_rate(judged.ranks, is_rival.sum(1)[tasks], judged.best, judged.margins), learner.buffer.ids
        purity = 1 - float(np.isin(held, ids[order[: round(rate * len(ids))]]).mean()) if len(held) else None
        return Audit(
            ids[order], judged.best[order], np.sort(evidence).searchsorted(evidence[order]) / len(ids), rate, purity
        )


class Judged(NamedTuple):
    losses: np.ndarray
    ranks: np.ndarray  # how many rivals are likelier than the label
    best: np.ndarray
    margins: np.ndarray  # by how much the best class's logit leads the next


def cross_validate(
    features: RowFile,
    labels: np.ndarray,
    tasks: np.ndarray,
    is_possible: np.ndarray,
    is_rival: np.ndarray,
    random: np.random.Generator,
) -> Judged:
    """Each sample under a linear discriminant that was fitted without it. The masks are by task and class."""
    folds = [np.sort(fold) for fold in np.array_split(random.permutation(len(labels)), min(_FOLDS, len(labels)))]
    classes, width = is_possible.shape[1], features.shape[1]
    origin = torch.from_numpy(features.take(folds[0][:_CHUNK])).mean(0)

    def chunks(rows: np.ndarray) -> Iterator[tuple[np.ndarray, torch.Tensor]]:
        for start in range(0, len(rows), _CHUNK):
            yield (some := rows[start : start + _CHUNK]), torch.from_numpy(features.take(some)) - origin

    sums, products = torch.zeros(len(folds), classes, width), torch.zeros(len(folds), width, width, dtype=torch.float64)
    for number, fold in enumerate(folds):
        for some, values in chunks(fold):
            sums[number].index_add_(0, torch.from_numpy(labels[some]), values.to(sums))
            products[number] += values.T @ values
    judged = Judged(*(np.zeros(len(labels), kind) for kind in (float, np.int64, np.int64, float)))
    for number, fold in enumerate(folds):
        counts = torch.from_numpy(np.bincount(np.delete(labels, fold), minlength=classes))
        means = (sums.sum(0) - sums[number]).double() / counts.clamp(min=1)[:, None]
        covariance = (products.sum(0) - products[number] - (means.T * counts) @ means) / max(1, int(counts.sum()))
        weights, bias = discriminant(means, covariance, _SHRINKAGE)
        for some, values in chunks(fold):
            logits = (values.double() @ weights.T + bias).masked_fill(
                torch.from_numpy(~is_possible[tasks[some]]), -torch.inf
            )
            own = logits.gather(1, torch.from_numpy(labels[some, None]))
            judged.losses[some], judged.ranks[some] = (
                logits.logsumexp(1) - own[:, 0],
                ((logits > own).numpy() & is_rival[tasks[some]]).sum(1),
            )
            top = logits.topk(min(2, classes)).values
            judged.best[some], judged.margins[some] = logits.argmax(1), top[:, 0] - top[:, -1]
    return judged


def _embed(learner: Learner, ids: np.ndarray, path: Path, random: np.random.Generator) -> tuple[RowFile, np.ndarray]:
    """The final features, on the disk and no wider than a covariance can afford, and the final losses."""
    bench, width, losses = learner.bench, learner.bench.model.head.in_features, []
    narrow = random.standard_normal((width, _WIDEST), np.float32) if width > _WIDEST else None
    with path.open("wb") as file, torch.no_grad():
        for start in range(0, len(ids), _CHUNK):
            features = finite(bench.network.embed(bench.inputs, some := ids[start : start + _CHUNK]))
            logits = learner.predictor.head(torch.from_numpy(features).to(bench.device))[:, bench.classes]
            losses.append(
                torch.nn.functional.cross_entropy(logits, bench.targets(some), reduction="none").cpu().numpy()
            )
            file.write((features if narrow is None else features @ narrow).astype(np.float32).tobytes())
    return RowFile(path, (len(ids), min(width, _WIDEST)), "float32"), np.concatenate(losses)


def _standard(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() + 1e-12)
