"""What a running trial tells whoever keeps the store. Its last message is a TrialResult or OutOfMemory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple


class CurvePoint(NamedTuple):
    """A trial's measures by name, after so many epochs in all."""

    step: int
    values: dict[str, float]


@dataclass(frozen=True)
class Progress:
    """The trial has begun, or has finished an epoch. `share` is how much of it is done, from 0 to 1."""

    trial_id: str
    share: float
    # The epochs since its last report. A trial that resumes begins with all its earlier ones.
    points: Sequence[CurvePoint] = ()


@dataclass(frozen=True)
class Encoding:
    """The trial is computing frozen features, and has this share of those that it lacked. At 1 it is done."""

    trial_id: str
    share: float


@dataclass(frozen=True)
class Notice:
    """Something the user should know, shown once however many trials say it."""

    trial_id: str
    text: str


@dataclass(frozen=True)
class Checkpoint:
    """The state from which the trial can resume."""

    trial_id: str
    content: bytes


@dataclass(frozen=True)
class Printed:
    """All that one worker has printed during one attempt at the trial. It replaces earlier text of that `name`."""

    trial_id: str
    name: str
    content: bytes


@dataclass(frozen=True)
class OutOfMemory:
    """The GPU's memory ran out, which a larger share of it may cure."""

    trial_id: str
    cause: str
