"""The settings with which a model goes on learning."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from earl_ray.errors import InputError
from earl_ray.model.architecture import Architecture
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.checks import check_method
from earl_ray.settings.trial import OPTIMIZER_SETTINGS, Settings


def settings_for_update(architecture: Architecture, changes: Mapping[str, Any], has_buffer: bool) -> Settings:
    """Its own with these changes. Refuses to go on learning where that would fail or forget."""
    old, recipe = architecture.settings, architecture.code.recipe
    shortest = min(DATASETS[old.dataset].task_epochs, default=None)
    settings = replace(old, **{"epochs": old.epochs or shortest, "workers": 1, **changes})
    if not recipe.takes_gradient_steps and (unused := sorted(changes.keys() & {"epochs", *OPTIMIZER_SETTINGS})):
        raise InputError(f"{unused[0]}: {settings.method} learns in one pass, with no optimizer. Leave it unset.")
    if not recipe.updatable:
        raise InputError(f"{settings.method} keeps more than an export holds, so it cannot be updated. earl can.")
    needs_buffer = recipe.needs_buffer_on_fixed_features or not settings.has_fixed_features
    if settings.buffer_size and needs_buffer and not has_buffer:
        raise InputError(
            "The model was exported without its buffer, so an update would forget the old classes. "
            "Export it with its buffer."
        )
    check_method(settings, replace(DATASETS["custom"], kind=architecture.sample_format.kind), recipe)
    return settings
