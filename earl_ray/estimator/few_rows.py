"""Storing a few rows cell by cell. Reading by column has a fixed cost per column, which dominates for a few rows."""

import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

import numpy as np
import pandas as pd

from earl_ray.settings.columns import Column
from earl_ray.tables.categories import category_code
from earl_ray.tables.dates import date_parts
from earl_ray.tables.numbers import LARGEST

# With more rows than this, reading by column is quicker.
FEW_ROWS = 32
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d.*)?", re.ASCII)


def plain_cells(cells: np.ndarray, columns: Sequence[Column]) -> np.ndarray | None:
    """What `read_inputs` would give for these objects, by row and column. None unless every cell is of a plain form."""
    readers = {"number": _number, "category": _code, "date": _seconds}
    try:
        values = [
            [math.nan if _is_missing(cell) else readers[column.kind](cell) for cell in of_column]
            for column, of_column in zip(columns, cells.T, strict=True)
        ]
    except (ValueError, OverflowError):
        return None
    pairs = zip(columns, np.array(values), strict=True)
    return np.column_stack([date_parts(each) if column.kind == "date" else each for column, each in pairs])


def _is_missing(cell: object) -> bool:
    return cell is None or cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and math.isnan(cell))


def _number(cell: object) -> float:
    if isinstance(cell, int | float) and abs(cell) < LARGEST:
        return cell + 0.0
    raise ValueError


def _code(cell: object) -> float:
    if isinstance(cell, str | int) or (isinstance(cell, float) and cell.is_integer()):
        return category_code(str(cell))
    raise ValueError


def _seconds(cell: object) -> float:
    if isinstance(cell, str) and _ISO_DATE.fullmatch(cell):
        cell = datetime.fromisoformat(cell)
    if isinstance(cell, datetime):
        return (cell if cell.tzinfo else cell.replace(tzinfo=UTC)).timestamp()
    raise ValueError
