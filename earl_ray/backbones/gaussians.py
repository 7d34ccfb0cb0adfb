"""A head that takes each class for a Gaussian in feature space."""

import torch
from torch import nn

from earl_ray.backbones import Classifier

# The covariances of thousands of classes at once would take gigabytes.
_CLASSES_AT_ONCE = 32
# A class's own covariance counts as much as the shared one once it has so many samples for each direction.
_PRIOR_SAMPLES_PER_DIRECTION = 4
# The bias of a class that has no sample, so that it is never predicted.
_UNSEEN_CLASS_LOGIT = -1e30


def discriminant(means: torch.Tensor, covariance: torch.Tensor, shrinkage: float) -> tuple[torch.Tensor, torch.Tensor]:
    """The weights and biases of linear discriminant analysis, for classes that share a covariance."""
    weights = torch.linalg.solve(shrunk(covariance, shrinkage), means.T).T
    return weights, -(weights * means).sum(1) / 2


def shrunk(covariance: torch.Tensor, shrinkage: float) -> torch.Tensor:
    """The covariance, moved by this share towards the identity times its mean variance."""
    variance = covariance.diagonal().mean()
    target = torch.eye(len(covariance)).to(covariance) * torch.where(variance > 0, variance, 1)
    return covariance.lerp(target, shrinkage)


def merge(
    count: torch.Tensor, mean: torch.Tensor, scatter: torch.Tensor, samples: torch.Tensor, weights: torch.Tensor
) -> None:
    """Add weighted samples to a count, a mean and a sum of squared deviations from it, in place."""
    added = weights.sum()
    own_mean = weights @ samples / added
    deviations = (samples - own_mean) * weights.sqrt()[:, None]
    gap = own_mean - mean
    scatter.addmm_(deviations.T, deviations).addr_(gap, gap * count * added / (count + added))
    count += added
    mean += gap * added / count


class GaussianHead(nn.Module):
    """Each class has a mean, and all share a covariance. In `rank` directions, each also has one of its own."""

    # Each class's samples and mean, and the squared deviations from those means, summed over all classes.
    counts: torch.Tensor
    means: torch.Tensor
    scatter: torch.Tensor
    # The `rank` directions, and each class's weighted statistics along them.
    basis: torch.Tensor
    own_counts: torch.Tensor
    own_means: torch.Tensor
    own_scatters: torch.Tensor
    # The linear and the quadratic terms of the logits, which follow from the statistics.
    weight: torch.Tensor
    bias: torch.Tensor
    curvatures: torch.Tensor

    def __init__(self, width: int, classes: int, rank: int) -> None:
        super().__init__()
        self.in_features = width
        self.out_features = classes
        self.rank = rank = min(rank, width)
        shapes = {
            "counts": (classes,),
            "means": (classes, width),
            "scatter": (width, width),
            "basis": (width, rank),
            "own_counts": (classes,),
            "own_means": (classes, rank),
            "own_scatters": (classes, rank, rank),
            "weight": (classes, width),
            "bias": (classes,),
            "curvatures": (classes, rank, rank),
        }
        for name, shape in shapes.items():
            self.register_buffer(name, torch.zeros(shape))

    def add(self, label: int, features: torch.Tensor) -> None:
        """Add samples of one class to its mean and to the shared covariance."""
        merge(self.counts[label], self.means[label], self.scatter, features, features.new_ones(len(features)))

    def choose_basis(self) -> None:
        """Take the principal axes of all samples so far as the directions of the classes' own covariances."""
        centred = (self.means - self.counts @ self.means / self.counts.sum()).double()
        total_scatter = self.scatter + (centred.T * self.counts) @ centred
        self.basis.copy_(torch.linalg.eigh(total_scatter).eigenvectors[:, -self.rank :])

    def add_to_class_covariance(self, label: int, features: torch.Tensor, weights: torch.Tensor) -> None:
        """Add weighted samples to one class's own covariance."""
        merge(self.own_counts[label], self.own_means[label], self.own_scatters[label], features @ self.basis, weights)

    def fit(self, shrinkage: float) -> None:
        """Compute the linear terms."""
        covariance = self.scatter.double() / self.counts.sum().clamp(min=1)
        weight, bias = discriminant(self.means.double(), covariance, shrinkage)
        self.weight.copy_(weight)
        self.bias.copy_(bias.masked_fill(self.counts == 0, _UNSEEN_CLASS_LOGIT))

    def fit_class_covariances(self, shrinkage: float, weight: float) -> None:
        """After `fit`: add, with this weight, what each class's own covariance changes in its log density."""
        shared = shrunk(self.own_scatters.sum(0).double() / self.own_counts.sum().clamp(min=1e-6), shrinkage)
        shared_inverse, shared_logdet = shared.inverse(), shared.logdet()
        prior = _PRIOR_SAMPLES_PER_DIRECTION * self.rank
        for some in self._class_groups():
            own = (self.own_scatters[some] + prior * shared) / (self.own_counts[some, None, None] + prior)
            self.curvatures[some] = weight * (own.inverse() - shared_inverse)
            self.bias[some] -= (weight * (own.logdet() - shared_logdet) / 2).to(self.bias)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        # The logits are large numbers with small differences, which bf16 would lose.
        with torch.autocast(features.device.type, enabled=False):
            features = features.to(self.weight.dtype)
            logits = torch.addmm(self.bias, features, self.weight.T)
            if not self.rank:
                return logits
            projected = features @ self.basis
            quadratic_terms = []
            for some in self._class_groups():
                offsets = projected - self.own_means[some, None]
                quadratic_terms.append(((offsets @ self.curvatures[some]) * offsets).sum(2))
            return logits - torch.cat(quadratic_terms).T / 2

    def _class_groups(self) -> list[slice]:
        return [slice(start, start + _CLASSES_AT_ONCE) for start in range(0, self.out_features, _CLASSES_AT_ONCE)]


class GaussianClassifier(Classifier):
    """A model's own features under a Gaussian head. It keeps the head that trains, for the next task."""

    def __init__(self, model: Classifier, rank: int) -> None:
        nn.Module.__init__(self)
        self.features = model.features
        self.trained_head = model.head
        gaussians = GaussianHead(model.head.in_features, model.head.out_features, rank)
        self.gaussians = gaussians.to(model.head.weight.device)

    @property
    def head(self) -> GaussianHead:  # type: ignore[override]
        """The head that predicts."""
        return self.gaussians
