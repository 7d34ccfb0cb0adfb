"""Eviction: what leaves a full buffer. Each choice is a whole `BufferPolicy`."""

from dataclasses import dataclass

from earl_ray.settings.declarations import setting
from earl_ray.settings.recipe import OwnSettings, Part


@dataclass(frozen=True, kw_only=True)
class RainbowSettings(OwnSettings):
    """Of Rainbow Memory's sampler."""

    rainbow_views: int = setting("distorted views that vote on a sample", default=12, ge=1, le=1000)


@dataclass(frozen=True, kw_only=True)
class PuriDivEREvictionSettings(OwnSettings):
    """Of PuriDivER's sampler."""

    puridiver_diversity: float = setting("most weight on diversity against purity", default=0.5, ge=0, le=1)


# Each builds a `BufferPolicy` from the bench, the step and the admission.
EVICTIONS = {
    "reservoir": Part("earl_ray.parts.eviction.reservoir:uniform"),
    "bifold": Part("earl_ray.parts.eviction.reservoir:bifold"),
    "lass": Part("earl_ray.parts.eviction.reservoir:lass"),
    "balanced": Part("earl_ray.parts.eviction.by_class:Balanced"),
    "per_task": Part("earl_ray.parts.eviction.by_class:PerTask"),
    "herding": Part("earl_ray.parts.eviction.samplers:Herding"),
    "rainbow": Part("earl_ray.parts.eviction.samplers:Rainbow", RainbowSettings, alters_inputs=True),
    "puridiver": Part("earl_ray.parts.eviction.samplers:PureAndDiverse", PuriDivEREvictionSettings),
}
