"""Turning what a learner carries into a flat, named state dict, and restoring it in place."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from earl_ray.backbones.growing import grows
from earl_ray.backbones.pretrained import Frozen
from earl_ray.errors import InputError

# A tensor, an array, a module, anything with `state_dict` and `load_state_dict`, or a dict or list of these.
Stateful = Any


def learning_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """Those of a module's tensors that a training step changes: all but its frozen weights."""
    tensors = module.state_dict(keep_vars=True).items()
    return {name: each.detach() for name, each in tensors if each.requires_grad or not isinstance(each, nn.Parameter)}


def own_tensors(module: nn.Module) -> dict[str, torch.Tensor]:
    """A module's state without that of a `Frozen` pretrained encoder, which never changes and may be large.

    Other weights without a gradient are included, because a learner may copy into them, as into a teacher's.
    """
    frozen = tuple(f"{name}." for name, each in module.named_modules() if isinstance(each, Frozen))
    return {name: each for name, each in module.state_dict().items() if not name.startswith(frozen)}


def state_dict(stateful: Stateful) -> dict[str, Any]:
    """By dotted names. Its tensors are the live ones, not copies."""
    return {name: each if isinstance(each, torch.Tensor) else each.state_dict() for name, each in _leaves(stateful)}


def load_state_dict(stateful: Stateful, saved: Mapping[str, Any]) -> None:
    """Tensors keep their identity, because optimizers and captured CUDA graphs hold them."""
    leaves = dict(_leaves(stateful))
    if leaves.keys() != saved.keys():
        raise ValueError(f"it does not fit this learner, which differs in {min(leaves.keys() ^ saved.keys())}")
    for name, each in leaves.items():
        if isinstance(each, torch.Tensor):
            each.copy_(saved[name])
        else:
            each.load_state_dict(saved[name])


def copied_tensors(saved: Mapping[str, Any]) -> dict[str, torch.Tensor]:
    """A copy on the host of every tensor in a state dict, however deep, by dotted name."""
    return dict(_tensors(saved, ""))


def first_difference(first: Mapping[str, torch.Tensor], second: Mapping[str, torch.Tensor]) -> str | None:
    """The name of a tensor in which two states are not exactly equal, if there is one. NaN equals NaN here."""
    for name in [*first, *second]:
        if (
            name not in first
            or name not in second
            or not torch.equal(first[name].nan_to_num(), second[name].nan_to_num())
        ):
            return name
    return None


def _tensors(state: Any, path: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(state, torch.Tensor):
        yield path, state.to("cpu", copy=True)
    elif isinstance(state, Mapping):
        for name, child in state.items():
            yield from _tensors(child, f"{path}.{name}" if path else name)


def _leaves(stateful: Stateful, path: tuple[str, ...] = ()) -> Iterator[tuple[str, Any]]:
    if isinstance(stateful, nn.Module) and not grows(stateful):
        stateful = own_tensors(stateful)
    if isinstance(stateful, list | tuple):
        stateful = dict(enumerate(stateful))
    if isinstance(stateful, Mapping):
        for name, child in stateful.items():
            yield from _leaves(child, (*path, str(name)))
    elif isinstance(stateful, np.ndarray):
        yield ".".join(path), torch.from_numpy(stateful)
    elif isinstance(stateful, torch.Tensor):
        yield ".".join(path), stateful.detach()
    elif hasattr(stateful, "state_dict"):
        yield ".".join(path), stateful
    else:
        raise InputError(
            f"tensors() gives {str(stateful)[:40]} for {'.'.join(path)}. A checkpoint is restored in place, so each "
            "value must be a tensor, an array, a module or an optimizer that exists from the start. Make it in "
            "__init__, filled with zeros if need be."
        )
