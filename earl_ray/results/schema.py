"""The tables of a store. Columns may be added; a column never changes its type or meaning."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from earl_ray.spec.settings import BUILT_IN_SETTINGS

# The latest format that this release reads. Format 2 adds the files of `earl-ray merge`.
FORMAT_VERSION = 2

_TEXT, _WHOLE, _REAL = pa.string(), pa.int64(), pa.float64()
_ARROW_TYPES = {str: _TEXT, int: _WHOLE, float: _REAL, bool: pa.bool_()}


def _table(**columns: pa.DataType) -> pa.Schema:
    return pa.schema({"trial_id": _TEXT, **columns})


SCHEMAS: dict[str, pa.Schema] = {
    "trials": _table(
        search=_TEXT,
        status=_TEXT,
        error=_TEXT,
        traceback=_TEXT,
        phase=_TEXT,
        study_id=_TEXT,
        validation=_REAL,
        **{name: _ARROW_TYPES[declared.type] for name, declared in BUILT_IN_SETTINGS.items()},
        # The names of the settings that the user's own parts bring, joined by commas. Each has a column too.
        own_settings=_TEXT,
        # Those among them that belong to the user's backbone, and to the user's noise model.
        backbone_settings=_TEXT,
        noise_settings=_TEXT,
        faa=_REAL,
        ff=_REAL,
        faa_task_il=_REAL,
        val_faa=_REAL,
        purity=_REAL,
        mean_purity=_REAL,
        realised_noise_rate=_REAL,
        estimated_noise_rate=_REAL,
        estimated_purity=_REAL,
        forgetting_time_clean=_REAL,
        forgetting_time_noisy=_REAL,
        noisy_test_labels=pa.bool_(),
        train_seconds=_REAL,
        device=_TEXT,
        threads=_WHOLE,
        precision_used=_TEXT,
        data_fingerprint=_TEXT,
        noise_fingerprint=_TEXT,
        weights_revision=_TEXT,
        method_revision=_TEXT,
        earl_ray_version=_TEXT,
        torch_version=_TEXT,
        numpy_version=_TEXT,
        ended_at=pa.timestamp("us", tz="UTC"),
    ),
    "accuracy": _table(after_task=_WHOLE, task=_WHOLE, accuracy=_REAL, accuracy_task_il=_REAL, val_accuracy=_REAL),
    "tasks": _table(
        task=_WHOLE,
        classes=pa.list_(_WHOLE),
        class_names=pa.list_(_TEXT),
        samples=_WHOLE,
        purity=_REAL,
        class_balance=_REAL,
        diversity=_REAL,
        lipschitz=_REAL,
        seconds=_REAL,
        peak_memory_mb=_REAL,
    ),
    "epochs": _table(
        task=_WHOLE,
        epoch=_WHOLE,
        kind=_TEXT,
        loss_clean=_REAL,
        loss_noisy=_REAL,
        admissions=_WHOLE,
        alpha=_REAL,
        buffer_loss_clean=_REAL,
        buffer_loss_noisy=_REAL,
    ),
    "buffer": _table(task=_WHOLE, sample_id=_WHOLE, label=_WHOLE, label_name=_TEXT, true_label=_WHOLE, score=_REAL),
    "searches": _table(search=_TEXT, study_id=_TEXT),
}
# Summaries and comparisons put columns of these names beside the settings.
_DERIVED_COLUMNS = (
    *("code", "study", "tuned", "tuning", "seeds", "diverged", "failed"),
    *("baseline", "difference", "sd", "low", "high", "p", "verdict"),
)
# No setting of a user's part may have one of these names.
RESERVED_NAMES = frozenset([*SCHEMAS["trials"].names, *_DERIVED_COLUMNS]).difference(BUILT_IN_SETTINGS)
DETAIL_TABLES = ("accuracy", "tasks", "epochs", "buffer")
# Trials that ran to their own end. They have details, and never run again.
COMPLETE = ("finished", "diverged")

Row = dict[str, Any]


@dataclass(frozen=True)
class TrialResult:
    row: Row
    details: dict[str, pa.Table] = field(default_factory=dict)
    # What `save_model` keeps, by file name.
    files: dict[str, bytes] = field(default_factory=dict)

    @property
    def trial_id(self) -> str:
        return self.row["trial_id"]

    @property
    def failed(self) -> bool:
        return self.row["status"] == "failed"
