"""Measuring a learner from outside. It reads the true labels and the test data, which the learner never sees."""

import resource
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from earl_ray.learn.base import Epoch, newest_entry_losses
from earl_ray.learn.divergence import finite
from earl_ray.learn.inputs import Inputs
from earl_ray.model.trainer import Trainer
from earl_ray.protocol.stream import Stream, Task
from earl_ray.randomness import Source, generator
from earl_ray.results import metrics
from earl_ray.samples.dataset import Dataset
from earl_ray.store.schema import DETAIL_TABLES, OPTIONAL_TABLES, SCHEMAS, Row
from earl_ray.trial.anytime import AnytimeTests
from earl_ray.trial.diagnostics import lipschitz
from earl_ray.trial.memory import memory_mb

Columns = dict[str, list[Any]]


class EvaluationSet(NamedTuple):
    """What accuracy is measured on: the test set or, in a search trial, held-out samples with their noisy labels."""

    inputs: Inputs
    labels: np.ndarray  # -1 for a row that is not part of it
    tasks: np.ndarray | None  # where the data or the scenario's transforms fix them
    is_validation: bool


class Records:
    """The rows of a trial's detail tables, and the measures that follow from them."""

    def __init__(self, dataset: Dataset, stream: Stream, trainer: Trainer, evaluation_set: EvaluationSet) -> None:
        self._truth = dataset.truth[stream.rows_of(np.arange(len(stream.labels)))]
        self._rows = dataset.train.rows
        self._names = (*dataset.facts.class_names, *dataset.other_names)
        self._stream = stream
        self._trainer = trainer
        self._bench = trainer.learner.bench
        self._evaluation_set = evaluation_set
        # On the test samples of all tasks so far, at the latest task's end.
        self._seen_accuracy: float | None = None
        self._next_task_transfer: float | None = None
        # Plain lists, so that they go into a checkpoint as they are.
        self.tables: dict[str, Columns] = {
            table: {name: [] for name in SCHEMAS[table].names if name != "trial_id"}
            for table in (*DETAIL_TABLES, *OPTIONAL_TABLES)
        }
        self._anytime = None
        if (every := trainer.settings.anytime_every) and not evaluation_set.is_validation:
            self._anytime = AnytimeTests(every, stream, self._bench, self._accuracy_now, partial(self._add, "anytime"))

    def restore(self, tables: dict[str, Columns]) -> None:
        """Take the rows that a checkpoint holds."""
        if any(tables.get(name, {}).keys() != columns.keys() for name, columns in self.tables.items()):
            raise ValueError("it is from a release with other columns")
        self.tables = tables

    def watching(self, task: Task, first_epoch: int, epochs: Iterator[Epoch]) -> Iterator[Epoch]:
        """The same epochs. If the trial asks for anytime accuracy, the model is tested while they run."""
        return self._anytime.during(task, first_epoch, epochs) if self._anytime else epochs

    def add_epoch(self, epoch: Epoch) -> None:
        """Record an epoch, with its losses on clean and on noisy labels apart."""
        buffer_losses = epoch.buffer_losses or newest_entry_losses(self._bench)
        self._add(
            "epochs",
            task=epoch.task,
            epoch=epoch.index,
            kind="forgetting" if epoch.forgetting else "replay",
            admissions=epoch.admissions,
            alpha=epoch.alpha,
            **self._by_truth("loss", epoch.sample_ids, epoch.losses),
            **(self._by_truth("buffer_loss", *buffer_losses) if buffer_losses else {}),
        )

    def add_accuracies(self, last: Task) -> None:
        """Evaluate the model on every task that has begun and, after the last of all, on every class."""
        stream, evaluation_set = self._stream, self._evaluation_set
        tasks = stream.tested_after(last.index)
        is_scored_in, ids, logits = self._evaluate(tasks)
        labels = evaluation_set.labels[ids]
        predictions = metrics.predictions_among(logits, stream.classes_until(last.index))
        is_right = predictions == labels
        for task, is_scored in zip(tasks, is_scored_in, strict=True):
            own = is_scored[ids]
            measured = {"val_accuracy" if evaluation_set.is_validation else "accuracy": _percent(is_right[own])}
            if not (evaluation_set.is_validation or stream.shares_classes):
                measured["accuracy_task_il"] = metrics.accuracy_among(logits[own], labels[own], task.major_classes)
            self._add("accuracy", after_task=last.index, task=task.index, **measured)
        if not evaluation_set.is_validation:
            self._seen_accuracy = _percent(is_right)
            self._next_task_transfer = self._transfer_after(last)
            if last.index == len(stream.tasks) - 1 and len(ids):
                self._add_classes(metrics.Confusion.of(labels, predictions))

    def validation_accuracy(self) -> float | None:
        """The mean over the tasks so far."""
        return metrics.final_average_accuracy(self._matrix("val_accuracy"))

    def validation_curve(self) -> list[float]:
        """The validation accuracy as it was after each task."""
        return [metrics.final_average_accuracy([row]) or 0.0 for row in self._matrix("val_accuracy")]

    def add_buffer(self, task: Task) -> Row:
        """Record the buffer's entries, and return its columns of the task's row."""
        bench, buffer = self._bench, self._bench.buffer
        ids = buffer.ids
        labels = self._stream.labels[ids]
        truth, rows = self._truth[ids], self._stream.rows_of(ids)
        entries = {
            "task": np.full(len(ids), task.index),
            "sample_id": rows if self._rows is None else self._rows[rows],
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
            "diversity": metrics.diversity(bench.network.embed(bench.inputs, ids), labels) if len(ids) else None,
        }

    def add_task(self, task: Task, seconds: float, buffer_columns: Row) -> None:
        """Record a task's end."""
        self._add(
            "tasks",
            task=task.index,
            classes=task.major_classes.tolist(),
            class_names=[self._names[label] for label in task.major_classes],
            samples=len(task.sample_ids),
            seen_accuracy=self._seen_accuracy,
            next_task_transfer=self._next_task_transfer,
            seconds=seconds,
            peak_memory_mb=_peak_memory(self._bench.device) / 2**20,
            lipschitz=self._lipschitz(task) if self._trainer.settings.diagnostics else None,
            **buffer_columns,
        )

    def realised_noise_rate(self) -> float | None:
        """The share of wrong labels, among those trained on whose truth is known."""
        ids = self._stream.sample_ids[self._truth[self._stream.sample_ids] >= 0]
        return _mean(self._stream.labels[ids] != self._truth[ids])

    def final_measures(self) -> Row:
        """The columns of a finished trial's row."""
        matrix, purities = self._matrix("accuracy"), self.tables["tasks"]["purity"]
        others = {
            "purity": purities[-1],
            "mean_purity": _mean_of_known(purities),
            "memory_mb": memory_mb(self._trainer),
        }
        for name, by_sample in self._trainer.learner.sample_measures().items():
            others |= self._by_truth(name, *by_sample)
        if self._evaluation_set.is_validation:
            # Where every task shows every row, a row's showings are not independent samples.
            samples = len(np.unique(self._stream.rows_of(np.flatnonzero(self._evaluation_set.labels >= 0))))
            return {"val_faa": self.validation_accuracy(), "val_samples": samples, **others}
        # Joint training has no accuracies from before its end.
        is_incremental = len(matrix) == len(self._stream.tasks)
        seen_accuracies = self.tables["tasks"]["seen_accuracy"] if is_incremental else []
        return {
            "faa": metrics.final_average_accuracy(matrix),
            "ff": metrics.final_forgetting(matrix),
            "faa_task_il": metrics.final_average_accuracy(self._matrix("accuracy_task_il")),
            "average_incremental_accuracy": _mean_of_known(seen_accuracies),
            "anytime_accuracy": _mean_of_known(self.tables["anytime"]["accuracy"]),
            "backward_transfer": metrics.backward_transfer(matrix),
            "forward_transfer": _mean_of_known(self.tables["tasks"]["next_task_transfer"]),
            **self._class_measures(),
            **others,
        }

    def as_arrow(self, trial_id: str) -> dict[str, pa.Table]:
        """The detail tables, by name. An optional one is left out if it has no rows."""

        def table(schema: pa.Schema, columns: Columns) -> pa.Table:
            columns = {"trial_id": [trial_id] * len(next(iter(columns.values()))), **columns}
            arrays = [pa.array(columns[field.name], field.type, from_pandas=True) for field in schema]
            return pa.Table.from_arrays(arrays, schema=schema)

        tables = {name: table(SCHEMAS[name], columns) for name, columns in self.tables.items()}
        return {name: rows for name, rows in tables.items() if len(rows) or name not in OPTIONAL_TABLES}

    def _evaluate(self, tasks: list[Task]) -> tuple[list[np.ndarray], np.ndarray, np.ndarray]:
        """Which samples count towards each of these tasks, the ids of them all, and their logits."""
        inputs, labels, fixed_tasks, _ = self._evaluation_set
        is_scored_in = [self._stream.scored_in(task, labels, fixed_tasks) for task in tasks]
        ids = np.flatnonzero(np.any(is_scored_in, axis=0))
        return is_scored_in, ids, finite(self._trainer.evaluate(inputs, ids))

    def _accuracy_now(self, task: Task) -> float | None:
        self._trainer.learner.prepare_test()
        _, ids, logits = self._evaluate(self._stream.tested_after(task.index))
        return metrics.accuracy_among(logits, self._evaluation_set.labels[ids], self._stream.classes_until(task.index))

    def _transfer_after(self, last: Task) -> float | None:
        """The accuracy on the next task, less what a network with random weights gets on average."""
        stream = self._stream
        if last.index == len(stream.tasks) - 1 or not stream.has_forward_transfer:
            return None
        _, ids, logits = self._evaluate([stream.tasks[last.index + 1]])
        labels, seen = self._evaluation_set.labels[ids], stream.classes_until(last.index)
        accuracy, answerable = metrics.accuracy_among(logits, labels, seen), _percent(np.isin(labels, seen))
        return None if accuracy is None or answerable is None else accuracy - answerable / len(seen)

    def _add_classes(self, confusion: metrics.Confusion) -> None:
        for label, samples, precision, recall, f1 in zip(*(each.tolist() for each in confusion.by_class), strict=True):
            row = slice(*confusion.labels.searchsorted([label, label + 1]))
            self._add(
                "classes",
                label=label,
                label_name=self._names[label],
                test_samples=samples,
                class_precision=precision,
                class_recall=recall,
                class_f1=f1,
                predicted_as=confusion.predictions[row].tolist(),
                predicted_counts=confusion.counts[row].tolist(),
            )

    def _class_measures(self) -> Row:
        classes = self.tables["classes"]
        if not classes["label"]:
            return {}
        confusion = metrics.Confusion.from_rows(classes["label"], classes["predicted_as"], classes["predicted_counts"])
        return {
            "test_accuracy": confusion.accuracy,
            "majority_baseline": confusion.majority_baseline,
            "balanced_accuracy": confusion.balanced_accuracy,
            "macro_f1": confusion.macro_f1,
        }

    def _by_truth(self, name: str, ids: np.ndarray, values: np.ndarray) -> Row:
        truth = self._truth[ids]
        is_clean = self._stream.labels[ids] == truth
        return {f"{name}_clean": _mean(values[is_clean]), f"{name}_noisy": _mean(values[~is_clean & (truth >= 0)])}

    def _lipschitz(self, last: Task) -> float | None:
        ids = np.concatenate([task.sample_ids for task in self._stream.tasks[: last.index + 1]])
        return lipschitz(
            self._trainer.learner, ids, generator(self._trainer.settings.seed, Source.DIAGNOSTICS, last.index)
        )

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


def _percent(is_true: np.ndarray) -> float | None:
    return 100 * float(is_true.mean()) if len(is_true) else None


def _mean_of_known(values: list[float | None]) -> float | None:
    return _mean(np.array([value for value in values if value is not None]))


def _peak_memory(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    # Linux counts kilobytes here, and macOS bytes.
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
