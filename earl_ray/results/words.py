"""Values as a reader sees them."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from earl_ray.locations import without_credentials
from earl_ray.results.columns import used_value

# This leaves room for an id within the 255 bytes of a file's name.
_LONGEST_FILE_LABEL = 150


def shown(value: Any) -> str:
    """A value as a user would type it, with a dash for None and no credentials in an address."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else without_credentials(str(value))


def as_typed(value: Any) -> str:
    """A value as `--set` takes it, with every digit."""
    if value is None:
        return "null"
    return repr(float(value)) if isinstance(value, float) else shown(value)


def label(names: Iterable[str], values: Iterable[Any]) -> str:
    """The values that are used, with the name of each that does not speak for itself."""
    return ", ".join(
        shown(value) if name in ("method", "dataset", "backbone", "tuning") else f"{name}={shown(value)}"
        for name, value in zip(names, values, strict=True)
        if value is not None
    )


def as_file_name(text: str) -> str:
    """A label as the start of a file's name, with a comma in place of spaces and of whatever else is unsafe there."""
    return re.sub(r"[^\w=.+-]+", ",", text, flags=re.ASCII)[:_LONGEST_FILE_LABEL]


def budget_of(row: Mapping[str, Any], name: str) -> str:
    """What a trial had of one budget setting, as in "backbone=mlp" or "no epochs"."""
    value = used_value(row, name)
    return f"no {name}" if value is None else f"{name}={shown(value)}"


def inert(value: Any) -> Any:
    """For CSV: text that a spreadsheet would run as a formula gets an apostrophe. A plain number, as -1, does not."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula and not re.fullmatch(r"[+-](\d+(\.\d+)?)?", value) else value
