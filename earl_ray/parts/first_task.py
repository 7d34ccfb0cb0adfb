"""For methods that fit a head to features that no longer change."""

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.loop import ReplayLoop
from earl_ray.learn.state import Stateful
from earl_ray.protocol.stream import Task


class LearnsFeaturesOnce(Learner):
    """A backbone that can learn does so until the head has samples, which is on the first task only."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._loop = ReplayLoop(bench)
        self._features_learn = any(each.requires_grad for each in bench.model.features.parameters())

    def head_has_samples(self) -> bool:
        """Whether the head has been fitted to any features."""
        raise NotImplementedError

    def tensors(self) -> Stateful:
        return self._loop.tensors()

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if self._features_learn and not self.head_has_samples():
            return self._loop.run_epoch(task, index, random)
        return Epoch(task.index, index)
