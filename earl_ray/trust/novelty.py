"""How unlike the training samples an input is: its distance to the nearest of their k-means centres.

It reads no label, so wrong labels do not affect it. A centre is the mean of several samples, so it reveals none.
An update clusters its samples together with the earlier centres, each of which weighs as much as its samples.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from earl_ray.backbones.column_scaling import ColumnScaling

# At most this many samples are clustered after a trial, and after each update.
SAMPLES_TO_CLUSTER = 8192
# On banking77 and letter, 400 centres found unseen classes with an AUROC of 0.85, and 64 centres with 0.72.
_MOST_CENTRES = 512
_SAMPLES_PER_CENTRE = 6
# The centre of a smaller cluster would reveal its samples.
_SMALLEST_CLUSTER = 3
# Of k-means. The centres only have to cover the samples, so it need not converge.
_ITERATIONS = 2
# Where nearly all samples lie on their centres, as with a few categories, the radius would be a rounding error.
_LEAST_RADIUS = 1e-3
# This share of the training samples has a novelty below 1.
_USUAL_SHARE = 0.99
# Distances to earlier centres go out of date, so a cluster keeps such ones only to make up this many.
_DISTANCES_OF_A_CLUSTER = 4
# A category becomes the sines of its code times each of these, so unequal codes lie about equally far apart.
_CATEGORY_FREQUENCIES = (2**0.5, 7**0.5, 19**0.5, 29**0.5)
# Of the clusters' tensors among those of a saved model.
_PREFIX = "novelty."


@dataclass(frozen=True)
class Clusters:
    """A summary of the training samples, as vectors. All its tensors are on the CPU."""

    centres: torch.Tensor
    sizes: torch.Tensor
    # The distance at which the novelty is 1.
    radius: torch.Tensor
    # The `ColumnScaling` of a table. Both are empty for a network's features.
    means: torch.Tensor
    scales: torch.Tensor
    # What the radius rests on: the leave-one-out distances of each cluster's latest samples, the latest first, and
    # the cluster of each.
    distances: torch.Tensor
    owners: torch.Tensor

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, torch.Tensor]) -> "Clusters | None":
        """Those among a saved model's tensors, if it has any."""
        saved = {name.removeprefix(_PREFIX): each for name, each in tensors.items() if name.startswith(_PREFIX)}
        if not saved:
            return None
        # Format 2 has only the radius, which then stands for the distances of every cluster.
        count = len(saved["centres"])
        return cls(**{"distances": saved["radius"].repeat(count), "owners": torch.arange(count), **saved})

    def as_tensors(self) -> dict[str, torch.Tensor]:
        """By the names that they are saved under."""
        return {_PREFIX + field.name: getattr(self, field.name) for field in fields(self)}

    def novelty(self, vectors: torch.Tensor, categorical: Sequence[int] | None) -> torch.Tensor:
        """Each vector's distance to the nearest centre, in units of `radius`. See `cluster` for `categorical`."""
        clusters = self.widened(vectors, categorical)
        points = _as_points(vectors.cpu(), categorical, ColumnScaling(clusters.means, clusters.scales))
        return _distances(points, clusters.centres[_nearest(points, clusters.centres)]) / self.radius

    def widened(self, vectors: torch.Tensor, categorical: Sequence[int] | None) -> "Clusters":
        """With any columns that a table has gained at its end, as missing in all earlier rows."""
        known = len(self.means)
        if categorical is None or vectors.shape[1] == known:
            return self
        added = ColumnScaling.unmeasured(vectors.shape[1] - known)
        numbers = F.pad(self.centres[:, :known], (0, len(added.scales)))
        sines = F.pad(self.centres[:, known:], (0, len(_CATEGORY_FREQUENCIES) * sum(at >= known for at in categorical)))
        means, scales = torch.cat([self.means, added.centres]), torch.cat([self.scales, added.scales])
        return replace(self, centres=torch.cat([numbers, sines], 1), means=means, scales=scales)


