"""A column of numbers, with decimal points or decimal commas."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.table import MISSING, UserTable, matches

_EXPONENT = r"([eE][+-]?\d+)?$"
# Such as 1,234.5.
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)" + _EXPONENT
# Such as 1.234,5.
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)" + _EXPONENT
# With a currency, a unit or an accountant's minus. Such a column is meant as an input, so it must not be passed over.
_WITH_UNIT = r"^[(<>~+-]?(\pL{0,2}\p{Sc}|[A-Z]{3} )?\pZ?-?\d+([.,]\d+)*\pZ?(\p{Sc}|[%°]?[\pL/²³]{0,7})[)-]?$"
# Anything larger is a placeholder or an overflow, and would not survive single precision.
LARGEST = 1e30
# A space or an apostrophe between thousands.
_GROUPING = r"(\d)[ '\x{a0}\x{202f}\x{2019}](\d{3})"
# Words among numbers are slips, to be refused by row, up to this many or this share of the cells.
_STRAY_WORDS = 2
_STRAY_SHARE = 0.05
# So few distinct values are categories even if most are numbers, as in 1, 2, 3 and "more".
FEW_VALUES = 12


@dataclass(frozen=True)
class NumberColumn(ValueColumn):
    """Numbers, or true and false. They are doubles: in single precision, a large offset may hide all variation."""

    kind: Literal["number"] = "number"
    # The decimal mark, if written numbers have shown it.
    decimal: Literal[".", ","] | None = None

    @classmethod
    def suits(cls, name: str, cells: pa.ChunkedArray, words: pa.Array) -> bool:
        """Whether it is meant as numbers. A word or a unit in such a column is refused when it is read."""
        if pa.types.is_dictionary(cells.type):
            return False
        plain = _spelled_plainly(words)
        # The patterns below take long to compile, once for each column.
        if matches(plain, r"^-?\d+([.,]\d+)?$").all():
            return True
        is_bare = matches(plain, f"{_WITH_POINT}|{_WITH_COMMA}")
        has_number = is_bare | matches(plain, _WITH_UNIT)
        if has_number.mean() < 0.5:
            return False
        if np.count_nonzero(~is_bare) <= max(_STRAY_WORDS, _STRAY_SHARE * len(words)):
            return True
        # Many different words beside numbers are codes, as on tickets. A few are placeholders in a measurement.
        return len(words.unique()) > FEW_VALUES and len(words.filter(~has_number).unique()) <= FEW_VALUES

    def fitted(self, table: UserTable) -> Self:
        """With the mark that most of the telling cells use. A cell such as 1,234 or 12 does not tell."""
        if is_typed_number(table.columns[self.name]):
            return self
        words = _spelled_plainly(table.texts(self.name))
        point, comma = matches(words, _WITH_POINT), matches(words, _WITH_COMMA)
        points, commas = np.count_nonzero(point & ~comma), np.count_nonzero(comma & ~point)
        return replace(self, decimal="." if points >= commas else ",") if points or commas else self

    def encode(self, table: UserTable) -> np.ndarray:
        cells = table.columns[self.name]
        numbers = np.asarray(cells.to_numpy(), np.float64) if is_typed_number(cells) else self._parsed(table)
        if not (is_usable := np.abs(numbers) < LARGEST).all():
            self._check_missing(table, np.flatnonzero(~is_usable))
        # Adding zero turns -0.0 into 0.0, so that both are the same data.
        return np.where(is_usable, numbers + 0.0, np.nan)

    def _parsed(self, table: UserTable) -> np.ndarray:
        """NaN for a cell that is no number."""
        words = _spelled_plainly(table.texts(self.name))
        if self.decimal is None:
            grouped = matches(words, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
            # A point is taken as decimal unless it stands beside whole numbers that all lie below a thousand.
            beside_whole = grouped.any() and matches(words, r"^[+-]?\d{3}$").any()
            if beside_whole or matches(words, r"^[+-]?[1-9]\d{0,2},\d{3}" + _EXPONENT).any():
                row = int(grouped.argmax())
                raise ValueError(
                    f"{table.where(row)}: {self.name} is {words[row].as_py()}, and its mark may be decimal or for "
                    "thousands. Save the numbers without thousands marks, and with decimal points"
                )
        valid = matches(words, _WITH_COMMA if self.decimal == "," else _WITH_POINT)
        thousands_mark = "." if self.decimal == "," else ","
        plain = pc.replace_substring(pc.replace_substring(words, thousands_mark, ""), ",", ".")
        return pc.if_else(valid, pc.utf8_ltrim(plain, "+"), "nan").cast(pa.float64()).to_numpy()

    def _check_missing(self, table: UserTable, rows: np.ndarray) -> None:
        """These rows have no usable number. Raise ValueError unless they are missing values."""
        words = table.texts(self.name).take(rows)
        if not (is_missing := matches(words, MISSING)).all():
            first = int(is_missing.argmin())
            raise ValueError(
                f"{table.where(rows[first])}: {self.name} is {words[first].as_py()[:40]!r}, not a number. "
                f"Write a bare number, leave the cell empty, or name {self.name} in categorical or ignore"
            )


def with_shared_mark(columns: Sequence[ValueColumn]) -> list[ValueColumn]:
    """The columns, where numbers that do not tell their decimal mark have the one that all others agree on."""
    marks = {column.decimal for column in columns if isinstance(column, NumberColumn) and column.decimal}
    if len(marks) != 1:
        return list(columns)
    (mark,) = marks
    return [replace(column, decimal=mark) if isinstance(column, NumberColumn) else column for column in columns]


def read_numbers(table: UserTable, names: Sequence[str]) -> np.ndarray:
    """By row, the numbers in these columns of a public dataset's file. Raises ValueError if one is missing."""
    values = np.column_stack([NumberColumn(name).fitted(table).encode(table) for name in names])
    for row, position in np.argwhere(np.isnan(values)):
        raise ValueError(f"{table.where(row)}: {names[position]} is missing. Write a bare number")
    return values


def is_typed_number(column: pa.ChunkedArray) -> bool:
    """Whether the file itself says that these are numbers or booleans."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def _spelled_plainly(words: pa.ChunkedArray) -> pa.ChunkedArray:
    if matches(words, r"^[\d.,eE+-]*$").all():
        return words
    for pattern, plain in (
        (r"(?i)^true$", "1"),
        (r"(?i)^false$", "0"),
        ("\N{MINUS SIGN}", "-"),
        # Twice, because the matches in 1 234 567 overlap.
        (_GROUPING, r"\1\2"),
        (_GROUPING, r"\1\2"),
    ):
        words = pc.replace_substring_regex(words, pattern, plain)
    return words
