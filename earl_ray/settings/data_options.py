"""The settings that say how a user's own data is read."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class DataOptions:
    """Their values. None leaves the choice to the reader."""

    label_column: str | None = None
    text_column: str | None = None
    image_column: str | None = None
    categorical: str | None = None
    ignore: str | None = None
    corrections: str | None = None
    test_share: float | None = None

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> "DataOptions":
        """The options among these settings."""
        return cls(**{field.name: settings.get(field.name) for field in fields(cls)})


DATA_OPTIONS = tuple(field.name for field in fields(DataOptions))
# The settings that name input columns, and those of them that take several.
COLUMN_SETTINGS = ("text_column", "image_column", "categorical", "ignore")
COLUMN_LISTS = ("text_column", "categorical", "ignore")
