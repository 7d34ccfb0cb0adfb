"""Learning without Forgetting (Li and Hoiem, 2017): the previous model is distilled on the new task's samples."""

from dataclasses import dataclass

from earl_ray.settings.declarations import POSITIVE, WEIGHT, setting
from earl_ray.settings.recipe import OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class LwfSettings(OwnSettings):
    """The defaults are the paper's."""

    lwf_alpha: float = setting("LwF's weight on distillation", default=1.0, **WEIGHT)
    lwf_temperature: float = setting("what LwF divides both models' logits by", default=2.0, **POSITIVE)


LWF = Recipe(
    about="distillation of the previous model on new samples, with no buffer (LwF)",
    revision=1,
    terms=(Part("earl_ray.methods.lwf.term:LearningWithoutForgetting", LwfSettings),),
    stream_classes="seen",
    relative_cost=1.5,
)
