"""The head and the learner of earl_plus."""

from dataclasses import replace

import numpy as np
import torch

from earl_ray.backbones import Classifier
from earl_ray.backbones.gaussians import GaussianClassifier, merge
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators, chunks
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.loop import StreamBatcher
from earl_ray.learn.state import Stateful
from earl_ray.learn.step import Step
from earl_ray.methods.earl_plus import ClassCovarianceSettings
from earl_ray.parts.admission import AlphaSettings
from earl_ray.parts.admission.auto_alpha import Alpha
from earl_ray.parts.eviction.by_class import refill_balanced
from earl_ray.parts.gaussian_head import FEATURES_AT_ONCE, GaussianFitter
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source, generator
from earl_ray.settings.trial import Settings

# These three were chosen on validation data.
# The least weight of the newest epoch in a sample's running probability.
_NEWEST_EPOCH_WEIGHT = 0.25
# The ridge of the regression that maps old features to new, as a share of their mean variance.
_DRIFT_RIDGE = 0.1
# How far a class's own covariance counts beside the shared one in a prediction.
_OWN_COVARIANCE_WEIGHT = 0.4
# No sample weighs exactly 0, so that a class always has a mean.
_LEAST_WEIGHT = 1e-6
# Keeps the drift regression solvable if the old features are constant.
_LEAST_RIDGE = 1e-12


def with_gaussian_head(model: Classifier, settings: Settings) -> Classifier:
    """The model's features under Gaussians. On fixed features, each also has a covariance of its own."""
    return GaussianClassifier(model, settings.of(ClassCovarianceSettings).shape_rank)


