"""Projecting a step's gradient, so that it does not oppose the gradients on the buffer."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.optimize import nnls

from earl_ray.learn.batches import Generators
from earl_ray.learn.bench import Bench
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import upload
from earl_ray.learn.label_gradients import LabelGradients
from earl_ray.learn.step import LabelReplay
from earl_ray.learn.terms import Gradients, LossTerm, TrainingStep
from earl_ray.methods.gem import GemSettings
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Draws, Source

# Added to the diagonal of the tasks' Gram matrix, as in the authors' code, because their gradients may be parallel.
_RIDGE = 1e-3
# For each task. The solver needs about one, and its own limit of three can be reached through rounding.
_MOST_ITERATIONS = 100

# Inputs and labels, and the sizes of the groups that lie end to end in them.
Groups = tuple[torch.Tensor, torch.Tensor, Sequence[int]]


class NoReplayLoss(LabelReplay):
    """The buffer only constrains the steps. Its entries are still scored by their cross-entropy."""

    def draws(self, bench: Bench, steps: int, random: Generators) -> None:
        return None


class Projection(LossTerm):
    """A subclass says which groups of entries constrain a step, and how. A forgetting epoch has no constraints."""

    adjusts_gradients = True

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._label_gradients = LabelGradients(bench)
        # A step's gradient as one vector, and the same memory by parameter.
        self._gradient, self._by_parameter = self._label_gradients.zeros()

    def groups(self, task: int) -> Groups | None:
        """The entries that constrain the next step, if there are any."""
        raise NotImplementedError

    def project(self, gradient: torch.Tensor, of_groups: torch.Tensor) -> None:
        """Turn `gradient` into the vector to step along, in place."""
        raise NotImplementedError

    def before_epoch(self, task: Task, random: Draws) -> None:
        self.slot_draws, self._view_draws = random(Source.REPLAY), random(Source.REPLAY_VIEWS)

    def adjust_gradients(self, step: TrainingStep, gradients: Gradients) -> Gradients:
        if step.forgetting or not (groups := self.groups(step.task)):
            return gradients
        torch._foreach_copy_(self._by_parameter, tuple(gradients))
        self.project(self._gradient, self._label_gradients.of_groups(*groups))
        return self._by_parameter

    def batch(self, ids: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        """The inputs of these samples under the trial's augmentation, and their labels."""
        return self.bench.view(ids, self._view_draws), upload(self.bench.labels[ids], self.bench.device)


class AveragedGem(Projection):
    """One constraint, from a random batch of the buffer."""

    def groups(self, task: int) -> Groups | None:
        buffer = self.bench.buffer
        if not buffer.size:
            return None
        slots = buffer.draw(self.bench.replay_batch_size, self.slot_draws)
        return *self.batch(buffer.ids[slots]), [len(slots)]

    def project(self, gradient: torch.Tensor, of_groups: torch.Tensor) -> None:
        reference = of_groups[0]
        # Nothing is taken away if the two agree, or if the reference is zero.
        opposed_share = gradient.dot(reference).clamp_(max=0).div_(reference.dot(reference)).nan_to_num_(0, 0, 0)
        gradient.addcmul_(reference, opposed_share, value=-1)


class Gem(Projection):
    """A constraint for each earlier task, from all of its entries."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._margin = bench.settings.of(GemSettings).gem_gamma
        # The buffer seldom changes within a task, so without augmentation its inputs are prepared once.
        self._ids = np.zeros(0, np.int64)
        self._groups: Groups | None = None

    def groups(self, task: int) -> Groups | None:
        buffer = self.bench.buffer
        earlier = np.flatnonzero(buffer.tasks < task)
        if self.bench.settings.augment or not np.array_equal(buffer.ids[earlier], self._ids):
            self._ids, tasks = buffer.ids[earlier], buffer.tasks[earlier]
            sizes = np.unique(tasks, return_counts=True)[1].tolist()
            self._groups = (*self.batch(self._ids[tasks.argsort(kind="stable")]), sizes) if sizes else None
        return self._groups

    def project(self, gradient: torch.Tensor, of_groups: torch.Tensor) -> None:
        agreements = finite(of_groups.mv(gradient).cpu().numpy())
        if agreements.min() >= 0:
            return
        gram = finite(of_groups.mm(of_groups.t()).cpu().numpy())
        shares = solve_dual(gram, agreements, self._margin).astype(gram.dtype)
        gradient.addmv_(of_groups.t(), upload(shares, gradient.device))


def solve_dual(gram: np.ndarray, agreements: np.ndarray, margin: float) -> np.ndarray:
    """How much of each task's gradient to add: the `v >= margin` with the least `v @ gram @ v / 2 + agreements @ v`."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram.astype(np.float64))
    roots = np.sqrt(eigenvalues.clip(0) + _RIDGE)
    # With gram = factor.T @ factor, this is a least-squares problem in v - margin, which may not be negative.
    factor = roots[:, None] * eigenvectors.T
    target = -(eigenvectors.T @ agreements) / roots - margin * factor.sum(1)
    return margin + nnls(factor, target, maxiter=_MOST_ITERATIONS * len(gram))[0]
