"""Co2L (Cha et al., 2021): features by supervised contrast and distillation, and a head fitted at task ends."""

from dataclasses import dataclass

from earl_ray.parts.consolidation import temperature
from earl_ray.parts.finetuning import finetune_epochs, finetune_lr
from earl_ray.settings.declarations import POSITIVE, WEIGHT, scaled_epochs, scaled_lr, setting
from earl_ray.settings.recipe import LABEL_REPLAY, OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class Co2lSettings(OwnSettings):
    """Of the contrastive loss, the distillation, and the fit of the head."""

    temperature: float = temperature(0.5)
    co2l_distillation: float = setting("Co2L's weight on distilled relations", default=1.0, **WEIGHT)
    co2l_temperature: float = setting("temperature of the current model's relations", default=0.2, **POSITIVE)
    co2l_past_temperature: float = setting("temperature of the past model's relations", default=0.01, **POSITIVE)
    finetune_epochs: int = finetune_epochs(scaled_epochs(100))
    finetune_lr: float = finetune_lr(scaled_lr(1.0, at_batch_size=256))


CO2L = Recipe(
    about="asymmetric supervised contrast, with distilled relations",
    revision=2,
    learner=Part("earl_ray.methods.co2l.learner:Co2l", Co2lSettings),
    replay=LABEL_REPLAY,
    inputs=("images", "numbers"),
    several_workers=False,
    updatable=False,
    takes_stream_loss=False,
    takes_lr_schedule=False,
    needs_learning_backbone=True,
    defaults={"optimizer": "sgd", "lr": scaled_lr(0.5, at_batch_size=512), "momentum": 0.9, "weight_decay": 1e-4},
)
