"""An adaptation of CLTR (Li, Guo and Wang, 2026) to replay. Each weight is a clean part plus a noisy part."""

from dataclasses import dataclass

from earl_ray.settings.declarations import WEIGHT, setting
from earl_ray.settings.recipe import LABEL_REPLAY, OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class CltrSettings(OwnSettings):
    """The weights of the two penalties."""

    cltr_anchor: float = setting("CLTR's weight on moving the clean weights", default=0.01, **WEIGHT)
    cltr_decay: float = setting("CLTR's weight on the size of the noisy weights", default=1.0, **WEIGHT)


CLTR = Recipe(
    about="clean and noisy weight sets under time-varying penalties (an adaptation)",
    revision=2,
    learner=Part("earl_ray.methods.cltr.learner:Cltr", CltrSettings),
    replay=LABEL_REPLAY,
    several_workers=False,
    updatable=False,
    takes_stream_loss=False,
    relative_cost=2,
    defaults={"optimizer": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 1e-3},
)
