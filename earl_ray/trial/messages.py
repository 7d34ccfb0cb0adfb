"""What a running trial tells whoever keeps the store. Its last word is a TrialResult or OutOfMemory."""

from dataclasses import dataclass

from earl_ray.results.schema import TrialResult


@dataclass(frozen=True)
class Progress:
    trial_id: str
    share: float


@dataclass(frozen=True)
class Notice:
    """Something the user should know, shown once however many trials say it."""

    trial_id: str
    text: str


@dataclass(frozen=True)
class Checkpoint:
    trial_id: str
    content: bytes


@dataclass(frozen=True)
class OutOfMemory:
    """The GPU's memory ran out, which a larger share of it may cure."""

    trial_id: str
    cause: str


Message = Progress | Notice | Checkpoint | OutOfMemory | TrialResult
