"""Ridge regression from features to one-hot labels, solved from sums over the samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
import torch.nn.functional as F

from earl_ray.learn.divergence import Diverged
from earl_ray.methods.ridge.linear_algebra import add_gram, cholesky, solve_lower

# The number of random vectors that estimate each group's degrees of freedom, in place of a matrix inverse.
_RANDOM_VECTORS = 64
# As a share of a feature's sum of squares. A smaller penalty would drown in the rounding of single precision.
_LEAST_PENALTY = 1e-4
# If rounding still spoils the factorisation, the least penalties are raised by these factors in turn.
_SAFETY_FACTORS = (1, 10, 100, 10_000)
# Leave-one-out scores divide by 1 - leverage, which can round to 0 for an outlier.
_LEAST_DIVISOR = 1e-6
# What is left of a class after a subtraction is rounding, if it is less than this share.
_ROUNDING = 1e-6


@dataclass
class Sums:
    """All that ridge regression needs of its samples. The sums of two sets of samples add up to those of both."""

    gram: torch.Tensor  # by feature and feature; only the lower triangle is kept up
    class_sums: torch.Tensor  # by class and feature
    class_counts: torch.Tensor  # each sample counts as its weight
    squared_weights: torch.Tensor  # by class

    @classmethod
    def zeros(cls, width: int, classes: int, like: torch.Tensor) -> Self:
        """The sums of no samples, with the type and device of `like`."""
        return cls(*(like.new_zeros(shape) for shape in ((width, width), (classes, width), (classes,), (classes,))))

    @property
    def tensors(self) -> tuple[torch.Tensor, ...]:
        """The four sums."""
        return self.gram, self.class_sums, self.class_counts, self.squared_weights

    def add_samples(self, features: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None = None) -> None:
        """Add these samples in place. Without `weights`, each has the weight 1."""
        features = features.to(self.gram.dtype)
        # A product gives the same result on every run, which `index_add_` does not on a GPU.
        present, positions = labels.unique(return_inverse=True)
        members = F.one_hot(positions, len(present)).to(features.dtype)
        if weights is None:
            add_gram(self.gram, features)
        else:
            add_gram(self.gram, features * weights[:, None].sqrt().to(features))
            members *= weights[:, None]
        self.class_sums[present] += members.T @ features
        self.class_counts[present] += members.sum(0)
        self.squared_weights[present] += members.square().sum(0)

    def of_features(self, is_kept: torch.Tensor) -> "Sums":
        """The sums of only these features."""
        if is_kept.all():
            return self
        positions = is_kept.nonzero()[:, 0]
        gram = self.gram.index_select(0, positions).index_select(1, positions)
        return Sums(gram, self.class_sums[:, positions], self.class_counts.clone(), self.squared_weights.clone())

    def subtract(self, other: Self) -> None:
        """Take the sums of some of its samples out, in place."""
        is_emptied = other.class_counts >= (1 - _ROUNDING) * self.class_counts
        self.add(other, -1)
        for by_class in (self.class_sums, self.class_counts, self.squared_weights):
            by_class[is_emptied] = 0

    def add(self, other: Self, weight: float = 1.0) -> None:
        """Add other sums in place, as if each of their samples counted `weight` times."""
        for own, others in zip(self.tensors, other.tensors, strict=True):
            own.add_(others, alpha=weight)

    def scale(self, weight: float) -> None:
        """Let each sample count `weight` times."""
        for each in self.tensors:
            each.mul_(weight)


class RidgeProblem:
    """The sums, centred on their means, which leaves the intercept without a penalty.

    Only the ratios of the weights matter. They are scaled to add up to the effective number of samples (Kish, 1965).
    """

    def __init__(self, sums: Sums) -> None:
        total = float(sums.class_counts.sum())
        self.weight_scale = total / float(sums.squared_weights.sum())
        self.count = self.weight_scale * total
        self.priors = sums.class_counts / total
        self.mean = sums.class_sums.sum(0) / total
        # Only its lower triangle counts.
        self.scatter = sums.gram.addr(self.mean, self.mean, beta=self.weight_scale, alpha=-self.count)
        self.targets = self.weight_scale * (sums.class_sums - sums.class_counts[:, None] * self.mean).T
        self.label_scatters = self.count * self.priors * (1 - self.priors)
        self.least_penalties = _LEAST_PENALTY * (self.weight_scale * sums.gram.diagonal()).clamp(min=1)


class RidgeSolution:
    """The regression under a penalty for each feature. Its scores estimate how often each label is given."""

    def __init__(self, problem: RidgeProblem, penalties: torch.Tensor) -> None:
        self.problem = problem
        diagonal = problem.scatter.diagonal()
        # The penalties are added in place and taken off again, to spare a copy of the largest matrix.
        unpenalised = diagonal.clone()
        for safety in _SAFETY_FACTORS:
            self.penalties = penalties.maximum(safety * problem.least_penalties)
            diagonal += self.penalties
            factor = cholesky(problem.scatter)
            diagonal.copy_(unpenalised)
            if factor is not None:
                self._factor = factor
                return
        raise Diverged("the features are not finite")

    @cached_property
    def weight(self) -> torch.Tensor:
        """The coefficients, by class and feature."""
        return self._solve(self.problem.targets).T.contiguous()

    @cached_property
    def bias(self) -> torch.Tensor:
        """The intercepts, by class."""
        return self.problem.priors - self.weight @ self.problem.mean

    @cached_property
    def explained(self) -> torch.Tensor:
        """By class, the part of `problem.label_scatters` that the regression accounts for."""
        return (self.weight.T * self.problem.targets).sum(0)

    def leverage(self, features: torch.Tensor) -> torch.Tensor:
        """How far each sample's own label moves its scores. It is large for inputs unlike those that were learnt."""
        whitened = solve_lower(self._factor, (features - self.problem.mean).T)
        return 1 / self.problem.count + whitened.square_().sum(0)

    def leave_one_out(
        self, features: torch.Tensor, labels: torch.Tensor, weights: torch.Tensor | None = None
    ) -> torch.Tensor:
        """The scores that each of these samples would get had it not been among the sums."""
        features = features.to(self.weight.dtype)
        leverage = self.problem.weight_scale * self.leverage(features)[:, None]
        if weights is not None:
            leverage *= weights[:, None]
        scores = F.linear(features, self.weight, self.bias)
        given = F.one_hot(labels, len(self.bias))
        return (scores - leverage * given) / (1 - leverage).clamp(min=_LEAST_DIVISOR)

    def degrees_of_freedom(self) -> torch.Tensor:
        """By feature, the share of it that the data determine. Hutchinson's estimate: use only sums over many."""
        random = torch.Generator().manual_seed(0)
        draws = torch.rand(len(self.penalties), _RANDOM_VECTORS, generator=random, dtype=torch.float32)
        vectors = torch.where(draws < 0.5, -1, 1).to(self.penalties) * self.penalties.sqrt()[:, None]
        return 1 - (vectors * self._solve(vectors)).mean(1)

    def _solve(self, columns: torch.Tensor) -> torch.Tensor:
        return solve_lower(self._factor, solve_lower(self._factor, columns), transposed=True)
