"""The settings of a supervised stage, which SPR, CNLL and Co2L each have. Imports no torch."""

from typing import Any

from earl_ray.settings.declarations import COUNT, POSITIVE, setting


def finetune_epochs(default: Any) -> Any:
    """Declares the setting of this name."""
    return setting("epochs of the supervised stage of spr, cnll and co2l", default=default, **COUNT)


def finetune_lr(default: Any) -> Any:
    """Declares the setting of this name."""
    return setting("learning rate of the supervised stage of spr, cnll and co2l", default=default, **POSITIVE)
