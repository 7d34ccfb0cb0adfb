"""DivideMix (Li et al., 2020) on the task and a reservoir, as the EARL papers adapt it."""

from dataclasses import dataclass

from earl_ray.parts.admission import CleanThresholdSettings
from earl_ray.parts.consolidation import MixingSettings, warmup_epochs
from earl_ray.settings.declarations import scaled_epochs
from earl_ray.settings.recipe import LABEL_REPLAY, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class IDivideMixSettings(CleanThresholdSettings, MixingSettings):
    """DivideMix's own."""

    warmup_epochs: int = warmup_epochs(scaled_epochs(10))


IDIVIDEMIX = Recipe(
    about="DivideMix on the task and a reservoir (DividERMix)",
    revision=2,
    learner=Part("earl_ray.methods.idividemix.learner:IDivideMix", IDivideMixSettings),
    replay=LABEL_REPLAY,
    inputs=("images", "numbers", "skeletons"),
    several_workers=False,
    updatable=False,
    takes_stream_loss=False,
    relative_cost=5,
)