def cluster(
    vectors: torch.Tensor, categorical: Sequence[int] | None, earlier: Clusters | None, random: np.random.Generator
) -> Clusters | None:
    """Summarise these samples, together with those that `earlier` stands for. Too few samples have no summary.

    If the vectors are a table's rows, `categorical` has the positions of its categories. Otherwise it is None.
    """
    if not earlier and len(vectors) < _SAMPLES_PER_CENTRE:
        return None
    earlier = earlier.widened(vectors, categorical) if earlier else _no_clusters(vectors, categorical)
    scaling, is_spherical = ColumnScaling(earlier.means, earlier.scales), categorical is None
    if not is_spherical:
        scaling = scaling.after(vectors)
    new = _as_points(vectors, categorical, scaling)
    old = earlier.centres.view(-1, new.shape[1])

    # The new samples are clustered alone first. A centre that is one sample would lose its points to the earlier means.
    starts = new[random.permutation(len(new))[: min(math.ceil(len(new) / _SAMPLES_PER_CENTRE), _MOST_CENTRES)]]
    starts = _k_means(new, torch.ones(len(new)), starts, is_spherical).centres
    weights = torch.cat([earlier.sizes, torch.ones(len(new))])
    centres, sums, sizes, owners = _k_means(torch.cat([old, new]), weights, torch.cat([old, starts]), is_spherical)

    of_old, of_new = owners.split([len(old), len(new)])
    # A sample has pulled its own centre towards itself, so it is measured against that of the others.
    to_centres = torch.cdist(new, centres)
    of_others = _centres(sums[of_new] - new, sizes[of_new] - 1, is_spherical)
    to_centres[torch.arange(len(new)), of_new] = _distances(new, of_others)
    distances = torch.cat([to_centres.amin(1), earlier.distances])
    owners = torch.cat([of_new, of_old[earlier.owners]])
    newer_ones = torch.tensor(pd.Series(owners.numpy()).groupby(owners.numpy()).cumcount().to_numpy())
    is_kept = (newer_ones < _DISTANCES_OF_A_CLUSTER) | (torch.arange(len(owners)) < len(new))
    distances, owners = distances[is_kept], owners[is_kept]
    return Clusters(centres, sizes, _radius(distances, owners, sizes), *scaling, distances, owners)


def _radius(distances: torch.Tensor, owners: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """The usual distance. Each cluster counts by its size, however long ago its samples came."""
    weights = sizes[owners] / owners.bincount()[owners]
    radius = np.quantile(distances.numpy(), _USUAL_SHARE, weights=weights.numpy(), method="inverted_cdf")
    return torch.tensor(max(float(radius), _LEAST_RADIUS))


def _no_clusters(vectors: torch.Tensor, categorical: Sequence[int] | None) -> Clusters:
    none, scaling = torch.zeros(0), ColumnScaling.unmeasured(0 if categorical is None else vectors.shape[1])
    return Clusters(none, none, none, *scaling, none, none.long())


class _Partition(NamedTuple):
    centres: torch.Tensor
    # By cluster, of its weighted points and of their weights.
    sums: torch.Tensor
    sizes: torch.Tensor
    # The cluster of each point.
    owners: torch.Tensor


def _k_means(points: torch.Tensor, weights: torch.Tensor, centres: torch.Tensor, is_spherical: bool) -> _Partition:
    """Lloyd's iterations from these centres. Clusters that are too small, or too many, give their points to others."""
    for iteration in range(_ITERATIONS):
        owners = _nearest(points, centres)
        sizes = torch.zeros(len(centres)).index_add_(0, owners, weights)
        # A cluster may need an iteration to attract enough points.
        is_kept = sizes >= (min(_SMALLEST_CLUSTER, float(sizes.max())) if iteration else 1)
        if is_kept.sum() > _MOST_CENTRES:
            is_kept[is_kept.clone()] = _are_most_useful(centres[is_kept], sizes[is_kept])
        centres, is_moved = centres[is_kept], ~is_kept[owners]
        owners = (is_kept.cumsum(0) - 1)[owners]
        owners[is_moved] = _nearest(points[is_moved], centres)
        sizes = torch.zeros(len(centres)).index_add_(0, owners, weights)
        sums = torch.zeros_like(centres).index_add_(0, owners, points * weights[:, None])
        centres = _centres(sums, sizes, is_spherical)
    return _Partition(centres, sums, sizes, owners)


def _centres(sums: torch.Tensor, sizes: torch.Tensor, is_spherical: bool) -> torch.Tensor:
    """Those of directions have the length 1. A short mean of unlike directions would be fairly near to every input."""
    return F.normalize(sums) if is_spherical else sums / sizes[:, None]


def _are_most_useful(centres: torch.Tensor, sizes: torch.Tensor) -> torch.Tensor:
    """For as many clusters as may be kept: those that would add most to the squared error by joining a larger one."""
    ranks = sizes.argsort(stable=True).argsort()
    gaps = torch.cdist(centres, centres).masked_fill_(ranks[:, None] >= ranks, torch.inf).amin(1)
    return (sizes * gaps.square()).argsort(descending=True, stable=True).argsort() < _MOST_CENTRES


def _as_points(vectors: torch.Tensor, categorical: Sequence[int] | None, scaling: ColumnScaling) -> torch.Tensor:
    """Features count by direction alone. A table's columns count about equally, with the mean for a missing value."""
    if categorical is None:
        return F.normalize(vectors.flatten(1).float())
    # Any other value in a column that was empty or constant is novel.
    scaling = ColumnScaling(scaling.centres.nan_to_num(), scaling.scales.masked_fill(scaling.scales == 0, 1))
    numbers = scaling.apply(vectors)
    numbers[:, list(categorical)] = 0
    categories = (vectors[:, list(categorical), None] + 1) * vectors.new_tensor(_CATEGORY_FREQUENCIES)
    return torch.cat([numbers, categories.sin().flatten(1)], 1).float().nan_to_num()


def _nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    # NumPy's argmin is several times as quick as torch's.
    return torch.from_numpy(torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).numpy().argmin(1))


def _distances(points: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(points - others, dim=1)
