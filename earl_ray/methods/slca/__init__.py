"""SLCA (Zhang et al., 2023): a pretrained backbone learns slowly, and its head is aligned after each task."""

from dataclasses import dataclass, replace

from earl_ray.methods.earl import with_earl
from earl_ray.methods.pretrained import ON_PRETRAINED
from earl_ray.settings.declarations import COUNT, POSITIVE, WEIGHT, setting
from earl_ray.settings.recipe import OwnSettings, Part


@dataclass(frozen=True, kw_only=True)
class SlcaSettings(OwnSettings):
    """Of the slow backbone and of the alignment."""

    slca_backbone_rate: float = setting("the backbone's learning rate as a share of lr", default=0.01, **WEIGHT)
    slca_epochs: int = setting("epochs of SLCA's alignment", default=5, **COUNT)
    slca_temperature: float = setting("what the alignment divides normalised logits by", default=0.1, **POSITIVE)
    slca_samples: int = setting("features drawn for each class in an epoch of alignment", default=256, ge=1, le=10**5)

    def optimizer_options(self) -> dict[str, float]:
        return {"backbone_rate": self.slca_backbone_rate}


SLCA = replace(
    ON_PRETRAINED,
    about="a slowly learning pretrained backbone, with its head aligned on Gaussians",
    revision=2,
    task_parts=(Part("earl_ray.methods.slca.alignment:Alignment", SlcaSettings),),
    updatable=False,
    defaults={**ON_PRETRAINED.defaults, "optimizer": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4},
)
EARL_SLCA = with_earl(SLCA, "SLCA with EARL's buffer")
