"""A user's stream loss, as the training step calls it."""

import inspect
from collections.abc import Sequence

import numpy as np
import torch

from earl_ray.errors import InputError
from earl_ray.learn.inputs import upload
from earl_ray.settings.recipe import UserPart
from earl_ray.settings.trial import Settings


class UserLoss:
    """Gives the user's function only the logits that the mask leaves.

    Cross-entropy can take a logit of minus infinity, but a loss that sums over all classes cannot. Label smoothing and
    the normalised losses do that.
    """

    def __init__(self, part: UserPart, settings: Settings) -> None:
        self._function = part.bound(settings.own)
        self._takes_classes = "classes" in _parameter_names(self._function)

    def masks(self, is_hidden: np.ndarray, device: torch.device) -> Sequence[torch.Tensor]:
        """For each batch, the classes that it sees. `is_hidden` is by batch and class."""
        return [upload(np.flatnonzero(~row), device) for row in is_hidden]

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor, classes: torch.Tensor | None) -> torch.Tensor:
        if classes is None:
            classes = torch.arange(logits.shape[1], device=logits.device)
        else:
            logits = logits.index_select(1, classes)
            labels = torch.searchsorted(classes, labels)
        if len(classes) == 1:
            # There is nothing to choose between, and a normalised loss would be 0 / 0.
            return 0 * logits[:, 0]
        losses = self._function(logits, labels, **({"classes": classes} if self._takes_classes else {}))
        if not isinstance(losses, torch.Tensor) or losses.shape != labels.shape:
            got = f"the shape {tuple(losses.shape)}" if isinstance(losses, torch.Tensor) else type(losses).__name__
            raise InputError(
                f"stream_loss must return a tensor with one loss for each of the {len(labels)} samples, and returned "
                f'{got}. With a loss of torch\'s, pass reduction="none".'
            )
        if logits.requires_grad and not losses.requires_grad:
            raise InputError("stream_loss returned losses that have no gradient. Compute them with torch throughout.")
        return losses


def _parameter_names(function: object) -> list[str]:
    call = function.forward if isinstance(function, torch.nn.Module) else function
    return list(inspect.signature(call).parameters)  # type: ignore[arg-type]
