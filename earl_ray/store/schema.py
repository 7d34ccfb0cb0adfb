"""The tables of a store. Columns may be added; a column never changes its type or meaning."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from earl_ray.settings.trial import BUILT_IN_SETTINGS

# The latest format that this release reads. Format 2 adds the files of `earl-ray merge`.
FORMAT_VERSION = 2

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}


class ColumnLayout(NamedTuple):
    """A column's type, and its meaning in whole sentences for the reference."""

    type: pa.DataType
    about: str


class TableLayout(NamedTuple):
    """What a table has a row for, and its columns by name. Every table also has `trial_id`."""

    row_for_each: str
    columns: dict[str, ColumnLayout]


_text, _whole, _real, _flag = (partial(ColumnLayout, _ARROW_TYPES[kind]) for kind in (str, int, float, bool))

_TRIALS = {
    "search": _text("The search that ran the trial. It is null for a single run."),
    "status": _text("`finished`, `failed`, `diverged` or `pruned`."),
    "error": _text("The cause of a failure or a divergence."),
    "traceback": _text("Where a failure happened."),
    "phase": _text("`search` for a trial that a study made while tuning, `ablation` for a changed winner, or `final`."),
    "study_id": _text("The study that the trial belongs to."),
    "validation": _real("The share of the training data that was held out for tuning."),
    "ablation": _text("What an ablation changes in a study's winner, as in `amnesia=false`."),
    "ablation_of": _text("The id of the final trial that an ablation is to be compared with. It has the same seed."),
    **{name: ColumnLayout(_ARROW_TYPES[each.type], each.about) for name, each in BUILT_IN_SETTINGS.items()},
    "own_settings": _text("The settings that your own parts bring, joined by commas. Each has a column too."),
    "backbone_settings": _text("Those of `own_settings` that belong to your backbone."),
    "noise_settings": _text("Those of `own_settings` that belong to your noise model."),
    "dataset_settings": _text("Those of `own_settings` that belong to your dataset's function."),
    "scenario_settings": _text("Those of `own_settings` that belong to your scenario."),
    "faa": _real("Final average accuracy: the mean of the tasks' test accuracies after the last task."),
    "ff": _real(
        "Final forgetting: how far an earlier task's accuracy ends below its best, as a mean over those tasks."
    ),
    "faa_task_il": _real(
        "FAA when the model may choose only among the classes of each test sample's task. It needs `scenario: classes`."
    ),
    "average_incremental_accuracy": _real("The mean of `seen_accuracy` over the ends of all tasks."),
    "anytime_accuracy": _real("With `anytime_every`, the mean of the accuracies in the `anytime` table."),
    "backward_transfer": _real(
        "An earlier task's final accuracy less its accuracy just after it was learnt, as a mean over those tasks. "
        "It is negative where the model forgets."
    ),
    "forward_transfer": _real(
        "A task's accuracy just before it is learnt, less that of chance, as a mean over all tasks but the first. "
        "It is null where later tasks bring new classes."
    ),
    "test_accuracy": _real("The accuracy on the whole test set after the last task. Each sample counts equally."),
    "majority_baseline": _real("The accuracy of always answering the test set's commonest class."),
    "balanced_accuracy": _real("The mean recall of the test set's classes after the last task."),
    "macro_f1": _real("The mean F1 score of the classes that are a test label or a prediction, after the last task."),
    "val_faa": _real("FAA on held-out training data with its noisy labels. Only a study's search trials have it."),
    "val_samples": _whole("The number of held-out samples that `val_faa` is measured on."),
    "val_curve": ColumnLayout(
        pa.list_(pa.float64()), "For a pruned trial, its accuracy on that held-out data after each task that it learnt."
    ),
    "purity": _real("The share of the buffer's labels that are right, at the end. It needs the true labels."),
    "mean_purity": _real("Purity as a mean over the ends of all tasks."),
    "realised_noise_rate": _real("The share of the training labels that are wrong. It needs the true labels."),
    "estimated_noise_rate": _real(
        "The audit's lower bound on that share, from the noisy labels alone. It misses errors on ambiguous samples."
    ),
    "estimated_purity": _real("The audit's estimate of purity, from the noisy labels alone."),
    "forgetting_time_clean": _real("For `second_split`, the mean number of epochs until a right label is forgotten."),
    "forgetting_time_noisy": _real("The same for a wrong label."),
    "noisy_test_labels": _flag("Whether the test set was held out of noisy data, so that its labels may be wrong too."),
    "memory_mb": _real(
        "All that the learner would carry into a further task, in millions of bytes: its weights, frozen ones "
        "included, the samples in its buffers, and its statistics and optimizer state."
    ),
    "train_seconds": _real(
        "The time for all tasks and their evaluation. It leaves out start-up, loading, frozen features, checkpoints "
        "and the audit."
    ),
    "device": _text("The CPU or GPU that the trial ran on."),
    "cuda_graphs": _flag("On a GPU, whether steps were replayed as CUDA graphs."),
    "gpu_share": _real(
        "The part of a GPU that each worker reserved. Below 1, other trials may have shared it and slowed this one."
    ),
    "threads": _whole("The number of CPU threads that it used."),
    "precision_used": _text("`fp32` or `bf16`, also where `precision` is `auto`."),
    "data_fingerprint": _text("A hash of the data's content."),
    "noise_fingerprint": _text("A hash of the noisy labels, where they come from a file or a model."),
    "scenario_fingerprint": _text("A hash of the code of your own scenario."),
    "weights_revision": _text("Identifies the pretrained weights."),
    "method_revision": _text("The revision of the method's code, with a hash of any code of your own."),
    "earl_ray_version": _text("The release that ran the trial."),
    "torch_version": _text("The version of PyTorch."),
    "numpy_version": _text("The version of NumPy."),
    "ended_at": ColumnLayout(pa.timestamp("us", tz="UTC"), "When the trial ended."),
}
_ACCURACY = {
    "after_task": _whole("The latest task that had been learnt."),
    "task": _whole("The task that was tested. With `blur`, all tasks are tested after each."),
    "accuracy": _real("The test accuracy, with a choice among all classes seen so far."),
    "accuracy_task_il": _real("The test accuracy, with a choice only among that task's classes."),
    "val_accuracy": _real("The accuracy on held-out noisy labels. Search trials have this in place of the other two."),
}
_TASKS = {
    "task": _whole("The task. `joint` has one row, which is numbered as the last task."),
    "classes": ColumnLayout(
        pa.list_(pa.int64()), "The numbers of its classes. With `blur`, these are its major classes."
    ),
    "class_names": ColumnLayout(pa.list_(pa.string()), "The names of its classes."),
    "samples": _whole("The number of its training samples."),
    "seen_accuracy": _real("The accuracy on the test samples of all tasks so far. Each sample counts equally."),
    "next_task_transfer": _real("The accuracy on the next task less that of chance, for `forward_transfer`."),
    "purity": _real("The share of the buffer's labels that are right."),
    "class_balance": _real("The entropy of the buffer's labels, over that of an even spread across the classes seen."),
    "diversity": _real(
        "The standard deviation of the network's features within a class of the buffer, averaged over features and "
        "entries. Its scale depends on the network, so compare it only between like networks."
    ),
    "lipschitz": _real("With `diagnostics`, an estimate of the network's local Lipschitz constant."),
    "seconds": _real("The time for this task and its evaluation."),
    "peak_memory_mb": _real(
        "On a GPU, the trial's peak so far. On a CPU, the peak of the process, which may have run other trials."
    ),
}
_EPOCHS = {
    "task": _whole("The task."),
    "epoch": _whole("The epoch within that task."),
    "kind": _text("`forgetting` for an epoch whose training is undone, and `replay` for any other."),
    "loss_clean": _real("The mean training loss of the samples with right labels, if the method has a stream loss."),
    "loss_noisy": _real("The same for the samples with wrong labels."),
    "admissions": _whole("The number of samples that entered the buffer."),
    "alpha": _real("The `alpha` in force, where the epoch admits by it."),
    "buffer_loss_clean": _real("With `diagnostics`, the mean loss of the task's buffer entries with right labels."),
    "buffer_loss_noisy": _real("The same for the entries with wrong labels."),
}
_BUFFER = {
    "task": _whole("The task at whose end the buffer held the entry."),
    "sample_id": _whole("The sample's row in the training set as it was given."),
    "label": _whole("The number of its noisy label."),
    "label_name": _text("The name of that label."),
    "true_label": _whole("The number of its true label. One beyond the last class is no class of the training data."),
    "score": _real("The entry's latest score, which is usually its loss. It is null if the method scores nothing."),
}
_CLASSES = {
    "label": _whole("The number of a class that is a test label or a prediction."),
    "label_name": _text("The name of that class."),
    "test_samples": _whole("The number of test samples that have this label."),
    "class_precision": _real(
        "The share of the predictions of this class that are right. It is null if there are none."
    ),
    "class_recall": _real("The share of its test samples that are predicted correctly. It is null if there are none."),
    "class_f1": _real("The harmonic mean of precision and recall, or 0 if no prediction of this class is right."),
    "predicted_as": ColumnLayout(
        pa.list_(pa.int64()), "Its row of the confusion matrix: the classes that its test samples are predicted as."
    ),
    "predicted_counts": ColumnLayout(
        pa.list_(pa.int64()), "How many of its test samples are predicted as each of those."
    ),
}
_ANYTIME = {
    "task": _whole("The task that was being learnt."),
    "samples_seen": _whole("How many samples had streamed past. Each epoch counts its task's samples again."),
    "accuracy": _real("The accuracy on the test samples of all tasks that had begun."),
}
_SEARCHES = {
    "search": _text("A search that asked for the trial, whether it ran the trial or reused it."),
    "study_id": _text("The study of that search that asked for it."),
}

