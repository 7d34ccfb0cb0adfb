"""The protocol of one trial around its model: noise, tasks, evaluation and checkpoints."""

import bisect
import io
import json
import time
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch

from earl_ray.architecture import architecture_for
from earl_ray.architecture.base import Architecture, Note
from earl_ray.cache.folders import made_once
from earl_ray.datasets.assets import TrialAssets
from earl_ray.learn.divergence import Diverged
from earl_ray.learn.hardware import Hardware
from earl_ray.model.audit import audit_learnt_labels
from earl_ray.model.trainer import Trainer
from earl_ray.protocol.stream import hold_out, kept_rows, noisy_labels, split_into_tasks
from earl_ray.samples.dataset import Dataset
from earl_ray.samples.formats import format_of
from earl_ray.settings.backbones import is_user_code
from earl_ray.settings.identity import digest
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.usercode import TrialCode
from earl_ray.store.schema import TrialResult
from earl_ray.trial.audit_files import audit_files, held_out_audit
from earl_ray.trial.clip_labels import clip_labels
from earl_ray.trial.curves import curve_points
from earl_ray.trial.messages import CurvePoint
from earl_ray.trial.plan import Trial
from earl_ray.trial.records import EvaluationSet, Records
from earl_ray.trial.task_views import shown_samples
from earl_ray.trust.auditor import Audit

_CUTS_FILE = "remarks.json"


