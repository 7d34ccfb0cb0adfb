"""TensorBoard, MLflow and Weights & Biases, each behind the same three calls.

Tune's logger callbacks are not used, because they log a Tune trial. Here that can hold several trials, or part of one.
"""

import os
import re
import time
import uuid
from collections.abc import Callable
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from earl_ray.results.words import as_file_name
from earl_ray.store.files import Files
from earl_ray.trial.messages import CurvePoint

# The store's folder for TensorBoard's files.
TENSORBOARD = "tensorboard"
# Other writers add their host to the name.
_OWN_EVENT_FILE = re.compile(r"events\.out\.tfevents\.\d+")
# W&B refuses a longer name.
_LONGEST_WANDB_PROJECT = 128
_MLFLOW_STATUS = {"failed": "FAILED", "interrupted": "KILLED"}


class TrackedRun(NamedTuple):
    """A trial as a tracker shows it."""

    trial_id: str
    # The settings that tell it from the sweep's other trials, in words.
    label: str
    settings: dict[str, Any]


class Tracker(Protocol):
    """Where curves are sent. Only its constructor runs in the sweep's own thread, so that does no waiting."""

    # What to tell the user about where the curves are.
    where: str

    def start(self, run: TrackedRun) -> None:
        """Open the run, or open it again if it has ended at a rung of halving."""

    def log(self, run: TrackedRun, points: list[CurvePoint]) -> None:
        """Add points to an open run."""

    def end(self, run: TrackedRun, status: str) -> None:
        """Close the run with its trial's status, or with `interrupted`."""


class TensorBoardTracker:
    """Writes an event file for each trial, in the store's `tensorboard/SEARCH` folder."""

    def __init__(self, search: str, files: Files, scratch: Path) -> None:
        from tensorboardX import record_writer, summary
        from tensorboardX.proto import event_pb2

        self._writer, self._summary, self._event = record_writer.RecordWriter, summary, event_pb2.Event
        self._files, self._folder = files, f"{TENSORBOARD}/{search}"
        # A bucket's files cannot be appended to, so they grow here and are copied.
        self._scratch = scratch
        # By trial id: the name of its event file in the store.
        self._names: dict[str, str] = {}
        self.where = f"in {files.path(self._folder)}"

    def start(self, run: TrackedRun) -> None:
        if run.trial_id in self._names:
            return
        folder = f"{self._folder}/{as_file_name(run.label)},{run.trial_id}"
        # A trial that resumes sends its curves from their start, so an earlier sweep's are not needed.
        for entry in self._files.listing(folder):
            if _OWN_EVENT_FILE.fullmatch(entry.base_name):
                self._files.delete(f"{folder}/{entry.base_name}")
        self._names[run.trial_id] = f"{folder}/events.out.tfevents.{time.time_ns()}"
        # Without the list of all settings, which comes first here, TensorBoard makes one from every run's.
        _, settings, _ = self._summary.hparams(run.settings, {})
        self._append(run, [{"file_version": "brain.Event:2"}, {"summary": settings}])

    def log(self, run: TrackedRun, points: list[CurvePoint]) -> None:
        def summary(values: dict[str, float]) -> dict[str, Any]:
            return {"value": [{"tag": name, "simple_value": value} for name, value in values.items()]}

        self._append(run, [{"step": point.step, "summary": summary(point.values)} for point in points])

    def end(self, run: TrackedRun, status: str) -> None:
        """Everything is written already."""

    def _append(self, run: TrackedRun, events: list[dict[str, Any]]) -> None:
        # tensorboardX encodes records only into a file of its own.
        encoded = self._scratch / "new-events"
        with closing(self._writer(str(encoded))) as writer:
            for event in events:
                writer.write(self._event(wall_time=time.time(), **event).SerializeToString())
        name = self._names[run.trial_id]
        path = Path(self._files.path(name)) if self._files.is_local else self._scratch / f"events-{run.trial_id}"
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab") as file:
            file.write(encoded.read_bytes())
        if not self._files.is_local:
            self._files.write(name, path.read_bytes())


