"""How unlike the training samples an input is: its distance to the nearest of their k-means centres.

It reads no label, so wrong labels do not affect it. A centre is the mean of several samples, so it reveals none.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.backbones.column_scaling import ColumnScaling

# At most this many samples are clustered after a trial, and after each update.
SAMPLES_TO_CLUSTER = 8192
# On banking77 and letter, 400 centres found unseen classes with an AUROC of 0.85, and 64 centres with 0.72.
_MOST_CENTRES = 512
_SAMPLES_PER_CENTRE = 6
# A smaller cluster is of outliers, and its centre would reveal them.
_SMALLEST_CLUSTER = 3
# Of k-means. The centres only have to cover the samples, so it need not converge.
_ITERATIONS = 4
# Where nearly all samples lie on their centres, as with a few categories, the radius would be a rounding error.
_LEAST_RADIUS = 1e-3
# This share of the training samples has a novelty below 1.
_USUAL_SHARE = 0.99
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
    # Of a table's columns, from the first samples. Both are empty for a network's features.
    means: torch.Tensor
    scales: torch.Tensor

    @classmethod
    def from_tensors(cls, tensors: Mapping[str, torch.Tensor]) -> "Clusters | None":
        """Those among a saved model's tensors. A model of format 1 has none."""
        names = [_PREFIX + field.name for field in fields(cls)]
        return cls(*(tensors[name] for name in names)) if tensors.keys() >= set(names) else None

    def as_tensors(self) -> dict[str, torch.Tensor]:
        """By the names that they are saved under."""
        return {_PREFIX + field.name: getattr(self, field.name) for field in fields(self)}

    def novelty(self, vectors: torch.Tensor, categorical: Sequence[int] | None) -> torch.Tensor:
        """Each vector's distance to the nearest centre, in units of `radius`. See `cluster` for `categorical`."""
        points = _as_points(vectors.cpu(), categorical, self.means, self.scales)
        return _distances(points, self.centres[_nearest(points, self.centres)]) / self.radius


def cluster(
    vectors: torch.Tensor, categorical: Sequence[int] | None, earlier: Clusters | None, random: np.random.Generator
) -> Clusters:
    """Summarise these samples, together with those that `earlier` stands for.

    If the vectors are a table's rows, `categorical` has the positions of its categories. Otherwise it is None.
    """
    means, scales = (earlier.means, earlier.scales) if earlier else _column_moments(vectors, categorical)
    new = _as_points(vectors, categorical, means, scales)
    points, weights = new, torch.ones(len(new))
    centres = new[random.permutation(len(new))[: np.clip(len(new) // _SAMPLES_PER_CENTRE, 1, _MOST_CENTRES)]]
    if earlier:
        points, weights = torch.cat([new, earlier.centres]), torch.cat([weights, earlier.sizes])
        centres = _most_distinct(torch.cat([earlier.centres, centres]))

    for _ in range(_ITERATIONS):
        nearest = _nearest(points, centres)
        sizes = torch.zeros(len(centres)).index_add_(0, nearest, weights)
        sums = torch.zeros_like(centres).index_add_(0, nearest, points * weights[:, None])
        is_kept = sizes >= min(_SMALLEST_CLUSTER, float(sizes.max()))
        centres, sizes = sums[is_kept] / sizes[is_kept, None], sizes[is_kept]

    nearest = _nearest(new, centres)
    # A sample has pulled its own centre towards itself.
    distances = _distances(new, centres[nearest]) * sizes[nearest] / (sizes[nearest] - 1).clamp(min=1)
    radius = distances.quantile(_USUAL_SHARE)
    if earlier:
        radius = earlier.radius.lerp(radius, len(new) / float(weights.sum()))
    return Clusters(centres, sizes, radius.clamp(min=_LEAST_RADIUS), means, scales)


def _most_distinct(centres: torch.Tensor) -> torch.Tensor:
    """As many as may be kept: those furthest from all before them. So neither old nor new regions are crowded out."""
    is_later = torch.ones(len(centres), len(centres), dtype=torch.bool).triu()
    gaps = torch.cdist(centres, centres).masked_fill(is_later, torch.inf).amin(1)
    return centres[gaps.argsort(descending=True, stable=True)[:_MOST_CENTRES]]


def _column_moments(rows: torch.Tensor, categorical: Sequence[int] | None) -> tuple[torch.Tensor, torch.Tensor]:
    if categorical is None:
        return torch.zeros(0), torch.zeros(0)
    means, scales = ColumnScaling.unmeasured(rows.shape[1]).after(rows)
    # Any other value in a column that was empty or constant is novel.
    return means.nan_to_num(), scales.masked_fill(scales == 0, 1)


def _as_points(
    vectors: torch.Tensor, categorical: Sequence[int] | None, means: torch.Tensor, scales: torch.Tensor
) -> torch.Tensor:
    """Features count by direction alone. A table's columns count about equally, with the mean for a missing value."""
    if categorical is None:
        return F.normalize(vectors.flatten(1).float())
    numbers = ColumnScaling(means, scales).apply(vectors)
    numbers[:, list(categorical)] = 0
    categories = (vectors[:, list(categorical), None] + 1) * vectors.new_tensor(_CATEGORY_FREQUENCIES)
    return torch.cat([numbers, categories.sin().flatten(1)], 1).float().nan_to_num()


def _nearest(points: torch.Tensor, centres: torch.Tensor) -> torch.Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)


def _distances(points: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
    return torch.linalg.vector_norm(points - others, dim=1)
