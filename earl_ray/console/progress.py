"""A sweep's progress: a bar in a terminal, and lines in a log."""

import sys
import time
from collections.abc import Sequence
from datetime import timedelta
from types import TracebackType

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from earl_ray.console.text import label
from earl_ray.results.schema import Row
from earl_ray.trial.plan import Trial

_QUIET_SECONDS = 60


class ProgressDisplay:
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
        ]
        self._bar = Progress(*columns, console=self._console, transient=True, refresh_per_second=4)
        self._task = self._bar.add_task("starting", total=1, left="")
        self._ended, self._share = 0, 0.0
        self._first_progress: tuple[float, float] | None = None
        self._last_line = time.monotonic()

    def __enter__(self) -> "ProgressDisplay":
        if self._is_live:
            self._bar.start()
        return self

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._is_live:
            self._bar.stop()

    def label(self, trial: Trial) -> str:
        return label(vars(trial.settings), self._axes)

    def advance(self, ended: int, cost_done: float) -> None:
        self._ended, self._share = ended, min(1.0, cost_done / self._cost) if self._cost else 1.0
        if self._share and self._first_progress is None:
            # Timed from here, so that start-up does not inflate the estimate.
            self._first_progress = time.monotonic(), self._share
        self._bar.update(
            self._task,
            description=f"{ended}/{self._trials} trials",
            completed=self._share,
            left=self._time_left(),
        )
        if not self._is_live and time.monotonic() - self._last_line >= _QUIET_SECONDS:
            waiting = "" if self._share else "No trial has reported yet: waiting for workers or nodes."
            self.note(f"[{ended}/{self._trials}] {self._share:.0%}  {waiting or self._time_left()}")

    def trial_ended(self, trial: Trial, row: Row) -> None:
        self._ended += 1
        if row["status"] == "finished":
            outcome = f"FAA {row['faa']:.2f}" if row["phase"] == "final" else f"validation FAA {row['val_faa']:.2f}"
        else:
            outcome = row["status"] + (f". {row['error']}" if row["error"] else "")
        if not self._is_live or row["error"]:
            self.note(f"[{self._ended}/{self._trials}] {self.label(trial)}: {outcome}  {self._time_left()}")

    def note(self, text: str) -> None:
        self._console.print(text.rstrip())
        self._last_line = time.monotonic()

    def _time_left(self) -> str:
        if self._first_progress is None or self._ended >= self._trials:
            return ""
        since, share_then = self._first_progress
        elapsed = time.monotonic() - since
        if self._share <= share_then or elapsed < 1:
            return ""
        return f"({timedelta(seconds=round(elapsed * (1 - self._share) / (self._share - share_then)))} left)"
