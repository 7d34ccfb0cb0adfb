"""Streaming LDA's head and learner."""

from earl_ray.backbones import Classifier
from earl_ray.backbones.gaussians import GaussianClassifier
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.loop import ReplayLoop
from earl_ray.learn.state import Stateful
from earl_ray.methods.slda import GaussianSettings
from earl_ray.parts.gaussian_head import GaussianFitter
from earl_ray.protocol.stream import Task
from earl_ray.settings.trial import Settings


def with_lda_head(model: Classifier, settings: Settings) -> Classifier:
    """The model's features under Gaussians that all share one covariance."""
    return GaussianClassifier(model, rank=0)


class Slda(Learner):
    """Adds each task to the head. A backbone that can learn does so on the first task only."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._loop = ReplayLoop(bench)
        self._fitter = GaussianFitter(bench)

    def tensors(self) -> Stateful:
        return self._loop.tensors()

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if self._fitter.features_learn and not self._fitter.head.counts.any():
            return self._loop.run_epoch(task, index, random)
        return Epoch(task.index, index)

    def end_task(self, task: Task, random: Random) -> None:
        self._fitter.add_task(task)
        self._fitter.head.fit(self.settings.of(GaussianSettings).shrinkage)
