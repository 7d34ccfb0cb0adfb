"""From a recipe to its learner, with the parts that act at task ends."""

from earl_ray.learn.base import Learner, TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.protocol.stream import Task
from earl_ray.settings.registry import chosen_parts


def build_learner(bench: Bench) -> Learner:
    """The recipe's learner. After its own parts run the consolidation, the task parts, and a user's `end_task`."""
    recipe, settings = bench.recipe, bench.settings
    if users := recipe.user_parts.get("learner"):
        learner = users.code(bench, **users.keywords(settings.own))
        bench.predictor.to(bench.device)
        if settings.save_model:
            bench.check_exportable()
    else:
        learner = recipe.learner.build(bench)
    consolidation = chosen_parts(settings.flat()).get("consolidation")
    added = [part.build(bench) for part in (consolidation, *recipe.task_parts) if part]
    if "end_task" in recipe.user_parts:
        added.append(_UsersTaskEnd(bench))
    learner.parts = [*learner.parts, *added]
    return learner


class _UsersTaskEnd(TaskPart):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._function = bench.recipe.user_parts["end_task"].bound(bench.settings.own)

    def end_task(self, task: Task, random: Random) -> None:
        self._function(self._bench, task, random)
