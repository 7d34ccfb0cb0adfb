"""The numeric columns of a table, with decimal points or decimal commas."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.data.files.tables import FileTable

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
_LARGEST = 1e30
# A space or an apostrophe between thousands.
_GROUPING = r"(\d)[ '\x{a0}\x{202f}\x{2019}](\d{3})"


def numeric_columns(table: FileTable, candidates: Sequence[str]) -> list[str]:
    """The candidates in which at least half of the filled cells are numbers, with or without a unit."""
    return [column for column in candidates if _is_mostly_numbers(table, column)]


def read_numbers(table: FileTable, columns: Sequence[str]) -> np.ndarray:
    """The values by row and column. They are doubles: in single precision, a large offset may hide all variation."""
    texts = {column: _spelled_plainly(table, column) for column in columns if not _is_typed(table.columns[column])}
    marks = {column: _decimal_mark(words) for column, words in texts.items()}
    tables_mark = _tables_mark(marks)
    values = np.empty((table.rows, len(columns)))
    for column_number, column in enumerate(columns):
        if column in texts:
            values[:, column_number] = _parsed(table, column, texts[column], marks[column] or tables_mark)
        else:
            values[:, column_number] = table.columns[column].cast(pa.float64(), safe=False).to_numpy()
        if len(wrong := np.flatnonzero(~(np.abs(values[:, column_number]) < _LARGEST))):
            word = table.texts(column)[wrong[0]].as_py()
            fault = f"is {word[:40]!r}, not a number" if word else "is missing"
            raise ValueError(
                f"{table.where(wrong[0])}: {column} {fault}. Write a bare number, or remove the row or column"
            )
    # Adding zero turns -0.0 into 0.0, so that both are the same data.
    return values + 0.0


def _is_typed(column: pa.ChunkedArray) -> bool:
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def _is_mostly_numbers(table: FileTable, column: str) -> bool:
    if _is_typed(table.columns[column]):
        return table.columns[column].null_count < table.rows
    if pa.types.is_nested(table.columns[column].type):
        return False
    words = _spelled_plainly(table, column)
    # The patterns below take long to compile, once for each column.
    if _matches(words, r"^-?\d+([.,]\d+)?$").all():
        return True
    filled = _count(~_matches(words, MISSING))
    return 2 * _count(_matches(words, f"{_WITH_POINT}|{_WITH_COMMA}|{_WITH_UNIT}")) >= max(filled, 1)


def _spelled_plainly(table: FileTable, column: str) -> pa.ChunkedArray:
    words = table.texts(column)
    if _matches(words, r"^[\d.,eE+-]*$").all():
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
    point, comma = _matches(words, _WITH_POINT), _matches(words, _WITH_COMMA)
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
        grouped = _matches(words, r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$")
        # A point is taken as decimal unless it stands beside whole numbers that all lie below a thousand.
        beside_whole = grouped.any() and _matches(words, r"^[+-]?\d{3}$").any()
        if beside_whole or _matches(words, r"^[+-]?[1-9]\d{0,2},\d{3}" + _EXPONENT).any():
            row = int(grouped.argmax())
            raise ValueError(
                f"{table.where(row)}: {column} is {words[row].as_py()}, and its mark may be decimal or for thousands. "
                "Save the numbers without thousands marks, and with decimal points"
            )
    valid = _matches(words, _WITH_COMMA if mark == "," else _WITH_POINT)
    thousands_mark = "." if mark == "," else ","
    plain = pc.replace_substring(pc.replace_substring(words, thousands_mark, ""), ",", ".")
    return pc.if_else(valid, pc.utf8_ltrim(plain, "+"), "nan").cast(pa.float64()).to_numpy()


def _matches(words: pa.ChunkedArray, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(words, pattern).to_numpy()


def _count(flags: np.ndarray) -> int:
    return int(np.count_nonzero(flags))
