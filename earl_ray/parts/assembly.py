"""From a recipe to its learner, with the parts that act at task ends."""

from earl_ray.errors import InputError
from earl_ray.learn.base import Learner, TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.terms import LossTerms
from earl_ray.learn.userterm import UserTerm
from earl_ray.protocol.stream import Task
from earl_ray.settings.recipe import Part
from earl_ray.settings.registry import chosen_parts

_BUFFER_MEANS = Part("earl_ray.parts.nearest_mean:BufferMeans")


def build_learner(bench: Bench) -> Learner:
    """The recipe's learner.

    After its own parts run the consolidation, the task parts and a user's `end_task`, which may all train. The terms
    of the loss and the buffer's means come last, so that they see the weights that the task ends with.
    """
    recipe, settings = bench.recipe, bench.settings
    terms = [part.build(bench) for part in recipe.terms]
    if "extra_loss" in recipe.user_parts:
        terms.append(UserTerm(recipe.user_parts["extra_loss"], bench))
    bench.loss_terms = LossTerms(bench, terms) if terms else None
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
    if bench.loss_terms:
        added.append(bench.loss_terms)
    if settings.predict_by == "buffer_means":
        if bench.has_own_predictor:
            raise InputError(f"predict_by: {settings.method} sets bench.predictor itself. Leave predict_by unset.")
        added.append(_BUFFER_MEANS.build(bench))
    learner.parts = [*learner.parts, *added]
    return learner


class _UsersTaskEnd(TaskPart):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._function = bench.recipe.user_parts["end_task"].bound(bench.settings.own)

    def end_task(self, task: Task, random: Random) -> None:
        self._function(self._bench, task, random)
