"""From a recipe to its learner. The modules here are the parts and learners that EARL itself does not need."""

from collections.abc import Callable

from earl_ray.data.stream import Task
from earl_ray.learn.base import Learner, TaskPart
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.loop import Loop
from earl_ray.methods.cltr import Cltr
from earl_ray.methods.cnll import Cnll
from earl_ray.methods.co2l import Co2l
from earl_ray.methods.consolidation import build_consolidation
from earl_ray.methods.earl_plus import EarlPlus
from earl_ray.methods.gdumb import GDumb
from earl_ray.methods.idividemix import IDivideMix
from earl_ray.methods.second_split import SecondSplit
from earl_ray.methods.slca import Alignment
from earl_ray.methods.slda import Slda
from earl_ray.methods.spr import Spr


class _PromptsOfTask(TaskPart):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def begin_task(self, task: Task, random: Random) -> None:
        self._bench.model.features.begin_task(task.index)  # type: ignore[operator]


class _UsersTaskEnd(TaskPart):
    def __init__(self, bench: Bench) -> None:
        self._bench = bench

    def end_task(self, task: Task, random: Random) -> None:
        assert self._bench.recipe.end_task
        self._bench.recipe.end_task(self._bench, task, random)


_ADAPTERS: dict[str, Callable[[Bench], TaskPart]] = {"coda_prompt": _PromptsOfTask, "slca": Alignment}
_LEARNERS: dict[str, Callable[[Bench], Learner]] = {
    "loop": Loop,
    "second_split": SecondSplit,
    "gdumb": GDumb,
    "idividemix": IDivideMix,
    "spr": Spr,
    "cnll": Cnll,
    "cltr": Cltr,
    "co2l": Co2l,
    "slda": Slda,
    "earl_plus": EarlPlus,
}


def build_learner(bench: Bench) -> Learner:
    recipe = bench.recipe
    learner = (_LEARNERS[recipe.learner] if isinstance(recipe.learner, str) else recipe.learner)(bench)
    builders = (build_consolidation, _ADAPTERS.get(recipe.adapter or ""), recipe.end_task and _UsersTaskEnd)
    learner.parts = [*learner.parts, *filter(None, (build(bench) for build in builders if build))]
    return learner
