"""L2P (Wang et al., 2022): a frozen ViT takes the prompts whose keys are nearest to the image."""

from dataclasses import dataclass, replace

from earl_ray.errors import InputError
from earl_ray.methods.earl import with_earl
from earl_ray.methods.pretrained import ON_PRETRAINED, prompt_length, prompt_pool
from earl_ray.settings.declarations import POSITIVE, WEIGHT, Context, scaled_lr, setting
from earl_ray.settings.recipe import OwnSettings, Part


@dataclass(frozen=True, kw_only=True)
class L2PSettings(OwnSettings):
    """The defaults are those of the port in EARL's code."""

    prompt_pool: int = prompt_pool(10)
    prompt_length: int = prompt_length(5)
    l2p_top: int = setting("prompts that an image takes", default=5, ge=1, le=10**4)
    l2p_key_weight: float = setting("weight on pulling keys towards their images", default=0.1, **WEIGHT)
    clip_norm: float = setting("largest norm of L2P's gradient", default=1.0, **POSITIVE)

    def check(self, context: Context) -> None:
        if self.l2p_top > self.prompt_pool:
            raise InputError(f"l2p_top: {self.l2p_top} is more than the {self.prompt_pool} of prompt_pool.")

    def optimizer_options(self) -> dict[str, float]:
        return {"clip_norm": self.clip_norm}


L2P = replace(
    ON_PRETRAINED,
    about="prompts that a frozen ViT picks from a pool",
    revision=2,
    adapter=Part("earl_ray.methods.l2p.prompts:PromptPool", L2PSettings),
    inputs=("images",),
    needs_vit=True,
    defaults={**ON_PRETRAINED.defaults, "optimizer": "adam", "lr": scaled_lr(0.03, at_batch_size=256)},
)
EARL_L2P = with_earl(L2P, "L2P with EARL's buffer")
