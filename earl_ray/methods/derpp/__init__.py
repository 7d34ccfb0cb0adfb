"""DER++ (Buzzega et al., 2020): replay of the logits that a sample had when it entered, and of labels."""

from dataclasses import dataclass, replace

from earl_ray.methods.earl import ER_ACE, with_earl
from earl_ray.settings.declarations import WEIGHT, setting
from earl_ray.settings.recipe import OwnSettings, Part


@dataclass(frozen=True, kw_only=True)
class DerppSettings(OwnSettings):
    """The weights of the two replay losses."""

    derpp_alpha: float = setting("DER++'s weight on replayed logits", default=0.3, **WEIGHT)
    derpp_beta: float = setting("DER++'s weight on replayed labels", default=0.5, **WEIGHT)


DERPP = replace(
    ER_ACE,
    about="replay of labels and of stored logits (DER++)",
    revision=2,
    replay=Part("earl_ray.methods.derpp.replay:LogitReplay", DerppSettings),
    masks_stream=False,
    stores_logits=True,
)
EARL_DERPP = with_earl(DERPP, "DER++ with amnesic replay, alpha admission and bi-fold eviction")
