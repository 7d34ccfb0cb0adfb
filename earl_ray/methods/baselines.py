"""Plain experience replay, and the lower and upper bounds."""

from dataclasses import replace

from earl_ray.methods.earl import ER_ACE
from earl_ray.settings.recipe import Recipe

ER = replace(
    ER_ACE, about="plain experience replay from a reservoir", revision=3, masks_stream=False, joins_batches=True
)
FINETUNE = Recipe(about="no memory: the lower bound", revision=2)
JOINT = Recipe(about="all tasks at once: the papers' Multitask", revision=2, merges_tasks=True)
