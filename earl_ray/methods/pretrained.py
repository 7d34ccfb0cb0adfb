"""What the methods for pretrained networks share."""

from dataclasses import replace
from typing import Any

from earl_ray.methods.earl import ER_ACE
from earl_ray.settings.dataset_facts import VIT
from earl_ray.settings.declarations import Context, setting


def _vit_for_images(context: Context) -> str:
    """ViT-B/16 for images, and the dataset's backbone for other inputs."""
    return VIT if context.facts.kind == "images" else context["backbone"]


# Without a buffer, it learns only the task's own outputs. With one, it replays as ER-ACE does.
ON_PRETRAINED = replace(
    ER_ACE, adapts_pretrained=True, least_buffer=0, defaults={"buffer_size": 0, "backbone": _vit_for_images}
)


def prompt_pool(default: int) -> Any:
    """Declares the setting of this name."""
    return setting("L2P's prompts, or CODA-Prompt's components", default=default, ge=1, le=10**4)


def prompt_length(default: int) -> Any:
    """Declares the setting of this name."""
    return setting("tokens in each prompt or component", default=default, ge=1, le=1000)
