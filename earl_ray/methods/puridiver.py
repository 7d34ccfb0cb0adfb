"""PuriDivER (Bang et al., 2022): experience replay with an eviction and a consolidation of its own."""

from dataclasses import replace

from earl_ray.settings.recipe import BATCH_REPLAY, Recipe

PURIDIVER = Recipe(
    about="a buffer kept pure and diverse, and trained on semi-supervised at task ends",
    revision=2,
    replay=BATCH_REPLAY,
    joins_batches=True,
    admission="all",
    eviction="puridiver",
    consolidation="puridiver",
    defaults={"weight_decay": 1e-4},
)
PURIDIVER_ME = replace(
    PURIDIVER, about="PuriDivER that fills its buffer only in a task's first epoch", fills_in_first_epoch=True
)
