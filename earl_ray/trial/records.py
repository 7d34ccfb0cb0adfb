"""Measuring a learner from outside. This is the only place where true labels and test data are read."""

import resource
import sys
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from earl_ray.data.dataset import Dataset
from earl_ray.data.stream import Stream, Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import Inputs
from earl_ray.methods.second_split import SecondSplit
from earl_ray.randomness import Source, generator
from earl_ray.results import metrics
from earl_ray.results.schema import DETAIL_TABLES, SCHEMAS, Row
from earl_ray.trial.diagnostics import lipschitz

Columns = dict[str, list[Any]]


class Exam(NamedTuple):
    """What accuracy is measured on: the test set or, in a search trial, held-out samples with their noisy labels."""

    inputs: Inputs
    labels: np.ndarray  # -1 for a row that is not part of it
    tasks: np.ndarray | None  # where the data fixes them
    is_validation: bool

    def part_for(self, task: Task, stream: Stream) -> np.ndarray:
        return stream.scored_in(task, self.labels, self.tasks)


class Records:
    def __init__(self, dataset: Dataset, stream: Stream, learner: Learner, exam: Exam) -> None:
        self._truth, self._rows, self._names = dataset.truth, dataset.train.rows, dataset.facts.class_names
        self._stream, self._learner, self._exam = stream, learner, exam
        self._network, self._train = learner.bench.network, learner.bench.inputs
        self._buffer_losses: Row | None = None
        learner.bench.after_steps = self._measure_buffer_losses
        # Plain lists, so that they go into a checkpoint as they are.
        self.tables: dict[str, Columns] = {
            table: {name: [] for name in SCHEMAS[table].names if name != "trial_id"} for table in DETAIL_TABLES
        }

    def restore(self, tables: dict[str, Columns]) -> None:
        if any(tables[name].keys() != columns.keys() for name, columns in self.tables.items()):
            raise ValueError("the checkpoint is from a release with other columns")
        self.tables = tables

    def add_epoch(self, epoch: Epoch) -> None:
        if self._buffer_losses is None:
            self._measure_buffer_losses()
        self._add(
            "epochs",
            task=epoch.task,
            epoch=epoch.index,
            kind="forgetting" if epoch.forgetting else "replay",
            admissions=epoch.admissions,
            alpha=epoch.alpha,
            **self._by_truth("loss", epoch.sample_ids, epoch.losses),
            **(self._buffer_losses or {}),
        )
        self._buffer_losses = None

    def examine_after(self, last: Task) -> None:
        tasks = self._stream.tasks[: last.index + 1]
        seen, parts = (
            self._stream.classes_until(last.index),
            [self._exam.part_for(task, self._stream) for task in tasks],
        )
        ids = np.flatnonzero(np.any(parts, axis=0))
        logits, labels = (
            finite(self._network.evaluate(self._learner.predictor, self._exam.inputs, ids)),
            self._exam.labels[ids],
        )
        for task, part in zip(tasks, parts, strict=True):
            own = part[ids]
            among_seen = metrics.accuracy_among(logits[own], labels[own], seen)
            if self._exam.is_validation:
                measured = {"val_accuracy": among_seen}
            else:
                among_own = metrics.accuracy_among(logits[own], labels[own], task.classes)
                measured = {"accuracy": among_seen, "accuracy_task_il": among_own}
            self._add("accuracy", after_task=last.index, task=task.index, **measured)

    def validation_accuracy(self) -> float | None:
        """The mean over the tasks so far."""
        return metrics.final_average_accuracy(self._matrix("val_accuracy"))

    def inspect_buffer(self, task: Task, buffer: Buffer) -> Row:
        """Record the buffer's entries, and return its columns of the task's row."""
        ids, labels, truth = buffer.ids, self._stream.labels[buffer.ids], self._truth[buffer.ids]
        entries = {
            "task": np.full(len(ids), task.index),
            "sample_id": ids if self._rows is None else self._rows[ids],
            "label": labels,
            "label_name": np.array(self._names, object)[labels],
            "true_label": np.ma.masked_less(truth, 0),
            "score": buffer.scores,
        }
        for name, values in entries.items():
            self.tables["buffer"][name] += values.tolist()
        seen = len(self._stream.classes_until(task.index))
        return {
            "purity": metrics.purity(labels, truth),
            "class_balance": metrics.class_balance(labels, seen),
            "diversity": metrics.diversity(self._network.embed(self._train, ids), labels) if len(ids) else None,
        }

    def add_task(self, task: Task, seconds: float, buffer_columns: Row) -> None:
        self._add(
            "tasks",
            task=task.index,
            classes=task.classes.tolist(),
            class_names=[self._names[label] for label in task.classes],
            samples=len(task.sample_ids),
            seconds=seconds,
            peak_memory_mb=_peak_memory(self._network.device) / 2**20,
            lipschitz=self._lipschitz(task) if self._learner.settings.diagnostics else None,
            **buffer_columns,
        )

    def realised_noise_rate(self) -> float | None:
        ids = self._stream.sample_ids[self._truth[self._stream.sample_ids] >= 0]
        return _mean(self._stream.labels[ids] != self._truth[ids])

    def final_measures(self) -> Row:
        matrix, purities = self._matrix("accuracy"), self.tables["tasks"]["purity"]
        others = {
            "purity": purities[-1],
            "mean_purity": _mean(np.array([purity for purity in purities if purity is not None])),
        }
        if isinstance(self._learner, SecondSplit):
            watched = np.flatnonzero((times := self._learner.forgetting_times) >= 0)
            others |= self._by_truth("forgetting_time", watched, times[watched])
        if self._exam.is_validation:
            return {"val_faa": self.validation_accuracy(), **others}
        return {
            "faa": metrics.final_average_accuracy(matrix),
            "ff": metrics.final_forgetting(matrix),
            "faa_task_il": metrics.final_average_accuracy(self._matrix("accuracy_task_il")),
            **others,
        }

    def as_arrow(self, trial_id: str) -> dict[str, pa.Table]:
        def table(schema: pa.Schema, columns: Columns) -> pa.Table:
            columns = {"trial_id": [trial_id] * len(columns["task"]), **columns}
            arrays = [pa.array(columns[field.name], field.type, from_pandas=True) for field in schema]
            return pa.Table.from_arrays(arrays, schema=schema)

        return {name: table(SCHEMAS[name], columns) for name, columns in self.tables.items()}

    def _by_truth(self, name: str, ids: np.ndarray, values: np.ndarray) -> Row:
        truth = self._truth[ids]
        is_clean = self._stream.labels[ids] == truth
        return {f"{name}_clean": _mean(values[is_clean]), f"{name}_noisy": _mean(values[~is_clean & (truth >= 0)])}

    def _measure_buffer_losses(self) -> None:
        """Of the entries from the current task, whose noise is what forgetting is to lay bare."""
        bench, buffer, self._buffer_losses = self._learner.bench, self._learner.buffer, {}
        if bench.settings.diagnostics and buffer.size:
            ids = buffer.ids[buffer.tasks == buffer.tasks.max()]
            self._buffer_losses = self._by_truth("buffer_loss", ids, bench.judge(bench.model, ids)[0])

    def _lipschitz(self, last: Task) -> float | None:
        ids = np.concatenate([task.sample_ids for task in self._stream.tasks[: last.index + 1]])
        return lipschitz(self._learner, ids, generator(self._learner.settings.seed, Source.DIAGNOSTICS, last.index))

    def _matrix(self, column: str) -> list[list[float | None]]:
        rows: dict[int, list[float | None]] = {}
        accuracy = self.tables["accuracy"]
        for after_task, value in zip(accuracy["after_task"], accuracy[column], strict=True):
            rows.setdefault(after_task, []).append(value)
        return list(rows.values())

    def _add(self, table: str, **row: Any) -> None:
        for name, column in self.tables[table].items():
            column.append(row.get(name))


def _mean(values: np.ndarray) -> float | None:
    return float(values.mean(dtype=np.float64)) if len(values) else None


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