class Training:
    """A trial under way. Exhaust `epochs()`, then take `result()`. A trial with a user's parts needs their `code`."""

    def __init__(
        self,
        trial: Trial,
        assets: TrialAssets,
        hardware: Hardware,
        code: TrialCode | None = None,
        note: Note = lambda text: None,
    ) -> None:
        settings, dataset = trial.settings, assets.dataset
        if is_user_code(settings.dataset) and settings.noise != "none":
            # A benchmark that adds noise of its own measures that noise against the labels that it started from.
            dataset = replace(dataset, facts=replace(dataset.facts, labels_are_true=True))
        code = code or TrialCode(RECIPES[settings.method])
        self._trial = trial
        self._hardware = hardware
        self._dataset = dataset

        kept = kept_rows(dataset, settings)
        listed = assets.listed_labels
        if assets.labeller and assets.to_label:
            listed = clip_labels(assets.to_label, kept, assets.labeller, settings.image_fit, hardware.device, note)
        labels = noisy_labels(dataset, settings, listed, code.noise)
        held_out = None
        if trial.validation is not None:
            labels, held_out = hold_out(labels, trial.validation, settings.seed, dataset.train.groups)
        self._stream = split_into_tasks(labels, dataset, settings)
        self.tasks = [self._stream.merged()] if code.recipe.merges_tasks else self._stream.tasks
        # The number of epochs that are done at each task's end.
        self._task_ends = np.cumsum([task.epochs for task in self.tasks]).tolist()

        sample_format = format_of(dataset.train.inputs, dataset.schema, dataset.facts, settings, assets.weights)
        # A dataset's function has run already, and its settings may be paths, which an export must not name.
        of_dataset = trial.user_settings.get("dataset", ())
        settings = replace(settings, own_pairs=tuple(pair for pair in settings.own_pairs if pair[0] not in of_dataset))
        architecture = architecture_for(settings, code, sample_format, assets.weights, hardware, note)
        if settings.has_own_data and settings.max_tokens:
            for remark in _cuts(architecture, dataset):
                note(remark)
        train = shown_samples(dataset, "train", trial, code.scenario)
        needed = self._stream.ids_of(kept)
        self.trainer = Trainer(architecture, dataset.facts.class_names, train, self._stream, needed)
        evaluation_set = self._evaluation_set(held_out, code)
        self._evaluation_inputs = evaluation_set.inputs
        self._records = Records(dataset, self._stream, self.trainer, evaluation_set)

        self._epochs_done = 0
        self._seconds = [0.0] * len(self.tasks)
        self._status = "finished"
        self._error: str | None = None

    @property
    def at_task_end(self) -> bool:
        """Whether the next epoch would begin a task."""
        return self._position[1] == 0

    @property
    def is_pruned(self) -> bool:
        """Whether a study stops this search trial here, unless it has no task left."""
        return self._trial.validation is not None and self._trial.stops_at(self._records.validation_curve())

    def epochs(self) -> Iterator[float]:
        """Train, and yield the share that is done after each epoch. The caller's time is not counted."""
        try:
            for position in range(self._position[0], len(self.tasks)):
                if self.is_pruned:
                    self._status = "pruned"
                    return
                yield from self._learn_task(position)
        except Diverged as error:
            task, epoch = self._position
            self._status = "diverged"
            self._error = f"Diverged in task {self.tasks[task].index}, epoch {epoch}: {error}"

    def curves(self, after_step: int) -> list[CurvePoint]:
        """The measures of each epoch after this many, for watching the trial run."""
        return curve_points(self._records.tables, after_step)

    def result(self) -> TrialResult:
        """The trial's row, its details, and the files that `save_model` keeps."""
        trial, dataset, is_finished = self._trial, self._dataset, self._status == "finished"
        row = trial.row(
            self._status,
            error=self._error,
            val_curve=self._records.validation_curve() if self._status == "pruned" else None,
            **(self._records.final_measures() if is_finished else {}),
            realised_noise_rate=self._records.realised_noise_rate(),
            noisy_test_labels=dataset.noisy_test_labels,
            train_seconds=sum(self._seconds),
            device=self._hardware.name,
            cuda_graphs=self.trainer.learner.bench.network.has_graphs if self._hardware.is_gpu else None,
            gpu_share=self._hardware.gpu_share if self._hardware.is_gpu else None,
            threads=torch.get_num_threads(),
            precision_used=self.trainer.precision,
            torch_version=str(torch.__version__),
            numpy_version=np.__version__,
        )
        if self._status == "pruned":
            may_go_on = trial.stop_after is not None and self._hardware.process_group.rank == 0
            return TrialResult(row, checkpoint=self.checkpoint() if may_go_on else None)
        details = self._records.as_arrow(trial.id)
        files: dict[str, bytes] = {}
        needs_audit = trial.settings.save_model or (dataset.truth < 0).any()
        if is_finished and trial.validation is None and needs_audit:
            audit = audit_learnt_labels(
                self.trainer,
                dataset.train.tasks is not None,
                dataset.facts.has_classes_per_task,
                ranks_all=trial.settings.save_model,
            )
            row.update(estimated_noise_rate=audit.noise_rate, estimated_purity=audit.purity)
            if trial.settings.save_model:
                files = self._kept_files(audit, row["faa"])
        return TrialResult(row, details, files)

    def checkpoint(self) -> bytes:
        """The state between two epochs."""
        state = {
            "model": self.trainer.state_dict(),
            "records": self._records.tables,
            "epochs_done": self._epochs_done,
            "seconds": self._seconds,
        }
        content = io.BytesIO()
        torch.save(state, content)
        return content.getvalue()

    def resume(self, checkpoint: bytes) -> None:
        """Go on from a `checkpoint` of the same trial. If that fails, this object is of no further use."""
        # torch.load does not verify the checksums that its zip file holds.
        if zipfile.ZipFile(io.BytesIO(checkpoint)).testzip() is not None:
            raise ValueError("its content does not match its checksum")
        state = torch.load(io.BytesIO(checkpoint), map_location="cpu", weights_only=True)
        self._records.restore(state["records"])
        self.trainer.load_state_dict(state["model"])
        self._epochs_done = state["epochs_done"]
        self._seconds = state["seconds"]

    @property
    def _position(self) -> tuple[int, int]:
        """The task and the epoch that come next."""
        task = bisect.bisect_right(self._task_ends, self._epochs_done)
        return task, self._epochs_done - (self._task_ends[task - 1] if task else 0)

    def _kept_files(self, audit: Audit, faa: float) -> dict[str, bytes]:
        """The model and its audit. All workers compute together, and only the first makes the files."""
        dataset, held_out = self._dataset, None
        model = self.trainer.model(trial_id=self._trial.id, faa=faa)
        if dataset.held_out_labels is not None:
            logits = self.trainer.evaluate(self._evaluation_inputs, np.arange(len(dataset.held_out_labels)))
            is_seen = np.isin(np.arange(logits.shape[1]), model.seen_classes)
            held_out = held_out_audit(dataset, np.where(is_seen, logits, -np.inf), model.calibration)
        if self._hardware.process_group.rank > 0:
            return {}
        files = audit_files(audit, self._stream.labels, dataset, held_out)
        return files | model.saved.files()

    def _evaluation_set(self, held_out: np.ndarray | None, code: TrialCode) -> EvaluationSet:
        dataset, settings = self._dataset, self._trial.settings
        if held_out is not None:
            inputs, labels, tasks = self.trainer.learner.bench.inputs, held_out, dataset.train.tasks
        else:
            inputs = self.trainer.inputs(shown_samples(dataset, "test", self._trial, code.scenario))
            labels, tasks = dataset.test.labels, dataset.test.tasks
        if settings.transforms_tasks:
            labels, tasks = np.tile(labels, settings.tasks), np.arange(settings.tasks).repeat(len(labels))
        return EvaluationSet(inputs, labels, tasks, is_validation=held_out is not None)

    def _learn_task(self, position: int) -> Iterator[float]:
        task, records = self.tasks[position], self._records
        started = time.perf_counter()
        first_epoch = self._position[1]
        for epoch in records.watching(task, first_epoch, self.trainer.learn(task, first_epoch)):
            records.add_epoch(epoch)
            ends_task = epoch.index == task.epochs - 1
            if ends_task:
                records.add_accuracies(task)
                buffer_columns = records.add_buffer(task)
            self._seconds[position] += time.perf_counter() - started
            if ends_task:
                records.add_task(task, self._seconds[position], buffer_columns)
            self._epochs_done += 1
            yield self._epochs_done / self._task_ends[-1]
            started = time.perf_counter()


def _cuts(architecture: Architecture, dataset: Dataset) -> list[str]:
    """What is cut of a dataset's texts. It is cached, because a trial on cached features needs no tokenizer."""
    settings, weights = architecture.settings, architecture.weights
    assert weights

    def find(folder: Path) -> None:
        texts = pa.concat_tables([dataset.train.inputs, dataset.test.inputs])
        (folder / _CUTS_FILE).write_text(json.dumps(architecture.cuts(texts)))

    name = digest([dataset.fingerprint, weights.revision, settings.max_tokens, settings.text_window])
    return json.loads((made_once("cut_texts", name, find) / _CUTS_FILE).read_text())
