"""GDumb (Prabhu et al., 2020): the stream only fills the buffer. Its consolidation then trains a new network."""

from dataclasses import dataclass

from earl_ray.errors import InputError
from earl_ray.parts.consolidation import buffer_lr
from earl_ray.settings.declarations import Context, same_as
from earl_ray.settings.recipe import LABEL_REPLAY, OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class GDumbSettings(OwnSettings):
    """It has none but those of its consolidation, which it cannot do without."""

    def check(self, context: Context) -> None:
        if context["consolidation"] == "none":
            raise InputError("consolidation: gdumb learns only while it consolidates, so none would learn nothing.")


def _default_lr(context: Context) -> float:
    """By the rule that `consolidation: fit` has for `consolidation_lr`."""
    return buffer_lr(context, context["momentum"])


GDUMB = Recipe(
    about="a class-balanced buffer, and a new network trained on it alone",
    revision=1,
    learner=Part("earl_ray.methods.gdumb.learner:GDumb", GDumbSettings),
    replay=LABEL_REPLAY,
    consolidation="fit",
    retrains_from_scratch=True,
    takes_stream_loss=False,
    takes_lr_schedule=False,
    relative_cost=0,
    defaults={
        "lr": _default_lr,
        "momentum": 0.9,
        "batch_size": 16,
        "weight_decay": 1e-6,
        "cutmix": 0.5,
        # It trains on nothing but its buffer, so the trial's own optimizer is that of its consolidation.
        "consolidation_lr": same_as("lr"),
        "consolidation_momentum": same_as("momentum"),
        "consolidation_batch_size": same_as("batch_size"),
    },
)
