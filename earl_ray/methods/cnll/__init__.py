"""CNLL (Karim et al., 2022): delayed samples are split into clean and noisy, and train the model once enough wait."""

from dataclasses import dataclass

from earl_ray.parts.consolidation import MixingSettings, warmup_epochs
from earl_ray.parts.finetuning import finetune_epochs, finetune_lr
from earl_ray.settings.recipe import LABEL_REPLAY, Part, Recipe

# `buffer_size` is shared evenly among the delayed, the clean and the noisy samples, and a replay buffer for each of
# the last two.
BUFFERS = 5


@dataclass(frozen=True, kw_only=True)
class CnllSettings(MixingSettings):
    """Of the warm-up on each delay buffer, and of the semi-supervised stage."""

    warmup_epochs: int = warmup_epochs(5)
    finetune_epochs: int = finetune_epochs(10)
    finetune_lr: float = finetune_lr(0.025)

    def replay_capacity(self, buffer_size: int) -> int:
        return buffer_size - (BUFFERS - 1) * (buffer_size // BUFFERS)


CNLL = Recipe(
    about="splits a delay buffer by divergence, and trains semi-supervised",
    revision=1,
    learner=Part("earl_ray.methods.cnll.learner:Cnll", CnllSettings),
    replay=LABEL_REPLAY,
    made_for_one_pass=True,
    inputs=("images", "numbers", "skeletons"),
    several_workers=False,
    updatable=False,
    takes_stream_loss=False,
    # Two samples for each buffer, so that there are some to split.
    least_buffer=2 * BUFFERS,
    relative_cost=15,
    defaults={"optimizer": "sgd", "lr": 5e-4, "momentum": 0.9, "weight_decay": 5e-4, "unlabelled_weight": 3.0},
)
