"""A column of numbers, with decimal points or decimal commas."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, Self, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.spellings import has_two_spellings
from earl_ray.tables.table import MISSING, UserTable, matches

Mark = Literal[".", ","]
_AnyColumn = TypeVar("_AnyColumn")
_OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}

# As programs write numbers.
_PLAIN = r"^-?\d+(\.\d+)?([eE][+-]?\d\d?)?$"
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

    heading: ClassVar[str] = "numbers"
    kind: Literal["number"] = "number"
    # The marks, as far as the training data has shown them.
    decimal: Mark | None = None
    thousands: Mark | None = None

    @classmethod
    def suits(cls, name: str, cells: pa.ChunkedArray, words: pa.Array) -> bool:
        """Whether it is meant as numbers. A word or a unit in such a column is refused when it is read."""
        if pa.types.is_dictionary(cells.type) or _are_codes(words):
            return False
        plain = _spelled_plainly(words)
        # The patterns below take long to compile, once for each column.
        if matches(plain, r"^-?\d+([.,]\d+)?$").all():
            return True
        is_bare = matches(plain, f"{_WITH_POINT}|{_WITH_COMMA}")
        has_number = is_bare | matches(plain, _WITH_UNIT)
        if has_number.mean() < 0.5:
            return False
        if np.count_nonzero(~is_bare) <= most_strays(words):
            return True
        # Many different words beside numbers are codes, as on tickets. A few are placeholders in a measurement.
        return len(words.unique()) > FEW_VALUES and len(words.filter(~has_number).unique()) <= FEW_VALUES

    def fitted(self, table: UserTable) -> Self:
        """With the decimal mark that most of the telling cells use. A cell such as 1,234 or 12 does not tell."""
        if self.decimal:
            return self
        if is_typed_number(table.columns[self.name]):
            # Programs write such numbers with a point, and with no mark for thousands.
            return replace(self, decimal=".") if (self.encode(table) % 1 > 0).any() else self
        words = _plain_cells(table, self.name)
        marked = words.filter(matches(words, "[.,]"))
        points, commas = (np.count_nonzero(_only_with(mark, marked)) for mark in _OTHER_MARK)
        return self.with_mark("." if points >= commas else ",") if points or commas else self

    def with_mark(self, decimal: Mark) -> Self:
        """With this decimal mark, and the other one for thousands."""
        return replace(self, decimal=decimal, thousands=_OTHER_MARK[decimal])

    def encode(self, table: UserTable) -> np.ndarray:
        cells = table.columns[self.name]
        if is_typed_number(cells):
            numbers = np.asarray(cells.to_numpy(), np.float64)
        # Models of formats 1 and 2 read a file's durations in its own unit.
        elif pa.types.is_duration(cells.type) and (self.is_fixed or table.directory is None):
            numbers = cells.to_numpy() / np.timedelta64(1, "s")
        else:
            numbers = self._parsed(table)
        if not (is_usable := np.abs(numbers) < LARGEST).all():
            self._check_missing(table, np.flatnonzero(~is_usable))
        # Adding zero turns -0.0 into 0.0, so that both are the same data.
        return np.where(is_usable, numbers + 0.0, np.nan)

    def _parsed(self, table: UserTable) -> np.ndarray:
        """NaN for a cell that is no number. The column's marks count only where a cell can be read in two ways."""
        words = _plain_cells(table, self.name)
        if self.decimal == "." and matches(words, _PLAIN).all():
            return words.cast(pa.float64()).to_numpy()
        for mark in {".", ","} - {self.decimal, self.thousands}:
            if (is_unclear := _is_unclear(words, mark)).any():
                row = int(is_unclear.argmax())
                raise ValueError(
                    f"{table.where(row)}: {self.name} is {words[row].as_py()}, and its mark may be decimal or for "
                    "thousands. Save the numbers without thousands marks, and with decimal points"
                )
        with_point, with_comma = matches(words, _WITH_POINT), matches(words, _WITH_COMMA)
        has_comma = with_comma if self.decimal == "," else with_comma & ~with_point
        plain = pc.if_else(
            has_comma,
            pc.replace_substring(pc.replace_substring(words, ".", ""), ",", "."),
            pc.replace_substring(words, ",", ""),
        )
        return pc.if_else(with_point | with_comma, pc.utf8_ltrim(plain, "+"), "nan").cast(pa.float64()).to_numpy()

    def _check_missing(self, table: UserTable, rows: np.ndarray) -> None:
        """These rows have no usable number. Raise ValueError unless they are missing values."""
        words = table.texts(self.name).take(rows)
        if not (is_missing := matches(words, MISSING)).all():
            first = int(is_missing.argmin())
            raise ValueError(
                f"{table.where(rows[first])}: {self.name} is {words[first].as_py()[:40]!r}, not a number. "
                f"Write a bare number, leave the cell empty, or name {self.name} in categorical or ignore"
            )


