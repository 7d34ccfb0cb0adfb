"""Choosing the ridge penalties from noisy training labels, with no validation set.

The marginal likelihood of the sums gives each group of features its penalty. Leave-one-out predictions then move all
of them together, because the likelihood judges squared errors, and a classifier needs only the order of its scores.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F

from earl_ray.methods.ridge.solver import RidgeProblem, RidgeSolution

# Each round of the fixed-point iteration costs a Cholesky factorisation.
_MOST_ROUNDS = 8
# Accuracy does not notice a penalty that is off by less than this, on a logarithmic scale.
_CLOSE_ENOUGH = 0.5
# One round changes a penalty by at most this factor.
_LARGEST_STEP = 100
# Keeps a group's estimated degrees of freedom positive, and so its penalty.
_LEAST_FREEDOM = 1e-3
# A group's penalty is drawn towards that of its family as if by so many degrees of freedom.
_FAMILY_FREEDOM = 2
# What the likeliest penalties may be multiplied by. Images gain most near the low end, and noisy tables near the high.
ADJUSTMENTS = (1 / 27, 1 / 9, 1 / 3, 1.0, 3.0, 9.0)
# A gain in merit, such as the log-likelihood of leave-one-out predictions, that is worth a change.
_LEAST_GAIN = 1.0


class Family(NamedTuple):
    """Groups of features of one kind. Their penalties differ only as far as the data demand."""

    name: str
    # What their penalties are multiplied by, for a fit that extrapolates safely.
    smoothing: float


def likeliest_penalties(
    problem: RidgeProblem, groups: torch.Tensor, families: Sequence[Family], start: torch.Tensor
) -> torch.Tensor:
    """The penalty of each group of features that maximises the marginal likelihood.

    This is MacKay's (1992) fixed-point iteration. It needs only the sums, so it serves all tasks so far alike.
    `groups` has a number for each feature. By group, `families` has its family, and `start` its penalty so far or 0.
    """
    members = F.one_hot(groups, len(start)).T.to(start)
    relatives = start.new_tensor([[one == other for other in families] for one in families])
    least = (members @ problem.least_penalties / members.sum(1).clamp(min=1)).clamp(min=problem.least_penalties.min())
    scatters = (relatives @ (members @ problem.scatter.diagonal())).maximum(least)
    # This penalty leaves a family half a degree of freedom at most, and can still fall again at a later task.
    largest = 2 * scatters
    penalties = torch.where(start > 0, start, scatters / problem.count).clamp(least, largest)
    for _ in range(_MOST_ROUNDS):
        solution = RidgeSolution(problem, penalties[groups])
        noise = (problem.label_scatters - solution.explained).sum() / max(1, problem.count - 1)
        if noise <= 0:
            # All labels are the same.
            break
        freedom = (members @ solution.degrees_of_freedom()).clamp(min=_LEAST_FREEDOM)
        squares = members @ solution.weight.square().sum(0)
        family_variances = (relatives @ squares) / (relatives @ freedom)
        proposed = noise * (freedom + _FAMILY_FREEDOM) / (squares + _FAMILY_FREEDOM * family_variances)
        proposed = proposed.clamp(penalties / _LARGEST_STEP, penalties * _LARGEST_STEP).clamp(least, largest)
        change, penalties = (proposed / penalties).log().abs(), proposed
        # The penalty of a group with few degrees of freedom cannot be known closely, and need not be.
        if (change < (2 * freedom.rsqrt()).clamp(min=_CLOSE_ENOUGH)).all():
            break
    return penalties


def best_adjustment(
    solve: Callable[[float], RidgeSolution], merit: Callable[[RidgeSolution], float], start: int
) -> tuple[int, RidgeSolution]:
    """Climb from one of the `ADJUSTMENTS`, by its position, to the best nearby. Also gives the solution there."""
    best, best_solution = start, solve(ADJUSTMENTS[start])
    to_beat = merit(best_solution) + _LEAST_GAIN
    for direction in (range(start - 1, -1, -1), range(start + 1, len(ADJUSTMENTS))):
        for position in direction:
            solution = solve(ADJUSTMENTS[position])
            if (reached := merit(solution)) <= to_beat:
                break
            best, best_solution, to_beat = position, solution, reached + _LEAST_GAIN
        if best != start:
            break
    return best, best_solution
