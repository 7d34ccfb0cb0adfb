"""A sweep's progress: a bar in a terminal, and lines in a log."""

import sys
import time
from collections.abc import Mapping, Sequence
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from earl_ray.console.text import label
from earl_ray.progress_bar import SHARED_CONSOLE
from earl_ray.store.activity import RunningTrial
from earl_ray.store.schema import Row
from earl_ray.trial.plan import Trial

# A log gets a line at least this often, to show that the sweep is alive.
_QUIET_SECONDS = 60


def clock(seconds: float) -> str:
    """A duration, such as 1:05:09."""
    return str(timedelta(seconds=round(seconds)))


def timing(trial: RunningTrial) -> str:
    """For how long the trial has run, with a flag if it has stopped making progress."""
    flag = f", no progress for {clock(trial.stalled_seconds)}" if trial.stalled_seconds else ""
    return f"running for {clock(trial.seconds)}{flag}"


class ProgressDisplay:
    """The `Display` of a sweep with this many trials and this total cost. `axes` are the settings in a label."""

    def __init__(self, trials: int, cost: float, axes: Sequence[str] = ()) -> None:
        self._trials, self._cost, self._axes = trials, cost, axes
        self._console = Console(file=sys.stdout, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._is_live = self._console.is_interactive
        columns = [
            TextColumn("{task.description}"),
            BarColumn(),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[left]}"),
            TextColumn("{task.fields[stalled]}", style="yellow"),
        ]
        self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("starting", total=1, left="", stalled="")
        self._encoding = self._bar.add_task("Encoding samples", total=1, visible=False, left="", stalled="")
        self._encoded = 1.0
        self._ended, self._share = 0, 0.0
        self._first_progress: tuple[float, float] | None = None
        self._started_at = self._last_line = time.monotonic()
        self._flagged: set[str] = set()

    def __enter__(self) -> "ProgressDisplay":
        if self._is_live:
            self._bar.start()
            SHARED_CONSOLE.set(self._console)
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._is_live:
            SHARED_CONSOLE.set(None)
            self._bar.stop()

    def label(self, trial: Trial) -> str:
        """The trial's values on the sweep's axes."""
        return label(trial.settings.flat(), self._axes)

    def advance(self, ended: int, cost_done: float, running: Mapping[str, RunningTrial] | None = None) -> None:
        """Move the bar, and name each trial that has newly stalled. A single run gives no `running`."""
        self._ended = ended
        self._share = min(1.0, cost_done / self._cost) if self._cost else 1.0
        if self._share and self._first_progress is None:
            # Timed from here, so that start-up does not inflate the estimate.
            self._first_progress = time.monotonic(), self._share
        stalled = {trial_id: trial for trial_id, trial in (running or {}).items() if trial.stalled_seconds}
        for trial_id in stalled.keys() - self._flagged:
            self._flag(trial_id, stalled[trial_id])
        without_progress = f"{len(stalled)} without progress" if stalled else ""
        self._bar.update(
            self._task,
            description=f"{self._ended}/{self._trials} trials",
            completed=self._share,
            left=self._time_left(),
            stalled=without_progress,
        )
        if not self._is_live and time.monotonic() - self._last_line >= _QUIET_SECONDS:
            done = (
                f"[{self._ended}/{self._trials}] {self._share:.0%} after {clock(time.monotonic() - self._started_at)}"
            )
            state = ""
            if running is not None:
                state = f"{len(running)} running" if running else "waiting for workers or nodes"
            encoded = f"{self._encoded:.0%} of the samples encoded" if self._encoded < 1 else ""
            self.note(f"{', '.join(filter(None, [done, state, encoded, without_progress]))}  {self._time_left()}")

    def show_encoding(self, share: float) -> None:
        """Move a second bar, which shows only while a sweep's trials compute frozen features."""
        self._encoded = share
        self._bar.update(self._encoding, completed=share, visible=share < 1)

    def trial_ended(self, trial: Trial, row: Row) -> None:
        """Print a trial's outcome. Under a bar, only errors get a line."""
        self._ended += not trial.tasks_before
        if row["status"] == "finished":
            measure, faa = ("FAA", row["faa"]) if row["phase"] != "search" else ("validation FAA", row["val_faa"])
            outcome = "finished, with nothing to test on" if faa is None else f"{measure} {faa:.2f}"
        elif row["status"] == "pruned" and trial.stop_after:
            curve = row["val_curve"]
            outcome = f"validation accuracy {curve[-1]:.2f} after {len(curve)} of {row['tasks']} tasks"
        else:
            outcome = row["status"] + (f". {row['error']}" if row["error"] else "")
        if not self._is_live or row["error"]:
            self.note(f"[{self._ended}/{self._trials}] {self.label(trial)}: {outcome}  {self._time_left()}")

    def note(self, text: str) -> None:
        """Print a line above the bar."""
        self._console.print(text.rstrip())
        self._last_line = time.monotonic()

    def _flag(self, trial_id: str, trial: RunningTrial) -> None:
        advice = "" if self._flagged else " It may be slow or hung. resources: {minutes: N} ends trials that overrun."
        self._flagged.add(trial_id)
        self.note(f"{trial.label} ({trial_id}): {timing(trial)}.{advice}")

    def _time_left(self) -> str:
        if self._first_progress is None or self._ended >= self._trials:
            return ""
        since, share_then = self._first_progress
        elapsed = time.monotonic() - since
        if self._share <= share_then or elapsed < 1:
            return ""
        return f"({clock(elapsed * (1 - self._share) / (self._share - share_then))} left)"
