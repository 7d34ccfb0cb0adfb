"""iCaRL (Rebuffi et al., 2017): a sigmoid for each class, distillation, herding and the nearest mean of exemplars."""

from dataclasses import replace

from earl_ray.methods.earl import ER_ACE
from earl_ray.settings.declarations import Context, uses_sgd
from earl_ray.settings.recipe import EPOCH_REPLAY, Part

# Its loss is a mean over the classes, so its gradients are far smaller than those of a softmax.
_LR_OF_SGD = 0.3


def _default_lr(context: Context) -> float:
    """0.3 with SGD, and otherwise the dataset's."""
    return _LR_OF_SGD if uses_sgd(context) else context["lr"]


ICARL = replace(
    ER_ACE,
    about="distillation, a buffer chosen by herding, and the nearest of its class means (iCaRL)",
    revision=1,
    replay=EPOCH_REPLAY,
    stream_loss=Part("earl_ray.methods.icarl.losses:OneAgainstRest"),
    terms=(Part("earl_ray.methods.icarl.losses:SigmoidDistillation"),),
    masks_stream=False,
    stream_classes="task",
    joins_batches=True,
    eviction="herding",
    takes_stream_loss=False,
    needs_new_classes=True,
    defaults={"predict_by": "buffer_means", "lr": _default_lr, "weight_decay": 1e-5},
)
