"""The `--set` of commands that read labelled data with an export, and learn nothing."""

from earl_ray.errors import InputError
from earl_ray.settings.search import parse_overrides


def only_label_column(assignments: list[str]) -> str | None:
    """The column of labels that is given, if any. Other settings are refused."""
    changes = parse_overrides(assignments)
    if wrong := [name for name, values in changes.items() if name != "label_column" or len(values) > 1]:
        raise InputError(f"--set {wrong[0]}: this command takes only label_column, with one value.")
    return changes["label_column"][0] if changes else None
