"""A user's `extra_loss`, as the training step calls it."""

import inspect
from dataclasses import replace
from numbers import Real
from typing import Any

import torch

from earl_ray.errors import InputError
from earl_ray.learn.bench import Bench
from earl_ray.learn.terms import LossTerm, TrainingStep
from earl_ray.settings.recipe import UserPart

# A user's class may have any of these methods of `TaskPart`.
_HOOKS = ("begin_task", "before_epoch", "end_epoch", "end_task", "tensors", "carried")


class UserTerm(LossTerm):
    """Runs the user's code as if there were one worker, whatever it does with the model and its weights."""

    needs_previous_model = True
    needs_autograd = True

    def __init__(self, part: UserPart, bench: Bench) -> None:
        self._network = bench.network
        self._function: Any = part.bound(bench.settings.own, *([bench] if _takes_bench(part.code) else []))
        for hook in _HOOKS:
            if hasattr(self._function, hook):
                setattr(self, hook, bench.network.alone(bench.settings.batch_size)(getattr(self._function, hook)))
        if isinstance(self._function, torch.nn.Module):
            if any(each.requires_grad for each in self._function.parameters()):
                raise InputError(
                    "extra_loss has weights that want gradients, and only the model's are trained. Freeze them, make "
                    "them part of your backbone, or write a learner."
                )
            self._function.to(bench.device)

    def loss(self, step: TrainingStep) -> torch.Tensor | float:
        # The workers' gradients are summed. Each worker computes the whole term, so it contributes its share. Only
        # the logits pass back just this worker's rows, so their gradient is scaled up to make up for that.
        workers, fixed = self._network.process_group.size, step.logits.detach()
        if workers > 1:
            step = replace(step, logits=fixed + workers * (step.logits - fixed))
        with self._network.alone(len(fixed)):
            return _checked(self._function(step)) / workers


def _takes_bench(code: Any) -> bool:
    """Whether it is a class whose constructor has a parameter before its settings."""
    parameters = inspect.signature(code).parameters.values() if isinstance(code, type) else ()
    return any(each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD) for each in parameters)


def _checked(term: Any) -> torch.Tensor | float:
    if isinstance(term, Real) and term == 0:
        return 0.0
    if not isinstance(term, torch.Tensor) or term.numel() != 1:
        got = f"the shape {tuple(term.shape)}" if isinstance(term, torch.Tensor) else str(term)[:40]
        raise InputError(
            f"extra_loss must return a tensor with one number, or 0 to add nothing, and returned {got}. Take the "
            "mean of several values, and do not call item()."
        )
    if not term.requires_grad and term != 0:
        raise InputError(
            "extra_loss returned a number that has no gradient, so it would change nothing. Compute it with torch "
            "from step.logits or from step.model."
        )
    return term.reshape(())
