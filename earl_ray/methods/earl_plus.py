"""This project's own method: replay from a clean, balanced buffer, and Gaussians that remember all the rest.

Random wrong labels pull every class mean towards one centre, which hardly moves the boundaries between them. So the
head is fitted to all samples, and is carried along as the features drift.
"""

import numpy as np
import torch

from earl_ray.backbones.gaussians import merge
from earl_ray.data.stream import Task
from earl_ray.learn.autoalpha import Alpha
from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.selection import Balanced
from earl_ray.methods.slda import Slda, in_chunks
from earl_ray.randomness import Source, generator

_NEWEST_EPOCH, _RIDGE, _SHAPE_WEIGHT = 0.25, 0.1, 0.4


class EarlPlus(Slda):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.parts = []
        # By sample id: a running mean of the probability of its label, which stands in for forgetting epochs.
        self._trust = np.zeros(len(bench.labels), np.float32)
        self._alpha, self._before = Alpha(bench), bench.model.features
        if self.features_learn:
            self._before = bench.new_model(generator(self.settings.seed, Source.METHOD)).features

    def tensors(self) -> list[torch.Tensor]:
        before = self._before.state_dict().values() if self.features_learn else ()
        return [*super().tensors(), torch.from_numpy(self._trust), self._alpha.state, *before]

    def begin_task(self, task: Task, random: Random) -> None:
        if self.features_learn:
            self._before.load_state_dict(self.bench.model.features.state_dict())

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if not self.features_learn or not len(task.sample_ids):
            return Epoch(task.index, index)
        order, replay = random(Source.STREAM_ORDER).permutation(task.sample_ids), self._replay_draws(random)
        assert replay
        outputs = [self.step.train(replay.appended_to(batch)) for batch in self._stream(task, order, random)]
        losses, logits = (torch.cat(each) for each in zip(*outputs, strict=True))
        # Over the whole head, so that a sample of an earlier class shows as one.
        shares = logits.softmax(1).gather(1, upload(self.bench.labels[order, None], logits.device))[:, 0]
        self._trust[order] += max(_NEWEST_EPOCH, 1 / (index + 1)) * (finite(shares.cpu().numpy()) - self._trust[order])
        read = finite(losses.cpu().numpy())
        self._alpha.observe(task, index, read)
        admitted = self._refill(task, random(Source.EVICTION))
        return Epoch(task.index, index, order, read, admitted, alpha=self._alpha.value)

    def end_task(self, task: Task, random: Random) -> None:
        gaussians = self.gaussians
        if self.features_learn and gaussians.counts.any() and len(task.sample_ids):
            self._follow_drift(np.union1d(task.sample_ids, self.buffer.ids))
        self.add_to_gaussians(task)
        # The fewer the samples for each feature, the less their covariance can be believed.
        shrinkage = max(self.settings.shrinkage or 0, 1 / (1 + float(gaussians.counts.sum()) / gaussians.in_features))
        gaussians.fit(shrinkage)
        if not self.features_learn and len(task.sample_ids):
            self._add_shapes(task)
            self._refill(task, random)
        if gaussians.rank and gaussians.own_counts.any():
            gaussians.fit_shapes(self.settings.shrinkage or 0, _SHAPE_WEIGHT)

    def _refill(self, task: Task, random: Random) -> int:
        """The task's entries are drawn anew, from the share of each class that is trusted most."""
        labels, alpha, candidates = self.bench.labels[task.sample_ids], self._alpha.value or 0, []
        for label in np.unique(labels):
            ids = task.sample_ids[labels == label]
            candidates.append(
                ids[np.argsort(-self._trust[ids], kind="stable")[: max(1, round((1 - alpha) * len(ids)))]]
            )
        self.buffer.keep_only(self.buffer.tasks != task.index)
        return Balanced(self.bench).update(np.concatenate(candidates), task.index, random)

    def _follow_drift(self, ids: np.ndarray) -> None:
        """Move the Gaussians by the affine map that best takes these samples' features from before the task to now."""
        gaussians, width = self.gaussians, self.gaussians.in_features
        count, mean, scatter = (gaussians.means.new_zeros(shape) for shape in ((), 2 * width, (2 * width, 2 * width)))
        for some in in_chunks(ids):
            before = self.embed(self._before, some)
            both = torch.cat([before, self.embed(self.bench.model.features, some) - before], 1)
            merge(count, mean, scatter, both, both.new_ones(len(both)))
        means, moved = follow_drift(gaussians.means, gaussians.scatter / gaussians.counts.sum(), mean, scatter / count)
        gaussians.means.copy_(means)
        gaussians.scatter.copy_(moved * gaussians.counts.sum())

    def _add_shapes(self, task: Task) -> None:
        """Unlike a mean, a class's own shape is ruined by strangers, so samples count as far as they are trusted."""
        gaussians, own = self.gaussians, upload(task.classes, self.bench.device)
        if gaussians.rank and not gaussians.basis.any():
            centred = (gaussians.means - gaussians.counts @ gaussians.means / gaussians.counts.sum()).double()
            total = gaussians.scatter + (centred.T * gaussians.counts) @ centred
            gaussians.basis.copy_(torch.linalg.eigh(total).eigenvectors[:, -gaussians.rank :])
        for label, ids, features in self.by_class(task):
            logits = torch.addmm(gaussians.bias, features, gaussians.weight.T)
            shares = (logits[:, label] - logits[:, own].logsumexp(1)).exp()
            self._trust[ids] = shares.cpu().numpy()
            gaussians.add_shape(label, features, shares / (shares + 1 / len(own)) + 1e-6)


def follow_drift(
    means: torch.Tensor, covariance: torch.Tensor, joint_mean: torch.Tensor, joint_covariance: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The joint moments are of the old features followed by their change. What the map misses widens the covariance."""
    width, joint = means.shape[1], joint_covariance.double()
    of_old, crossed, of_change = joint[:width, :width], joint[:width, width:], joint[width:, width:]
    eye = torch.eye(width).to(joint)
    slope = torch.linalg.solve(of_old + (_RIDGE * of_old.diagonal().mean() + 1e-12) * eye, crossed)
    missed = of_change - crossed.T @ slope - slope.T @ crossed + slope.T @ of_old @ slope
    moved = means + joint_mean[width:] + (means - joint_mean[:width]).double() @ slope
    return moved, (eye + slope).T @ covariance.double() @ (eye + slope) + missed
