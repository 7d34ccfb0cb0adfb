"""GDumb's learner."""

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Random
from earl_ray.parts.eviction.by_class import refill_balanced
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source


class GDumb(Learner):
    """Fills a balanced buffer, and gives the consolidation a new network at each task's end."""

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if index > 0:
            return Epoch(task.index, index)
        # GDumb's greedy sampler keeps a uniform draw of each class from a shuffled stream. So that is drawn directly.
        entered = refill_balanced(self.bench, task.sample_ids, task.index, random(Source.EVICTION))
        return Epoch(task.index, index, admissions=entered)

    def end_task(self, task: Task, random: Random) -> None:
        self.bench.model.load_state_dict(self.bench.new_model(random).state_dict())
