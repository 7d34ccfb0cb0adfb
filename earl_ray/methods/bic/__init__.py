"""BiC (Wu et al., 2019): replay with distillation, and then a linear correction of the new classes' logits."""

from dataclasses import dataclass, replace

from earl_ray.methods.earl import ER_ACE
from earl_ray.settings.declarations import POSITIVE, setting
from earl_ray.settings.recipe import EPOCH_REPLAY, OwnSettings, Part


@dataclass(frozen=True, kw_only=True)
class BicSettings(OwnSettings):
    """The defaults are the paper's."""

    bic_temperature: float = setting("what BiC's distillation divides logits by", default=2.0, **POSITIVE)
    bic_held_out: float = setting("share of the buffer that BiC fits its correction on", default=0.1, gt=0, le=0.5)


BIC = replace(
    ER_ACE,
    about="replay with distillation, and a correction of the bias towards new classes (BiC)",
    revision=1,
    learner=Part("earl_ray.methods.bic.learner:Bic", BicSettings),
    replay=EPOCH_REPLAY,
    terms=(Part("earl_ray.methods.bic.learner:CorrectedDistillation"),),
    head=Part("earl_ray.methods.bic.learner:CorrectedClassifier"),
    masks_stream=False,
    stream_classes="seen",
    joins_batches=True,
    eviction="herding",
    # Training on the buffer afterwards would outdate the correction.
    consolidation=None,
    needs_new_classes=True,
)
