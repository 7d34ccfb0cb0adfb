"""CODA-Prompt (Smith et al., 2023): a frozen ViT's attention gets a prefix that is a weighted sum of components."""

from dataclasses import dataclass, replace

from earl_ray.errors import InputError
from earl_ray.methods.earl import with_earl
from earl_ray.methods.pretrained import ON_PRETRAINED, prompt_length, prompt_pool
from earl_ray.settings.declarations import Context
from earl_ray.settings.recipe import OwnSettings, Part


@dataclass(frozen=True, kw_only=True)
class CodaSettings(OwnSettings):
    """Each task gets an equal share of the components. Half of a component's tokens are keys, and half values."""

    prompt_pool: int = prompt_pool(100)
    prompt_length: int = prompt_length(8)

    def check(self, context: Context) -> None:
        if self.prompt_pool < context["tasks"] or self.prompt_length % 2:
            raise InputError(
                f"method: {context['method']} needs a prompt_pool of at least tasks, and an even prompt_length."
            )


CODA_PROMPT = replace(
    ON_PRETRAINED,
    about="attention-weighted prompt components for a frozen ViT",
    revision=2,
    adapter=Part("earl_ray.methods.coda_prompt.prompts:PromptComponents", CodaSettings),
    task_parts=(Part("earl_ray.methods.coda_prompt.prompts:ComponentsOfTask"),),
    inputs=("images",),
    updatable=False,
    needs_vit=True,
    defaults={**ON_PRETRAINED.defaults, "optimizer": "adam", "lr": 1e-3},
)
EARL_CODA_PROMPT = with_earl(CODA_PROMPT, "CODA-Prompt with EARL's buffer")