def with_table_marks(columns: Sequence[_AnyColumn], table: UserTable) -> list[_AnyColumn]:
    """The columns, where written numbers that do not tell their decimal mark have what the table suggests."""
    told = {column.decimal for column in _written_numbers(columns, table) if column.thousands}
    settled: dict[str, Any] = {}
    for column in _written_numbers(columns, table):
        if column.decimal:
            continue
        if len(told) == 1:
            settled[column.name] = column.with_mark("," if "," in told else ".")
            continue
        # A point is taken as decimal unless it stands beside whole numbers that all lie below a thousand.
        words = _plain_cells(table, column.name)
        if _is_unclear(words, ".").any() and not matches(words, r"^[+-]?\d{3}$").any():
            settled[column.name] = replace(column, decimal=".")
    return [settled.get(each.name, each) if isinstance(each, NumberColumn) else each for each in columns]


def check_marks(columns: Sequence[ValueColumn], table: UserTable) -> None:
    """Raise ValueError if a cell such as 7.500 relies on the known decimal mark, and the table has the other one."""
    for mark, other_mark in _OTHER_MARK.items():
        names = [column.name for column in _written_numbers(columns, table) if column.decimal == mark]
        # Searching for the mark first saves time, because most tables have none.
        suspects = [name for name in names if pc.any(pc.match_substring(table.texts(name), other_mark)).as_py()]
        contrary = _first_cell(table, suspects, partial(_only_with, other_mark))
        if contrary and (unclear := _first_cell(table, names, _is_unclear)):
            raise ValueError(
                f"{contrary}, with another decimal mark than the column's '{mark}'. So it is unclear how to read "
                f"{unclear}. Write all numbers with '{mark}', or save the table as Parquet or .xlsx"
            )


def _written_numbers(columns: Iterable[object], table: UserTable) -> list[NumberColumn]:
    return [
        each for each in columns if isinstance(each, NumberColumn) and not is_typed_number(table.columns[each.name])
    ]


def _first_cell(table: UserTable, names: list[str], test: Callable[[pa.ChunkedArray], np.ndarray]) -> str | None:
    """The first cell in these columns that passes the test, for a message."""
    for name in names:
        words = _plain_cells(table, name)
        if (passes := test(words)).any():
            row = int(passes.argmax())
            return f"{table.where(row)}: {name} is {words[row].as_py()[:40]}"
    return None


def _only_with(mark: Mark, words: pa.ChunkedArray) -> np.ndarray:
    """Whether each word is a number only if this is the decimal mark."""
    with_point, with_comma = matches(words, _WITH_POINT), matches(words, _WITH_COMMA)
    return with_point & ~with_comma if mark == "." else with_comma & ~with_point


def _is_unclear(words: pa.ChunkedArray, marks: str = ".,") -> np.ndarray:
    """Whether each word is such as 1.234, whose one mark may be decimal or for thousands."""
    return matches(words, rf"^[+-]?[1-9]\d{{0,2}}[{marks}]\d{{3}}" + _EXPONENT)


def _are_codes(words: pa.Array) -> bool:
    """Whether zeros tell these numbers apart, as in 0117 beside 117, or in 250.0 beside 250.00 among few values."""
    if np.count_nonzero(matches(words, r"^0\d+$")) > most_strays(words):
        return has_two_spellings(words.unique().to_pylist())
    distinct = words.unique()
    return len(distinct) <= FEW_VALUES and has_two_spellings(distinct.filter(matches(distinct, r"\.0+$")).to_pylist())


def most_strays(words: pa.Array) -> float:
    """How many of these cells may be slips, if the others are all of one kind."""
    return max(_STRAY_WORDS, _STRAY_SHARE * len(words))


def read_numbers(table: UserTable, names: Sequence[str]) -> np.ndarray:
    """By row, the numbers in these columns of a public dataset's file. Raises ValueError if one is missing."""
    columns = with_table_marks([NumberColumn(name).fitted(table) for name in names], table)
    values = np.column_stack([column.encode(table) for column in columns])
    for row, position in np.argwhere(np.isnan(values)):
        raise ValueError(f"{table.where(row)}: {names[position]} is missing. Write a bare number")
    return values


def is_typed_number(column: pa.ChunkedArray) -> bool:
    """Whether the file itself says that these are numbers or booleans."""
    kinds = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(is_kind(column.type) for is_kind in kinds)


def _plain_cells(table: UserTable, name: str) -> pa.ChunkedArray:
    """A column's cells as plainly spelt text. No decimal mark can change those that their source holds as numbers."""
    texts = table.texts(name)
    if name in table.is_number:
        # As text, 1.234 could have a mark for thousands, and 1.2340 cannot.
        padded = pc.replace_substring_regex(texts, r"^(-?\d+\.\d{3})$", r"\10")
        texts = pc.if_else(table.is_number[name], padded, texts)
    return _spelled_plainly(texts)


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
