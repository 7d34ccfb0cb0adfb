"""The learner of the nearest class mean."""

from earl_ray.learn.bench import Random
from earl_ray.parts.first_task import LearnsFeaturesOnce
from earl_ray.parts.nearest_mean import add_to_means, class_sums
from earl_ray.protocol.stream import Task


class NearestClassMean(LearnsFeaturesOnce):
    """Adds each task's samples to the means."""

    def head_has_samples(self) -> bool:
        return bool(class_sums(self.bench).any())

    def end_task(self, task: Task, random: Random) -> None:
        add_to_means(self.bench, task.sample_ids)
