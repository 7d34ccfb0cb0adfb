"""GDumb (Prabhu et al., 2020): the stream only fills the buffer. Its consolidation then trains a new network."""

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Random
from earl_ray.learn.selection import Balanced
from earl_ray.randomness import Source


class GDumb(Learner):
    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        # On a shuffled stream, greedy balancing keeps a uniform draw of each class, so one draw stands for the pass.
        entered = Balanced(self.bench).update(task.sample_ids, task.index, random(Source.EVICTION)) if index == 0 else 0
        return Epoch(task.index, index, admissions=entered)

    def end_task(self, task: Task, random: Random) -> None:
        self.bench.model.load_state_dict(self.bench.new_model(random).state_dict())
