"""The methods, each a choice of parts for the one training loop."""

from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Recipe:
    about: str
    # Raise this whenever the method's numbers change: it is part of the trial id.
    revision: int = 1
    masks_stream: bool = False
    replay: Literal["labels", "logits"] | None = None
    amnesia: bool = False
    admission: str = "all"
    eviction: str = "reservoir"
    merges_tasks: bool = False


def with_earl(base: Recipe, about: str) -> Recipe:
    return replace(base, about=about, amnesia=True, admission="alpha", eviction="bifold")


_ER_ACE = Recipe(
    about="replay, with absent old classes masked out of the stream loss", masks_stream=True, replay="labels"
)
_DERPP = Recipe(about="replay of labels and of stored logits (DER++)", replay="logits")

RECIPES: dict[str, Recipe] = {
    "earl": with_earl(_ER_ACE, "ER-ACE with amnesic replay, alpha admission and bi-fold eviction"),
    "er_ace": _ER_ACE,
    "er": Recipe(about="plain experience replay from a reservoir", replay="labels"),
    "derpp": _DERPP,
    "earl_derpp": with_earl(_DERPP, "DER++ with amnesic replay, alpha admission and bi-fold eviction"),
    "finetune": Recipe(about="no memory: the lower bound"),
    "joint": Recipe(about="all tasks at once: the papers' Multitask", merges_tasks=True),
}
