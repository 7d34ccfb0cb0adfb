"""What each running sweep last said of itself, for `earl-ray status`."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

from earl_ray.store.files import Files

_FOLDER = "_sweeps"
# Fresh enough for someone who watches, and few enough writes for a bucket.
BEAT_SECONDS = 2.0
# A sweep that was killed leaves its file behind. One that has not written for this long is taken for dead.
SILENT_SECONDS = 60.0


class RunningTrial(NamedTuple):
    """How far a trial has come."""

    label: str
    share: float
    # Since its worker took it up.
    seconds: float
    # Since it last made progress, if that is unusually long ago. Otherwise 0.
    stalled_seconds: float


@dataclass(frozen=True)
class Activity:
    """A sweep's state at the Unix time `at`, `seconds` after it began to run trials."""

    search: str
    to_run: int
    ended: int
    running: dict[str, RunningTrial]  # by trial id
    at: float
    seconds: float
    # The other searches on its cluster that hold workers which it could use.
    waits_for: list[str] = field(default_factory=list)


class Heartbeat:
    """Keeps a sweep's Activity in the store. A missed beat is no reason to stop a sweep, so errors are ignored."""

    def __init__(self, files: Files) -> None:
        self._files, self._name = files, f"{_FOLDER}/{uuid.uuid4().hex}.json"
        self._last = 0.0

    def beat(self, activity: Activity) -> None:
        """Write the activity, unless one was written just now."""
        if activity.at - self._last >= BEAT_SECONDS:
            self._last = activity.at
            with suppress(OSError):
                self._files.write(self._name, json.dumps(asdict(activity)).encode())

    def stop(self) -> None:
        """Take the sweep off the list of those that are running."""
        with suppress(OSError):
            self._files.delete(self._name)


def running_sweeps(files: Files) -> list[Activity]:
    """The sweeps that are writing to this store now."""
    activities = []
    for entry in files.listing(_FOLDER):
        # It may be gone by now, or come from another release.
        with suppress(ValueError, TypeError, KeyError):
            fields = json.loads(files.read(f"{_FOLDER}/{entry.base_name}") or b"")
            fields["running"] = {trial_id: RunningTrial(*values) for trial_id, values in fields["running"].items()}
            activity = Activity(**fields)
            if time.time() - activity.at < SILENT_SECONDS:
                activities.append(activity)
    return activities
