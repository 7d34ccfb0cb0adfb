"""Values and counts as a reader sees them."""

from collections.abc import Iterable
from typing import Any

from earl_ray.locations import without_credentials


def shown(value: Any) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.10g}" if isinstance(value, float) else without_credentials(str(value))


def label(names: Iterable[str], values: Iterable[Any]) -> str:
    """The values that are used, with the name of each that does not speak for itself."""
    return ", ".join(
        shown(value) if name in ("method", "dataset", "backbone", "tuning") else f"{name}={shown(value)}"
        for name, value in zip(names, values, strict=True)
        if value is not None
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
