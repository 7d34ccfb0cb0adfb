"""The numeric columns of a table, with decimal points or decimal commas."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.tables.reading import FileTable

_EXPONENT = r"([eE][+-]?\d+)?$"
# Such as 1,234.5.
_WITH_POINT = r"^[+-]?((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?|\.\d+)" + _EXPONENT
# Such as 1.234,5.
_WITH_COMMA = r"^[+-]?((\d+|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?|,\d+)" + _EXPONENT
# With a currency, a unit or an accountant's minus. Such a column is meant as an input, so it must not be passed over.
_WITH_UNIT = r"^[(<>~+-]?(\pL{0,2}\p{Sc}|[A-Z]{3} )?\pZ?-?\d+([.,]\d+)*\pZ?(\p{Sc}|[%°]?[\pL/²³]{0,7})[)-]?$"
# What people and programs write for a missing value.
MISSING = r"(?i)^(|n/?a|<na>|nan|null|none|-|\?|#n/a)$"
# Anything larger is a placeholder or an overflow, and would not survive single precision.
LARGEST = 1e30
# A space or an apostrophe between thousands.
_GROUPING = r"(\d)[ '\x{a0}\x{202f}\x{2019}](\d{3})"


class NumberLikeness(NamedTuple):
    """For each of some words, whether it is a bare number, and whether it is one with or without a unit."""

    is_bare: np.ndarray
    has_number: np.ndarray


def is_typed_number(column: pa.ChunkedArray) -> bool:
    """Whether the file itself says that these are numbers or booleans."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def number_likeness(words: pa.Array) -> NumberLikeness:
    """Which words are numbers. True and false count as 1 and 0."""
    words = _spelled_plainly(words)
    # The patterns below take long to compile, once for each column.
    if (is_simple := matches(words, r"^-?\d+([.,]\d+)?$")).all():
        return NumberLikeness(is_simple, is_simple)
    is_bare = matches(words, f"{_WITH_POINT}|{_WITH_COMMA}")
    return NumberLikeness(is_bare, is_bare | matches(words, _WITH_UNIT))


def read_numbers(table: FileTable, columns: Sequence[str], *, may_be_missing: bool = False) -> np.ndarray:
    """The values by row and column, with NaN for a missing one.

    They are doubles: in single precision, a large offset may hide all variation.
    """
    written = [column for column in columns if not is_typed_number(table.columns[column])]
    texts = {column: _spelled_plainly(table.texts(column)) for column in written}
    marks = {column: _decimal_mark(words) for column, words in texts.items()}
    tables_mark = _tables_mark(marks)
    values = np.empty((table.rows, len(columns)))
    for position, column in enumerate(columns):
        if column in texts:
            numbers = _parsed(table, column, texts[column], marks[column] or tables_mark)
        else:
            numbers = table.columns[column].cast(pa.float64(), safe=False).to_numpy()
        if len(doubtful := np.flatnonzero(~(np.abs(numbers) < LARGEST))):
            _check_missing(table, column, doubtful, may_be_missing)
        # Adding zero turns -0.0 into 0.0, so that both are the same data.
        values[:, position] = numbers + 0.0
        values[doubtful, position] = np.nan
    return values


def _check_missing(table: FileTable, column: str, rows: np.ndarray, may_be_missing: bool) -> None:
    """These rows have no usable number. Raise ValueError unless they are missing values, and may be."""
    words = table.only(np.isin(np.arange(table.rows), rows)).texts(column)
    is_wrong = ~matches(words, MISSING) if may_be_missing else np.ones(len(rows), bool)
    if is_wrong.any():
        first = int(is_wrong.argmax())
        word = words[first].as_py()
        fault = f"is {word[:40]!r}, not a number" if word else "is missing"
        others = f", leave the cell empty, or name {column} in categorical or ignore" if may_be_missing else ""
        raise ValueError(f"{table.where(rows[first])}: {column} {fault}. Write a bare number{others}")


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


def _decimal_mark(words: pa.ChunkedArray) -> str | None:
    """The mark that most of the telling cells use. A cell such as 1,234 or 12 does not tell."""
    point, comma = matches(words, _WITH_POINT), matches(words, _WITH_COMMA)
    points, commas = _count(point & ~comma), _count(comma & ~point)
    if not points and not commas:
        return None
    return "." if points >= commas else ","


def _tables_mark(marks: dict[str, str | None]) -> str | None:
    """The decimal mark that all telling columns agree on, for those that do not tell."""
    used = set(marks.values()) - {None}
    return used.pop() if len(used) == 1 else None


def _parsed(table: FileTable, column: str, words: pa.ChunkedArray, mark: str | None) -> np.ndarray:
    if mark is None:
        grouped = matches(words, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
        # A point is taken as decimal unless it stands beside whole numbers that all lie below a thousand.
        beside_whole = grouped.any() and matches(words, r"^[+-]?\d{3}$").any()
        if beside_whole or matches(words, r"^[+-]?[1-9]\d{0,2},\d{3}" + _EXPONENT).any():
            row = int(grouped.argmax())
            raise ValueError(
                f"{table.where(row)}: {column} is {words[row].as_py()}, and its mark may be decimal or for thousands. "
                "Save the numbers without thousands marks, and with decimal points"
            )
    valid = matches(words, _WITH_COMMA if mark == "," else _WITH_POINT)
    thousands_mark = "." if mark == "," else ","
    plain = pc.replace_substring(pc.replace_substring(words, thousands_mark, ""), ",", ".")
    return pc.if_else(valid, pc.utf8_ltrim(plain, "+"), "nan").cast(pa.float64()).to_numpy()


def matches(words: pa.Array | pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Whether the pattern is found in each word."""
    return pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False)


def _count(flags: np.ndarray) -> int:
    return int(np.count_nonzero(flags))
