"""How often a report holds a false verdict, and how often it finds a true gain, on made-up grids of three seeds.

python -m analysis.verdicts [REPORTS]
"""

import math
import sys
from collections.abc import Callable

import numpy as np

from earl_ray.console.text import table
from earl_ray.results.moderated_t import corrected_p, t_tests
from earl_ray.results.significance import ERROR_RATE

# The number of methods, of which the first is the baseline, and then the number of values on each other axis.
GRIDS = ((2, 2, 3, 2), (4, 3), (2, 2))
_SEEDS = 3
# In deviations of a cell.
_GAIN = 4
# For a steady pair: its deviation and its gain, where the other cells' deviation is 1.
_STEADY_DEVIATION, _STEADY_GAIN = 0.02, 0.5

Random = np.random.Generator
# It changes standard normal results, which are laid out by report, by the grid's axes and by seed.
Change = Callable[[np.ndarray, Random], None]


def _scaled(cells: tuple[int | slice, ...], factor: float) -> Change:
    def change(results: np.ndarray, random: Random) -> None:
        results[:, *cells] *= factor

    return change


def _one_cell(factor: float) -> Change:
    def change(results: np.ndarray, random: Random) -> None:
        results.reshape(len(results), -1, results.shape[-1])[:, -1] *= factor

    return change


def _by_cell(results: np.ndarray, random: Random) -> None:
    results *= 10 ** random.random((*results.shape[:-1], 1))


def _shifted_methods(results: np.ndarray, random: Random) -> None:
    results += random.normal(0, 10, (*results.shape[:2], *[1] * (results.ndim - 3), results.shape[-1]))


# The variances that the verdicts are meant for.
ALIKE: dict[str, Change] = {
    "equal": _scaled((), 1),
    "4 times in one method": _scaled((1,), 2),
    "4 times on one problem": _scaled((slice(None), 0), 2),
    "4 times in one cell": _one_cell(2),
}
UNLIKE: dict[str, Change] = {
    "16 times in one method": _scaled((1,), 4),
    "16 times on one problem": _scaled((slice(None), 0), 4),
    "16 times in one cell": _one_cell(4),
    "400 times in one cell": _one_cell(20),
    "1 to 100 by cell": _by_cell,
    "a seed moves a whole method": _shifted_methods,
}


def simulated(grid: tuple[int, ...], change: Change, reports: int, seeds: int = _SEEDS) -> np.ndarray:
    """Results with no true effect."""
    random = np.random.default_rng(0)
    results = random.normal(size=(reports, *grid, seeds))
    change(results, random)
    return results


def significant(results: np.ndarray) -> np.ndarray:
    """For each report, whether each comparison with the baseline gets a verdict, and then each effect of an axis."""
    reports, seeds = len(results), results.shape[-1]
    comparisons = (results[:, 1:] - results[:, :1]).reshape(reports, -1, seeds)
    effects = [
        (results.take(value, axis) - results.take(0, axis)).reshape(reports, -1, seeds)
        for axis in range(1, results.ndim - 1)
        for value in range(1, results.shape[axis])
    ]
    by_seed = np.concatenate([comparisons, *(each.mean(1, keepdims=True) for each in effects)], axis=1)
    pairs = np.array([1] * comparisons.shape[1] + [each.shape[1] for each in effects])
    tests = t_tests(by_seed.std(-1, ddof=1), np.full(len(pairs), seeds), pairs)
    return corrected_p(by_seed.mean(-1), tests) < ERROR_RATE


def power(grid: tuple[int, ...], reports: int) -> float:
    """The share of the comparisons that get a verdict, where every rival gains everywhere."""
    results = simulated(grid, ALIKE["equal"], reports)
    results[:, 1:] += _GAIN
    return significant(results)[:, : (grid[0] - 1) * math.prod(grid[1:])].mean()


def power_of_steady_pair(grid: tuple[int, ...], reports: int) -> float:
    """How often the one true gain gets a verdict, where its two cells are far steadier than all the others."""
    results = simulated(grid, ALIKE["equal"], reports)
    by_problem = results.reshape(reports, grid[0], -1, _SEEDS)
    by_problem[:, :2, 0] *= _STEADY_DEVIATION
    by_problem[:, 1, 0] += _STEADY_GAIN
    return significant(results)[:, 0].mean()


def main(reports: int = 20_000) -> None:
    """Print the share of reports with a false verdict for each kind of variances, and then the power."""
    shares = {
        name: [significant(simulated(grid, change, reports)).any(1).mean() for grid in GRIDS]
        for name, change in (ALIKE | UNLIKE).items()
    }
    shares["found: a gain everywhere"] = [power(grid, reports) for grid in GRIDS]
    shares["found: one steady gain"] = [power_of_steady_pair(grid, reports) for grid in GRIDS]
    header = ["variances", *(" x ".join(map(str, grid)) for grid in GRIDS)]
    print(table(header, [[name, *(f"{share:.1%}" for share in row)] for name, row in shares.items()]))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
