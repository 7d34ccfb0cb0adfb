"""GEM (Lopez-Paz and Ranzato, 2017) and A-GEM (Chaudhry et al., 2019): no step may raise the loss on the buffer."""

from dataclasses import dataclass, replace

from earl_ray.methods.earl import ER_ACE
from earl_ray.settings.declarations import WEIGHT, Context, setting
from earl_ray.settings.recipe import OwnSettings, Part, ReplayBatchSettings


@dataclass(frozen=True, kw_only=True)
class GemSettings(OwnSettings):
    """Of GEM's projection."""

    gem_gamma: float = setting("least share of each earlier task's gradient in a projected step", default=0.5, **WEIGHT)

    def extra_work(self, context: Context, samples: int) -> float:
        # Each step passes over the buffer, which is half full on average.
        return samples * (context["epochs"] or 1) / context["batch_size"] * context["buffer_size"] / 2


AGEM = replace(
    ER_ACE,
    about="steps projected so that the loss on a batch from the buffer does not rise (A-GEM)",
    revision=1,
    replay=Part("earl_ray.methods.gem.projections:NoReplayLoss"),
    terms=(Part("earl_ray.methods.gem.projections:AveragedGem", ReplayBatchSettings),),
    masks_stream=False,
    eviction="per_task",
)
GEM = replace(
    AGEM,
    about="steps projected so that no earlier task's loss on the buffer rises (GEM)",
    terms=(Part("earl_ray.methods.gem.projections:Gem", GemSettings),),
)
