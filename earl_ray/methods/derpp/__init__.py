"""DER (Buzzega et al., 2020) replays the logits that a sample had when it entered. DER++ also replays labels."""

from dataclasses import dataclass, replace

from earl_ray.methods.earl import ER_ACE, with_earl
from earl_ray.settings.declarations import WEIGHT, setting
from earl_ray.settings.recipe import Part, ReplayBatchSettings


@dataclass(frozen=True, kw_only=True)
class DerppSettings(ReplayBatchSettings):
    """The weights of the two replay losses."""

    derpp_alpha: float = setting("DER++'s weight on replayed logits", default=0.3, **WEIGHT)
    derpp_beta: float = setting("DER++'s weight on replayed labels", default=0.5, **WEIGHT)


@dataclass(frozen=True, kw_only=True)
class DerSettings(ReplayBatchSettings):
    """The weight of the replay loss."""

    der_alpha: float = setting("DER's weight on replayed logits", default=0.3, **WEIGHT)


DERPP = replace(
    ER_ACE,
    about="replay of labels and of stored logits (DER++)",
    revision=2,
    replay=Part("earl_ray.methods.derpp.replay:LogitAndLabelReplay", DerppSettings),
    masks_stream=False,
    stores_logits=True,
)
DER = replace(
    DERPP,
    about="replay of stored logits alone (DER)",
    revision=1,
    replay=Part("earl_ray.methods.derpp.replay:LogitReplay", DerSettings),
)
EARL_DERPP = with_earl(DERPP, "DER++ with amnesic replay, alpha admission and bi-fold eviction")