TABLES = {
    "trials": TableLayout("trial", _TRIALS),
    "accuracy": TableLayout("task that was tested after a task", _ACCURACY),
    "tasks": TableLayout("task's end", _TASKS),
    "epochs": TableLayout("epoch", _EPOCHS),
    "buffer": TableLayout("buffer entry at a task's end", _BUFFER),
    "classes": TableLayout("class, as it is tested after the last task", _CLASSES),
    "anytime": TableLayout("test that `anytime_every` asks for", _ANYTIME),
    "searches": TableLayout("trial of a search", _SEARCHES),
}
SCHEMAS: dict[str, pa.Schema] = {
    table: pa.schema({"trial_id": pa.string(), **{name: column.type for name, column in layout.columns.items()}})
    for table, layout in TABLES.items()
}
# Summaries and comparisons put columns of these names beside the settings.
_DERIVED_COLUMNS = (
    *("code", "study", "tuned", "tuning", "seeds", "diverged", "failed"),
    *("baseline", "difference", "sd", "low", "high", "p", "verdict"),
)
# No setting of a user's part may have one of these names.
RESERVED_NAMES = frozenset([*SCHEMAS["trials"].names, *_DERIVED_COLUMNS]).difference(BUILT_IN_SETTINGS)
# Every complete trial has a file in each of these.
DETAIL_TABLES = ("accuracy", "tasks", "epochs", "buffer")
# A trial has a file in one of these only if its row has a value in the column. Older releases wrote neither.
OPTIONAL_TABLES = {"classes": "balanced_accuracy", "anytime": "anytime_accuracy"}
# Trials that ran to their own end. They have details, and never run again.
COMPLETE = ("finished", "diverged")

Row = dict[str, Any]


@dataclass(frozen=True)
class TrialResult:
    """A trial's row of `trials`, its rows of the other tables, and its files."""

    row: Row
    details: dict[str, pa.Table] = field(default_factory=dict)
    # What `save_model` keeps, by file name.
    files: dict[str, bytes] = field(default_factory=dict)
    # What a trial that stopped at a rung of successive halving goes on from, if it survives.
    checkpoint: bytes | None = None

    @property
    def trial_id(self) -> str:
        return self.row["trial_id"]

    @property
    def failed(self) -> bool:
        return self.row["status"] == "failed"
