"""What each running sweep last said of itself, for `earl-ray status`."""

import json
import time
import uuid
from contextlib import suppress
from dataclasses import asdict, dataclass

from earl_ray.results.files import Files

_FOLDER = "_sweeps"
BEAT_SECONDS = 2.0
# A sweep that was killed leaves its file behind.
SILENT_SECONDS = 60.0


@dataclass(frozen=True)
class Activity:
    search: str
    to_run: int
    ended: int
    running: dict[str, tuple[str, float]]  # by trial id: a label, and the share done
    at: float


class Heartbeat:
    """A missed beat is no reason to stop a sweep, so errors are ignored here."""

    def __init__(self, files: Files) -> None:
        self._files, self._name = files, f"{_FOLDER}/{uuid.uuid4().hex}.json"
        self._last = 0.0

    def beat(self, activity: Activity) -> None:
        if activity.at - self._last >= BEAT_SECONDS:
            self._last = activity.at
            with suppress(OSError):
                self._files.write(self._name, json.dumps(asdict(activity)).encode())

    def stop(self) -> None:
        with suppress(OSError):
            self._files.delete(self._name)


def running_sweeps(files: Files) -> list[Activity]:
    activities = []
    for entry in files.listing(_FOLDER):
        # It may be gone by now, or come from another release.
        with suppress(ValueError, TypeError):
            activity = Activity(**json.loads(files.read(f"{_FOLDER}/{entry.base_name}") or b""))
            activities += [activity] if time.time() - activity.at < SILENT_SECONDS else []
    return activities
