"""Second-split forgetting time (Maini et al., 2022; EARL's Appendix B). A measurement, not a way to learn."""

from dataclasses import dataclass

from earl_ray.errors import InputError
from earl_ray.settings.declarations import Context
from earl_ray.settings.recipe import OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class SecondSplitSettings(OwnSettings):
    """It has none of its own, and needs two epochs."""

    def check(self, context: Context) -> None:
        if context["epochs"] == 1:
            raise InputError("epochs: second_split needs at least one for each of its two halves.")


SECOND_SPLIT = Recipe(
    about="joint on two halves in turn, to measure when each kind of label is forgotten",
    revision=2,
    learner=Part("earl_ray.methods.second_split.learner:SecondSplit", SecondSplitSettings),
    merges_tasks=True,
    updatable=False,
)