class EarlPlus(Learner):
    """A backbone that can learn trains as in ER-ACE. On fixed features nothing trains, and only the head is fitted."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        settings = self.settings
        self.step = Step(bench)
        self._stream = StreamBatcher(bench, self.step)
        self._fitter = GaussianFitter(bench)
        self._alpha = Alpha(settings.of(AlphaSettings), settings.batch_size, is_masked=True)
        self._shrinkage = settings.of(ClassCovarianceSettings).shrinkage
        # By sample id: a running mean of the probability of its label. It does the job of EARL's forgetting epochs.
        self._trust = np.zeros(len(bench.labels), np.float32)
        self._backbone_before_task = bench.model.features
        if self._fitter.features_learn:
            self._backbone_before_task = bench.new_model(generator(settings.seed, Source.METHOD)).features

    def tensors(self) -> dict[str, Stateful]:
        return {
            "optimizer": self.step.optimizer_state,
            "seen_classes": self._stream.is_seen,
            "trust": self._trust,
            "backbone_before_task": self._backbone_before_task if self._fitter.features_learn else {},
            **self._alpha.tensors(),
        }

    def carried(self) -> dict[str, Stateful]:
        return {name: each for name, each in self.tensors().items() if name not in ("trust", "backbone_before_task")}

    def know(self, classes: np.ndarray) -> None:
        super().know(classes)
        self._stream.is_seen[classes] = True

    def begin_task(self, task: Task, random: Random) -> None:
        if self._fitter.features_learn:
            self._backbone_before_task.load_state_dict(self.bench.model.features.state_dict())

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if not self._fitter.features_learn or not len(task.sample_ids):
            return Epoch(task.index, index)
        order, batches = self._stream.epoch(task, random)
        replay = self._stream.replay_draws(len(batches), random)
        assert replay
        outputs = [self.step.train(replay.appended_to(batch)) for batch in batches]
        losses, logits = (torch.cat(each) for each in zip(*outputs, strict=True))

        # The softmax is over the whole head, so a sample that really is of an earlier class gets a low probability.
        labels = upload(self.bench.labels[order, None], logits.device)
        probabilities = finite(logits.softmax(1).gather(1, labels)[:, 0].cpu().numpy())
        self._trust[order] += max(_NEWEST_EPOCH_WEIGHT, 1 / (index + 1)) * (probabilities - self._trust[order])

        epoch = Epoch(task.index, index, order, finite(losses.cpu().numpy()))
        self._alpha.end_epoch(task, epoch)
        entered = self._refill(task, random(Source.EVICTION))
        return replace(epoch, admissions=entered, alpha=self._alpha.value)

    def end_task(self, task: Task, random: Random) -> None:
        fitter, head = self._fitter, self._fitter.head
        has_samples = len(task.sample_ids) > 0
        if fitter.features_learn and has_samples and head.counts.any():
            self._follow_drift(np.union1d(task.sample_ids, self.buffer.ids))
        fitter.add_task(task)
        # The fewer the samples for each feature, the noisier their covariance.
        samples_per_feature = float(head.counts.sum()) / head.in_features
        head.fit(max(self._shrinkage, 1 / (1 + samples_per_feature)))
        if has_samples and not fitter.features_learn:
            self._add_class_covariances(task)
            self._refill(task, random)
        if head.rank and head.own_counts.any():
            head.fit_class_covariances(self._shrinkage, _OWN_COVARIANCE_WEIGHT)

    def _refill(self, task: Task, random: Random) -> int:
        """Draw the task's entries anew, from the share of each class that is trusted most."""
        labels = self.bench.labels[task.sample_ids]
        candidates = []
        for label in np.unique(labels):
            ids = task.sample_ids[labels == label]
            count = max(1, round((1 - self._alpha.value) * len(ids)))
            candidates.append(ids[np.argsort(-self._trust[ids], kind="stable")[:count]])
        self.buffer.keep_only(self.buffer.tasks != task.index)
        return refill_balanced(self.bench, np.concatenate(candidates), task.index, random)

    def _follow_drift(self, ids: np.ndarray) -> None:
        """Move the Gaussians by the affine map that best takes these samples' features from before the task to now."""
        fitter, head = self._fitter, self._fitter.head
        width = 2 * head.in_features
        count, mean, scatter = (head.means.new_zeros(shape) for shape in ((), width, (width, width)))
        for some in chunks(ids, FEATURES_AT_ONCE):
            before = fitter.embed(self._backbone_before_task, some)
            change = fitter.embed(self.bench.model.features, some) - before
            merge(count, mean, scatter, torch.cat([before, change], 1), before.new_ones(len(some)))
        means, covariance = follow_drift(head.means, head.scatter / head.counts.sum(), mean, scatter / count)
        head.means.copy_(means)
        head.scatter.copy_(covariance * head.counts.sum())

    def _add_class_covariances(self, task: Task) -> None:
        """Mislabelled samples distort a covariance far more than a mean, so each counts as far as it is trusted."""
        head = self._fitter.head
        task_classes = upload(task.classes, self.bench.device)
        if head.rank and not head.basis.any():
            head.choose_basis()
        for label, ids, features in self._fitter.by_class(task):
            logits = torch.addmm(head.bias, features, head.weight.T)
            probabilities = (logits[:, label] - logits[:, task_classes].logsumexp(1)).exp()
            self._trust[ids] = probabilities.cpu().numpy()
            # A label that is as likely as a guess counts half.
            weights = probabilities / (probabilities + 1 / len(task_classes)) + _LEAST_WEIGHT
            head.add_to_class_covariance(label, features, weights)


def follow_drift(
    means: torch.Tensor, covariance: torch.Tensor, joint_mean: torch.Tensor, joint_covariance: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """The class means and their covariance, after the features have changed.

    The joint moments are those of some samples' old features followed by their change. A ridge regression predicts the
    change from the old features. What it misses widens the covariance.
    """
    width = means.shape[1]
    joint = joint_covariance.double()
    of_old, crossed, of_change = joint[:width, :width], joint[:width, width:], joint[width:, width:]
    identity = torch.eye(width).to(joint)
    ridge = _DRIFT_RIDGE * of_old.diagonal().mean() + _LEAST_RIDGE
    slope = torch.linalg.solve(of_old + ridge * identity, crossed)
    missed = of_change - crossed.T @ slope - slope.T @ crossed + slope.T @ of_old @ slope
    moved_means = means + joint_mean[width:] + (means - joint_mean[:width]).double() @ slope
    return moved_means, (identity + slope).T @ covariance.double() @ (identity + slope) + missed
