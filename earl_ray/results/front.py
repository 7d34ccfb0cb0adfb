"""The Pareto front of accuracy against a cost."""

from collections.abc import Mapping
from typing import TypeVar

Candidate = TypeVar("Candidate")


def pareto_front(outcomes: Mapping[Candidate, tuple[float, float]]) -> list[Candidate]:
    """Of candidates with an accuracy and a cost, those that no other matches in both. The most accurate is first."""
    front: list[Candidate] = []
    for candidate in sorted(outcomes, key=lambda each: (-outcomes[each][0], outcomes[each][1])):
        if not front or outcomes[candidate][1] < outcomes[front[-1]][1]:
            front.append(candidate)
    return front