class MlflowTracker:
    """Logs to the server in MLFLOW_TRACKING_URI, in an experiment that is named after the search."""

    def __init__(self, search: str, files: Files, scratch: Path) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")
        import mlflow

        self._mlflow = mlflow
        self._experiment = os.environ.get("MLFLOW_EXPERIMENT_NAME") or search
        self._run_ids: dict[str, str] = {}
        self.where = f"in the experiment {self._experiment}"

    @cached_property
    def _client(self) -> Any:
        return self._mlflow.MlflowClient()

    @cached_property
    def _experiment_id(self) -> str:
        found = self._client.get_experiment_by_name(self._experiment)
        return found.experiment_id if found else self._client.create_experiment(self._experiment)

    def start(self, run: TrackedRun) -> None:
        if run.trial_id in self._run_ids:
            self._client.update_run(self._run_ids[run.trial_id], status="RUNNING")
            return
        created = self._client.create_run(self._experiment_id, tags={"trial_id": run.trial_id}, run_name=run.label)
        self._run_ids[run.trial_id] = created.info.run_id
        settings = [self._mlflow.entities.Param(name, str(value)) for name, value in run.settings.items()]
        self._client.log_batch(created.info.run_id, params=settings)

    def log(self, run: TrackedRun, points: list[CurvePoint]) -> None:
        milliseconds = int(1000 * time.time())
        metrics = [
            self._mlflow.entities.Metric(name, value, milliseconds, point.step)
            for point in points
            for name, value in point.values.items()
        ]
        self._client.log_batch(self._run_ids[run.trial_id], metrics=metrics)

    def end(self, run: TrackedRun, status: str) -> None:
        self._client.set_tag(self._run_ids[run.trial_id], "status", status)
        self._client.set_terminated(self._run_ids[run.trial_id], _MLFLOW_STATUS.get(status, "FINISHED"))


class WandbTracker:
    """Logs to Weights & Biases, as its WANDB_ variables say. The project is named after the search by default."""

    def __init__(self, search: str, files: Files, scratch: Path) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._wandb = wandb
        self._project = os.environ.get("WANDB_PROJECT") or re.sub(r"[#?%:]", "_", search)[:_LONGEST_WANDB_PROJECT]
        # Offline runs are uploaded later, so they must not be left in a job's temporary working directory.
        self._folder = os.environ.get("WANDB_DIR") or (files.path("") if files.is_local else str(Path.home()))
        # W&B never takes a deleted run's id again, so a trial's id alone will not do.
        self._sweep = uuid.uuid4().hex[:8]
        self._runs: dict[str, Any] = {}
        self.where = f"in the project {self._project}"

    def start(self, run: TrackedRun) -> None:
        # The driver's output, code and load say nothing about a trial, and were not asked for.
        options = self._wandb.Settings(
            silent=True,
            console="off",
            save_code=False,
            disable_git=True,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        self._runs[run.trial_id] = self._wandb.init(
            project=self._project,
            dir=self._folder,
            id=f"{run.trial_id}-{self._sweep}",
            name=run.label,
            config=run.settings,
            resume="allow",
            reinit="create_new",
            settings=options,
        )

    def log(self, run: TrackedRun, points: list[CurvePoint]) -> None:
        for point in points:
            self._runs[run.trial_id].log(point.values, step=point.step)

    def end(self, run: TrackedRun, status: str) -> None:
        ended = self._runs.pop(run.trial_id)
        ended.summary["status"] = status
        ended.finish(exit_code=int(status in ("failed", "interrupted")))


TRACKERS: dict[str, Callable[[str, Files, Path], Tracker]] = {
    "tensorboard": TensorBoardTracker,
    "mlflow": MlflowTracker,
    "wandb": WandbTracker,
}
