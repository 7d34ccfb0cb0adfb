"""The part that each column of a trial's row plays: problem, budget, variant, or none.

Rows are plain mappings, and may lack columns.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from earl_ray.results.declared import FORMER_VALUES, RESULT_SETTINGS, has_epochs_by_task, trains_no_network

Trials = Sequence[Mapping[str, Any]]

# What is learned, as against how. Cells that differ here are never compared as rivals.
_PROBLEM_SETTINGS = (
    *("dataset", "label_column", "text_column", "image_column", "categorical", "ignore", "corrections"),
    *("train_per_class", "test_share", "imbalance"),
    *("scenario", "tasks", "first_task_classes", "class_order", "blur"),
    *("noise", "noise_rate", "open_set_share", "noise_column", "clip_model"),
)
FINGERPRINTS = ("data_fingerprint", "noise_fingerprint", "scenario_fingerprint")
# What a method is given to work with. Methods compete only on equal terms.
_BUDGET_SETTINGS = ("backbone", "epochs", "buffer_size")
# These are budget too, and their defaults follow from the backbone.
_BACKBONE_DETAILS = (
    "freeze",
    "image_size",
    "image_fit",
    "interpolation",
    "max_tokens",
    "text_window",
    "char_ngrams",
    "weights_revision",
)
# How a trial came about, as against what it was given. `study` is added by `studies.final_rows`.
PROVENANCE = ("phase", "validation", "method_revision", "weights_revision", "study")

# The value of an axis that a study chose.
TUNED = "tuned"
_NULL_MEANS = {"train_per_class": "all", "imbalance": "none", "first_task_classes": "none", "image_size": "native"}


def cell_columns(rows: Trials) -> list[str]:
    """The columns in which two trials must agree to share a cell."""
    built_in = [name for name in RESULT_SETTINGS if name != "seed"]
    return [*built_in, *own_settings(rows), "tuning", *FINGERPRINTS, *PROVENANCE]


def own_settings(rows: Trials) -> list[str]:
    """The settings of users' own parts that any of these trials has."""
    return _named_in(
        rows, ["dataset_settings", "scenario_settings", "noise_settings", "backbone_settings", "own_settings"]
    )


def problem_columns(rows: Trials) -> list[str]:
    """The settings that define the problem, with those of users' datasets, scenarios and noise models."""
    return [*_PROBLEM_SETTINGS, *_named_in(rows, ["dataset_settings", "scenario_settings", "noise_settings"])]


def backbone_details(rows: Trials) -> list[str]:
    """The columns that say more about the backbone, with the settings of users' backbones."""
    return [*_BACKBONE_DETAILS, *_named_in(rows, ["backbone_settings"])]


def budget_columns(rows: Trials) -> list[str]:
    """The columns that say what a method is given to work with."""
    return [*_BUDGET_SETTINGS, *backbone_details(rows)]


def stored_value(row: Mapping[str, Any], name: str) -> Any:
    """A column's value. A trial from before a setting existed has the value that it ran with."""
    value = row.get(name)
    return FORMER_VALUES.get(name) if value is None else value


def used_value(row: Mapping[str, Any], name: str) -> Any:
    """The stored value, except that `epochs` is None exactly where the trial has none."""
    value = stored_value(row, name)
    if name != "epochs":
        return value
    # Such a method stores its one pass as an epoch, whatever it was given.
    if trains_no_network(row):
        return None
    return "by task" if value is None and has_epochs_by_task(row) else value


def axis_value(row: Mapping[str, Any], name: str) -> Any:
    """A column's value as an axis shows it, where None only ever means that the trial does not use it.

    A word stands in where null has a meaning, or where a study chose the value.
    """
    if name in row.get("tuned", ()):
        return TUNED
    if (value := used_value(row, name)) is not None:
        return value
    if name == "alpha" and row.get("auto_alpha"):
        return "auto"
    if name == "noise_rate":
        return row.get("noise")
    return _NULL_MEANS.get(name)


def is_number(value: Any) -> bool:
    """Whether the value is an integer or a float, and not a boolean."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def spans_a_decade(numbers: Sequence[float]) -> bool:
    """Whether these call for a logarithmic scale: they are positive, and the largest is ten times the smallest."""
    return min(numbers) > 0 and max(numbers) >= 10 * min(numbers)


def _named_in(rows: Trials, listing_columns: Iterable[str]) -> list[str]:
    """The settings of users' parts that these columns list, separated by commas."""
    listings = {row.get(column) or "" for column in listing_columns for row in rows}
    names = {name.strip() for listing in listings for name in listing.split(",")}
    return sorted(names - {"", *RESULT_SETTINGS})
