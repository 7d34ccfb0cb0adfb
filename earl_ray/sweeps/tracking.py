"""Sending a sweep's curves to the trackers that `track:` names. A tracker that fails or hangs holds up no trial."""

import importlib.util
import math
import os
import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from earl_ray.errors import InputError, describe
from earl_ray.locations import without_credentials
from earl_ray.store.files import Files
from earl_ray.store.schema import Row
from earl_ray.sweeps.trackers import TRACKERS, TrackedRun, Tracker
from earl_ray.trial.messages import CurvePoint
from earl_ray.trial.plan import Trial

# At a sweep's end, a tracker that takes nothing for this long is given up.
PATIENCE_SECONDS = 30.0
# The trackers whose client is an extra of the same name.
_OPTIONAL = ("mlflow", "wandb")
# Enough of an error to tell its cause. A server may answer with a whole page.
_CAUSE_LETTERS = 300

Note = Callable[[str], None]


def check_trackers(names: Sequence[str]) -> None:
    """Refuse a tracker that could not work here. Nothing is imported or contacted."""
    for name in names:
        if name in _OPTIONAL and not _is_installed(name):
            raise InputError(f"track: {name} is not installed. Run: pip install 'earl-ray[{name}]'")
    if "mlflow" in names and not os.environ.get("MLFLOW_TRACKING_URI"):
        raise InputError("track: mlflow needs its server's address. Set MLFLOW_TRACKING_URI where the sweep runs.")


class _Sender:
    """Makes one tracker's calls in order, in a thread of its own."""

    def __init__(self, name: str, tracker: Tracker, note: Note) -> None:
        self._name, self._tracker, self._note = name, tracker, note
        self._calls: queue.SimpleQueue[tuple[str, TrackedRun, tuple[Any, ...]] | None] = queue.SimpleQueue()
        self._has_failed = False
        self._succeeded_at = 0.0
        # A daemon, so that a server that never answers cannot keep the process alive.
        self._thread = threading.Thread(target=self._send_all, daemon=True)
        self._thread.start()

    def send(self, method: str, run: TrackedRun, *arguments: Any) -> None:
        self._calls.put((method, run, arguments))

    def close(self) -> None:
        """Wait for the remaining calls, as long as they make progress."""
        self._calls.put(None)
        self._succeeded_at = time.monotonic()
        while self._thread.is_alive() and (left := self._succeeded_at + PATIENCE_SECONDS - time.monotonic()) > 0:
            self._thread.join(left)
        if self._thread.is_alive():
            self._note(f"{self._name} does not answer, so it lacks some curves. The store has them all.")

    def _send_all(self) -> None:
        not_started: set[str] = set()
        while call := self._calls.get():
            method, run, arguments = call
            if method == "start":
                not_started.discard(run.trial_id)
            elif run.trial_id in not_started:
                continue
            try:
                getattr(self._tracker, method)(run, *arguments)
                self._succeeded_at = time.monotonic()
            # A client can raise nearly anything.
            except Exception as error:
                if method == "start":
                    not_started.add(run.trial_id)
                if not self._has_failed:
                    self._has_failed = True
                    self._note(_failure(self._name, error))


class Tracking:
    """The curves of a sweep's trials, on their way to the trackers. Without trackers it does nothing."""

    def __init__(self, trackers: Mapping[str, Tracker], note: Note) -> None:
        self._senders = [_Sender(name, tracker, note) for name, tracker in trackers.items()]
        # Both are by trial id.
        self._open: dict[str, TrackedRun] = {}
        self._last_step: dict[str, int] = {}

    def add(self, trial: Trial, label: str, points: Sequence[CurvePoint]) -> None:
        """Send the points that are new. A trial that resumes repeats its earlier ones."""
        if not self._senders:
            return
        run = self._opened(trial, label)
        if new := [point for point in points if point.step > self._last_step.get(trial.id, 0)]:
            self._last_step[trial.id] = new[-1].step
            self._send("log", run, new)

    def end(self, trial: Trial, label: str, row: Row) -> None:
        """Send the measures of the trial's row, and close its run."""
        if not self._senders:
            return
        run = self._opened(trial, label)
        if row["status"] == "finished":
            self._send("log", run, [CurvePoint(self._last_step.get(trial.id, 0), _final_measures(row, run))])
        self._send("end", self._open.pop(trial.id), row["status"])

    def close(self) -> None:
        """Close the runs that are still open, and wait for the trackers."""
        for run in self._open.values():
            self._send("end", run, "interrupted")
        for sender in self._senders:
            sender.close()

    def _opened(self, trial: Trial, label: str) -> TrackedRun:
        if trial.id not in self._open:
            # From a row, because its paths hold no credentials.
            row = trial.row("running")
            names = ["trial_id", "phase", "study_id", "validation", *trial.settings.flat()]
            settings = {name: row[name] for name in names if row[name] is not None}
            self._open[trial.id] = TrackedRun(trial.id, label, settings)
            self._send("start", self._open[trial.id])
        return self._open[trial.id]

    def _send(self, method: str, run: TrackedRun, *arguments: Any) -> None:
        for sender in self._senders:
            sender.send(method, run, *arguments)


@contextmanager
def tracked(names: Sequence[str], search: str, files: Files, scratch: Path, note: Note) -> Iterator[Tracking]:
    """Tracking to the named trackers, which is closed on leaving."""
    trackers = {}
    for name in names:
        try:
            trackers[name] = TRACKERS[name](search, files, scratch)
            note(f"The curves for {name} are {trackers[name].where}.")
        # A broken installation can raise nearly anything on import.
        except Exception as error:
            note(_failure(name, error))
    tracking = Tracking(trackers, note)
    try:
        yield tracking
    finally:
        tracking.close()


def _is_installed(package: str) -> bool:
    # A plain folder of that name, such as the one that W&B logs into, is found too, but has no origin.
    found = importlib.util.find_spec(package)
    return found is not None and found.origin is not None


def _final_measures(row: Row, run: TrackedRun) -> dict[str, float]:
    return {
        f"final/{name}": value
        for name, value in row.items()
        if isinstance(value, float) and math.isfinite(value) and name not in run.settings
    }


def _failure(name: str, error: Exception) -> str:
    cause = without_credentials(describe(error)).splitlines()[0][:_CAUSE_LETTERS]
    return f"{name} will lack some curves, but the trials go on and the store has them all. {cause}"
