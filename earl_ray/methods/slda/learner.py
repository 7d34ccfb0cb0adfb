"""Streaming LDA's head and learner."""

from earl_ray.backbones import Classifier
from earl_ray.backbones.gaussians import GaussianClassifier
from earl_ray.learn.bench import Bench, Random
from earl_ray.methods.slda import GaussianSettings
from earl_ray.parts.first_task import LearnsFeaturesOnce
from earl_ray.parts.gaussian_head import GaussianFitter
from earl_ray.protocol.stream import Task
from earl_ray.settings.trial import Settings


def with_lda_head(model: Classifier, settings: Settings) -> Classifier:
    """The model's features under Gaussians that all share one covariance."""
    return GaussianClassifier(model, rank=0)


class Slda(LearnsFeaturesOnce):
    """Adds each task to the head."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._fitter = GaussianFitter(bench)

    def head_has_samples(self) -> bool:
        return bool(self._fitter.head.counts.any())

    def end_task(self, task: Task, random: Random) -> None:
        self._fitter.add_task(task)
        self._fitter.head.fit(self.settings.of(GaussianSettings).shrinkage)
