"""Running one trial on the hardware at hand."""

import bisect
import io
import time
from collections.abc import Iterator

import numpy as np
import torch

from earl_ray.data.materials import Materials
from earl_ray.data.stream import hold_out, kept_rows, noisy_labels, split_into_tasks
from earl_ray.learn.bench import Bench
from earl_ray.learn.divergence import Diverged
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.network import Network
from earl_ray.methods import build_learner
from earl_ray.randomness import Source, generator
from earl_ray.results.schema import TrialResult
from earl_ray.spec.recipes import RECIPES, Recipe
from earl_ray.trial.assembly import Assembly
from earl_ray.trial.audit import Auditor
from earl_ray.trial.features import Note, clip_labels
from earl_ray.trial.keeping import audit_files, model_files
from earl_ray.trial.plan import Trial
from earl_ray.trial.records import Exam, Records


class Training:
    """A trial under way. Exhaust `epochs()`, then take `result()`."""

    def __init__(
        self,
        trial: Trial,
        materials: Materials,
        hardware: Hardware,
        recipe: Recipe | None = None,
        note: Note = lambda text: None,
    ) -> None:
        recipe = recipe or RECIPES[trial.settings.method]
        self._trial, self._hardware, self._materials, self._dataset = trial, hardware, materials, materials.dataset
        settings, dataset, listed = trial.settings, materials.dataset, materials.listed_labels
        kept = kept_rows(dataset, settings)
        if materials.labeller and materials.to_label:
            listed = clip_labels(materials.to_label, kept, materials.labeller, hardware.device, note)
        labels, held_out = noisy_labels(dataset, settings, listed), None
        if trial.validation is not None:
            labels, held_out = hold_out(labels, trial.validation, settings.seed, dataset.train.groups)
        stream = split_into_tasks(labels, dataset, settings)
        self._tasks = [stream.merged()] if recipe.merges_tasks else stream.tasks
        self._ends = np.cumsum([task.epochs for task in self._tasks]).tolist()

        first_task = next(task.sample_ids for task in stream.tasks if len(task.sample_ids))
        assembly = Assembly(settings, materials, first_task, hardware.device, note)
        train = assembly.inputs("train", kept)
        if held_out is None:
            test = assembly.inputs("test", np.arange(len(dataset.test.labels)))
            exam = Exam(test, dataset.test.labels, dataset.test.tasks, is_validation=False)
        else:
            exam = Exam(train, held_out, dataset.train.tasks, is_validation=True)
        model = assembly.model(int(generator(settings.seed, Source.WEIGHTS).integers(2**63)))
        self.network = Network(model, hardware, hardware.precision(settings))
        self.learner = build_learner(Bench(settings, recipe, self.network, train, stream.labels, assembly.model))
        self._records = Records(dataset, stream, self.learner, exam)
        self._stream, self._auditor = stream, Auditor(stream, dataset.train.tasks is not None)

        self._epochs_done = 0
        self._seconds = [0.0] * len(self._tasks)
        self._status = "finished"
        self._error: str | None = None

    @property
    def at_task_end(self) -> bool:
        return self._position[1] == 0

    def epochs(self) -> Iterator[float]:
        """Train, and yield the share that is done after each epoch. The caller's time is not counted."""
        try:
            for position in range(self._position[0], len(self._tasks)):
                if self._is_behind_after(position - 1):
                    self._status = "pruned"
                    return
                yield from self._learn_task(position)
        except Diverged as error:
            task, epoch = self._position
            self._status = "diverged"
            self._error = f"Diverged in task {self._tasks[task].index}, epoch {epoch}: {error}"

    def result(self) -> TrialResult:
        row = self._trial.row(
            self._status,
            error=self._error,
            **(self._records.final_measures() if self._status == "finished" else {}),
            realised_noise_rate=self._records.realised_noise_rate(),
            noisy_test_labels=self._dataset.noisy_test_labels,
            train_seconds=sum(self._seconds),
            device=self._hardware.name,
            threads=torch.get_num_threads(),
            precision_used=self._hardware.precision(self._trial.settings),
            torch_version=str(torch.__version__),
            numpy_version=np.__version__,
        )
        details, files = {} if self._status == "pruned" else self._records.as_arrow(self._trial.id), {}
        keeps, truth_is_known = self._trial.settings.save_model, (self._dataset.truth >= 0).all()
        if self._status == "finished" and self._trial.validation is None and (keeps or not truth_is_known):
            audit = self._auditor.audit(self.learner)
            row.update(estimated_noise_rate=audit.noise_rate, estimated_purity=audit.purity)
            if keeps and self._hardware.team.rank == 0:
                tasks = [task.classes.tolist() for task in self._stream.tasks]
                files = audit_files(audit, self._stream.labels, self._dataset)
                files |= model_files(self.learner, self._materials, tasks, trial_id=self._trial.id, faa=row["faa"])
        return TrialResult(row, details, files)

    def checkpoint(self) -> bytes:
        """The state between two epochs."""
        state = {
            "learner": self.learner.state_dict(),
            "records": self._records.tables,
            "losses": self._auditor.losses,
            "epochs_done": self._epochs_done,
            "seconds": self._seconds,
        }
        torch.save(state, content := io.BytesIO())
        return content.getvalue()

    def resume(self, checkpoint: bytes) -> None:
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self._records.restore(state["records"])
        self.learner.load_state_dict(state["learner"])
        self._auditor.losses.copy_(state["losses"])
        self._epochs_done, self._seconds = state["epochs_done"], state["seconds"]

    @property
    def _position(self) -> tuple[int, int]:
        """The task and the epoch that come next."""
        task = bisect.bisect_right(self._ends, self._epochs_done)
        return task, self._epochs_done - (self._ends[task - 1] if task else 0)

    def _is_behind_after(self, position: int) -> bool:
        floors = self._trial.floors
        return 0 <= position < len(floors) and (self._records.validation_accuracy() or 0) < floors[position]

    def _learn_task(self, position: int) -> Iterator[float]:
        task, started = self._tasks[position], time.perf_counter()
        for epoch in self.learner.learn(task, self._position[1]):
            self._records.add_epoch(epoch)
            self._auditor.add_epoch(epoch)
            if ends_task := epoch.index == task.epochs - 1:
                self._records.examine_after(task)
                buffer_columns = self._records.inspect_buffer(task, self.learner.buffer)
            self._seconds[position] += time.perf_counter() - started
            if ends_task:
                self._records.add_task(task, self._seconds[position], buffer_columns)
            self._epochs_done += 1
            yield self._epochs_done / self._ends[-1]
            started = time.perf_counter()
