"""Finding small groups of rows that lie far closer to each other than to any other row.

Copies leave a gap between the distances within a group and those to the next row. Rows that are merely dense, or
ordered in time, leave none. Only a table that shows such a gap is searched, so others cost one pass.
"""

import numpy as np

from earl_ray.randomness import Source, generator

# The gap is looked for around so many rows.
_PROBES = 256
# Distances are counted in steps of the square root of 2, between these powers of that step. The nearest is above the
# rounding of float32, and beyond the farthest no rows are copies.
_NEAREST_STEP = -34
_FARTHEST_STEP = 8
# A group is set apart if no row lies in so many steps beyond it, which is a factor of 4.
_GAP_IN_STEPS = 4
# The least lead, as a share of the probes. Rows that lie at random along a line give about 0.05.
_LEAST_LEAD = 0.125
# Wider rows are projected at random, which keeps their distances well within that gap.
_MOST_DIMENSIONS = 32
# Each row is linked to at most so many others. Chains of links connect a larger group.
_LINKS = 8
# The search may pass over regions that are further than the radius divided by 1 plus this, which keeps it subquadratic.
_SEARCH_SLACK = 2
_ROWS_AT_ONCE = 4096


def close_groups(rows: np.ndarray, largest: int) -> tuple[np.ndarray, np.ndarray] | None:
    """A group's number for each of these distinct rows, and by column how much a group's values may differ.

    More rows than the `largest` group has are a cluster of separate cases. It is None if no groups stand out.
    """
    if largest < 2 or len(rows) <= largest:
        return None
    random = generator(0, Source.COPIES)
    probes = random.choice(len(rows), min(len(rows), _PROBES), replace=False)
    points, deviations = _as_points(rows, random)
    radius = _radius_of_groups(_neighbours_by_step(points[probes], points), largest)
    if radius is None:
        return None
    groups = _linked(points, radius)
    is_cluster = np.bincount(groups)[groups] > largest
    return np.where(is_cluster, len(rows) + np.arange(len(rows)), groups), radius * deviations


def _as_points(rows: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The rows standardised, with the mean for a missing value, and the deviation of each column."""
    some = np.ma.masked_invalid(rows[random.permutation(len(rows))[:_ROWS_AT_ONCE]].astype(np.float64, copy=False))
    means, deviations = some.mean(0).filled(0), some.std(0).filled(0)
    deviations[deviations == 0] = 1
    projection = np.eye(min(rows.shape[1], _MOST_DIMENSIONS))
    if rows.shape[1] > _MOST_DIMENSIONS:
        projection = random.normal(size=(rows.shape[1], _MOST_DIMENSIONS)) / np.sqrt(_MOST_DIMENSIONS)
    parts = np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1)
    return np.concatenate([np.nan_to_num((part - means) / deviations) @ projection for part in parts]), deviations


def _neighbours_by_step(probes: np.ndarray, points: np.ndarray) -> np.ndarray:
    """By probe and step, how many points lie within that distance of it. The probe itself is one of them."""
    counts = np.zeros((len(probes), _FARTHEST_STEP - _NEAREST_STEP + 1), np.int64)
    for part in np.array_split(points, len(points) // _ROWS_AT_ONCE + 1):
        squares = np.square(probes).sum(1)[:, None] - 2 * probes @ part.T + np.square(part).sum(1)
        steps = np.frexp(squares.clip(2.0 ** (_NEAREST_STEP - 1), 2.0 ** (_FARTHEST_STEP - 1)))[1] - _NEAREST_STEP
        cells = steps + counts.shape[1] * np.arange(len(probes))[:, None]
        counts += np.bincount(cells.ravel(), minlength=counts.size).reshape(counts.shape)
    # The last step has all that lie beyond.
    return counts[:, :-1].cumsum(1)


def _radius_of_groups(neighbours: np.ndarray, largest: int) -> float | None:
    """The distance at which the probes in a group that is set apart most outnumber those with other neighbours."""
    within, beyond = neighbours[:, :-_GAP_IN_STEPS], neighbours[:, _GAP_IN_STEPS:]
    is_apart = (within == beyond) & (within <= largest)
    lead = (np.where(is_apart, 1, -1) * (within > 1)).mean(0)
    if lead.max() < _LEAST_LEAD:
        return None
    # The middle of the gap leaves room for the groups that no probe is in.
    step = _NEAREST_STEP + np.median(np.flatnonzero(lead == lead.max()))
    return float(np.sqrt(2) ** step)


def _linked(points: np.ndarray, radius: float) -> np.ndarray:
    """A number that points share if steps of less than the radius connect them."""
    # Imported here, because most tables do not need them.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components
    from scipy.spatial import KDTree

    distances, others = KDTree(points).query(points, _LINKS, eps=_SEARCH_SLACK, distance_upper_bound=radius)
    is_link = np.isfinite(distances)
    links = coo_array((is_link[is_link], (is_link.nonzero()[0], others[is_link])), shape=(len(points), len(points)))
    return connected_components(links, directed=False)[1]
