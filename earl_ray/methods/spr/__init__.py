"""SPR (Kim et al., 2021): features without labels, a buffer filtered by centrality, and a copy tuned on it."""

from dataclasses import dataclass

from earl_ray.parts.consolidation import temperature
from earl_ray.parts.finetuning import finetune_epochs, finetune_lr
from earl_ray.settings.declarations import COUNT, Context, scaled_epochs, setting
from earl_ray.settings.recipe import LABEL_REPLAY, OwnSettings, Part, Recipe

# A contrastive loss needs two samples to tell apart.
_LEAST_DELAY = 2


@dataclass(frozen=True, kw_only=True)
class SprSettings(OwnSettings):
    """Of the delay buffer, the two self-supervised networks, the filter, and the supervised stage."""

    temperature: float = temperature(0.5)
    spr_delay_share: float = setting("share of buffer_size that SPR delays", default=0.5, gt=0, lt=1)
    spr_expert_epochs: int = setting(
        "epochs of SPR's expert on a sample, over its task", default=scaled_epochs(4000), **COUNT
    )
    spr_base_epochs: int = setting(
        "epochs of SPR's base network on a sample, over its task", default=scaled_epochs(3000), **COUNT
    )
    spr_graphs: int = setting("graphs that SPR draws for each class", default=5, ge=1, le=1000)
    finetune_epochs: int = finetune_epochs(50)
    finetune_lr: float = finetune_lr(2e-3)

    def replay_capacity(self, buffer_size: int) -> int:
        delayed = max(_LEAST_DELAY, round(buffer_size * self.spr_delay_share))
        return max(1, buffer_size - delayed)

    def extra_work(self, context: Context, samples: int) -> float:
        # Each sample has two views, and the base network replays as many again.
        return samples * 2 * (self.spr_expert_epochs + 2 * self.spr_base_epochs)


SPR = Recipe(
    about="self-supervised replay, with a buffer filtered by centrality",
    revision=1,
    learner=Part("earl_ray.methods.spr.learner:Spr", SprSettings),
    replay=LABEL_REPLAY,
    made_for_one_pass=True,
    inputs=("images", "numbers"),
    several_workers=False,
    updatable=False,
    takes_stream_loss=False,
    takes_lr_schedule=False,
    needs_learning_backbone=True,
    least_buffer=_LEAST_DELAY + 1,
    defaults={"optimizer": "adam", "lr": 3e-4},
)
