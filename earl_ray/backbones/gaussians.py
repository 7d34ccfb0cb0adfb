"""A head that takes each class for a Gaussian in feature space."""

import torch
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.spec.settings import Settings

_CLASSES_AT_ONCE = 32


def discriminant(means: torch.Tensor, covariance: torch.Tensor, shrinkage: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Weights and biases for classes that share a covariance, which is shrunk towards a sphere of its own size."""
    weights = torch.linalg.solve(shrunk(covariance, shrinkage), means.T).T
    return weights, -(weights * means).sum(1) / 2


def shrunk(covariance: torch.Tensor, shrinkage: float) -> torch.Tensor:
    size = covariance.diagonal().mean()
    return covariance.lerp(torch.eye(len(covariance)).to(covariance) * torch.where(size > 0, size, 1), shrinkage)


def merge(
    count: torch.Tensor, mean: torch.Tensor, scatter: torch.Tensor, samples: torch.Tensor, weights: torch.Tensor
) -> None:
    """Add weighted samples to a count, a mean and a sum of squared deviations from it, in place."""
    added = weights.sum()
    own_mean = weights @ samples / added
    deviations, gap = (samples - own_mean) * weights.sqrt()[:, None], own_mean - mean
    scatter.addmm_(deviations.T, deviations).addr_(gap, gap * count * added / (count + added))
    count += added
    mean += gap * added / count


class GaussianHead(nn.Module):
    """Each class has a mean, and all share a covariance. In `rank` directions, each also has a shape of its own."""

    counts: torch.Tensor
    means: torch.Tensor
    scatter: torch.Tensor
    weight: torch.Tensor
    bias: torch.Tensor
    basis: torch.Tensor
    own_counts: torch.Tensor
    own_means: torch.Tensor
    own_scatters: torch.Tensor
    curvatures: torch.Tensor

    def __init__(self, width: int, classes: int, rank: int) -> None:
        super().__init__()
        self.in_features, self.out_features, self.rank = width, classes, min(rank, width)
        shapes = {
            **{"counts": (classes,), "means": (classes, width), "scatter": (width, width)},
            **{"basis": (width, self.rank), "own_counts": (classes,), "own_means": (classes, self.rank)},
            "own_scatters": (classes, self.rank, self.rank),
            # These follow from the others.
            **{"weight": (classes, width), "bias": (classes,), "curvatures": (classes, self.rank, self.rank)},
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def add(self, label: int, features: torch.Tensor) -> None:
        merge(self.counts[label], self.means[label], self.scatter, features, features.new_ones(len(features)))

    def add_shape(self, label: int, features: torch.Tensor, trust: torch.Tensor) -> None:
        merge(self.own_counts[label], self.own_means[label], self.own_scatters[label], features @ self.basis, trust)

    def fit(self, shrinkage: float) -> None:
        covariance = self.scatter.double() / self.counts.sum().clamp(min=1)
        weight, bias = discriminant(self.means.double(), covariance, shrinkage)
        self.weight.copy_(weight)
        # A class without a sample is never predicted.
        self.bias.copy_(bias.masked_fill(self.counts == 0, -1e30))

    def fit_shapes(self, shrinkage: float, weight: float) -> None:
        """After `fit`. A class's own covariance counts as much as the shared one at four samples for each direction."""
        shared = shrunk(self.own_scatters.sum(0).double() / self.own_counts.sum().clamp(min=1e-6), shrinkage)
        prior, shared_inverse, shared_logdet = 4 * self.rank, shared.inverse(), shared.logdet()
        for some in self._class_groups():
            own = (self.own_scatters[some] + prior * shared) / (self.own_counts[some, None, None] + prior)
            self.curvatures[some] = weight * (own.inverse() - shared_inverse)
            self.bias[some] -= (weight * (own.logdet() - shared_logdet) / 2).to(self.bias)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # Its logits are large numbers with small differences.
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(self.weight.dtype)
            logits = torch.addmm(self.bias, features, self.weight.T)
            if not self.rank:
                return logits
            projected, bends = features @ self.basis, []
            for some in self._class_groups():
                offsets = projected - self.own_means[some, None]
                bends.append(((offsets @ self.curvatures[some]) * offsets).sum(2))
            return logits - torch.cat(bends).T / 2

    def _class_groups(self) -> list[slice]:
        """Thousands of classes at once would take gigabytes."""
        return [slice(start, start + _CLASSES_AT_ONCE) for start in range(0, self.out_features, _CLASSES_AT_ONCE)]


class GaussianClassifier(Classifier):
    """A model's own features under a Gaussian head. It keeps the head that trains, for the next task."""

    def __init__(self, model: Classifier, rank: int) -> None:
        nn.Module.__init__(self)
        self.features, self.trained_head = model.features, model.head
        self.gaussians = GaussianHead(model.head.in_features, model.head.out_features, rank).to(
            model.head.weight.device
        )

    @property
    def head(self) -> GaussianHead:  # type: ignore[override]
        return self.gaussians


def with_gaussian_head(model: Classifier, settings: Settings) -> Classifier:
    """If the method has one."""
    return model if settings.shrinkage is None else GaussianClassifier(model, settings.shape_rank or 0)
