"""Methods that pull each weight back to where the last task left it, in proportion to its importance.

Online EWC (Kirkpatrick et al., 2017; Schwarz et al., 2018) and Synaptic Intelligence (Zenke et al., 2017) differ in
how they measure that importance.
"""

from dataclasses import dataclass

from earl_ray.settings.declarations import POSITIVE, WEIGHT, setting
from earl_ray.settings.recipe import OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class EwcSettings(OwnSettings):
    """The defaults are those of Buzzega et al. (2020) for CIFAR-10."""

    ewc_lambda: float = setting("EWC's weight on its penalty", default=10.0, **WEIGHT)
    ewc_gamma: float = setting("share of the earlier tasks' Fisher information that EWC keeps", default=1.0, ge=0, le=1)


@dataclass(frozen=True, kw_only=True)
class SiSettings(OwnSettings):
    """The defaults are those of Buzzega et al. (2020) for CIFAR-10."""

    si_c: float = setting("SI's weight on its penalty", default=0.5, **WEIGHT)
    si_xi: float = setting("what SI adds to a weight's squared change before dividing by it", default=1.0, **POSITIVE)


EWC = Recipe(
    about="a penalty on moving weights, by their Fisher information, with no buffer (online EWC)",
    revision=1,
    terms=(Part("earl_ray.methods.anchored.penalties:OnlineEwc", EwcSettings),),
    updatable=False,
    relative_cost=1.5,
)
SI = Recipe(
    about="a penalty on moving weights, by how much each lowered the loss, with no buffer (SI)",
    revision=1,
    terms=(Part("earl_ray.methods.anchored.penalties:SynapticIntelligence", SiSettings),),
    updatable=False,
)
