"""The columns of a user's table: what the user says of them, and what each was found to hold."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from earl_ray.settings.catalog import Kind

ColumnKind = Literal["number", "category", "date", "text", "image"]
# A date is stored as these numbers: days since 1970, the month from 1, the weekday from Monday as 0, and the hour.
DATE_PARTS = ("days", "month", "weekday", "hour")
# A text model's samples are a table. This is its column with the values of all columns that are no text.
NUMBERS = "numbers"


@dataclass(frozen=True)
class Column:
    """A column that a model reads, by its plain name."""

    name: str
    kind: ColumnKind
    # Whether 01/02/2026 is in February, if the column's dates have shown that.
    day_first: bool | None = None


@dataclass(frozen=True)
class DataOptions:
    """The settings that say how a user's own data is read. None leaves the choice to the reader."""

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


def kind_of_samples(columns: Iterable[Column]) -> Kind:
    """The kind of sample that a row of these columns is."""
    kinds = {column.kind for column in columns}
    if "image" in kinds:
        return "images"
    return "text" if "text" in kinds else "numbers"


def stored_values(columns: Iterable[Column]) -> dict[str, ColumnKind]:
    """The numbers that stand for a row, in order: the name of each, and the kind of the column that it comes from."""
    values: dict[str, ColumnKind] = {}
    for column in columns:
        if column.kind == "date":
            # A plain name has no space, so these cannot be another column's.
            values |= {f"{column.name} {part}": "date" for part in DATE_PARTS}
        elif column.kind in ("number", "category"):
            values[column.name] = column.kind
    return values


def stored_texts(columns: Iterable[Column]) -> list[str]:
    """The columns of a text model's samples that hold text. An encoder reads one text, or a pair."""
    return ["text", "text_pair"][: sum(column.kind == "text" for column in columns)]
