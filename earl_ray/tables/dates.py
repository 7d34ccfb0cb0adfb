"""A column of dates or time stamps, however they are written, as numbers that a model can use."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import ClassVar, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.table import FEW_ROWS, MISSING, UserTable, matches

# A date is stored as these numbers: days since 1970, the month from 1, the weekday from Monday as 0, and the hour.
_PARTS = ("days", "month", "weekday", "hour")
DATE_NAME = re.compile(r"(.*[_.])?(date|date_?time|time_?stamp)|date_.*|.*ed_?at")

_TIME = r"([ T,]+\d\d?:\d\d.*)?$"
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_YEAR_FIRST = r"^[12]\d{3}[./-]\d\d?[./-]\d\d?" + _TIME
# A year of two digits counts only beside slashes. Beside dots it is more often a version.
_YEAR_LAST = r"^(\d\d?[./-]\d\d?[./-][12]\d{3}|\d\d?/\d\d?/\d\d)" + _TIME
_MONTH_NAMED = rf"^(?i:(\w{{3,9}}, )?(\d\d?[ -]{_MONTH}\.?[ -]|{_MONTH}\.? \d\d?, )(\d\d|\d{{4}}){_TIME})"
_DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}"
_DAY_AND_MONTH = re.compile(r"(?P<first>\d\d?)(?P<mark>[./-])(?P<second>\d\d?)[./-](?P<year>\d+)")
_ISO_WITHOUT_ZONE = r"^[12]\d{3}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?$"
_SERIAL = re.compile(r"\d+([.,]\d+)?(e\+\d+)?", re.ASCII)

_MONTHS = 12
_LONGEST_MONTH = 31
_SECONDS_A_DAY = 86_400
# Programs also write a date as a number. Each form is known by its range: the lowest and highest number, the seconds
# that one unit lasts, and the number of 1 January 1970.
_SERIAL_FORMS = (
    (20_000, 80_000, _SECONDS_A_DAY, 25_569),  # a spreadsheet's days, from 1954 to 2119
    (1e8, 5e9, 1, 0),  # Unix seconds, from 1973 to 2128
    (1e11, 5e12, 1e-3, 0),  # Unix milliseconds
)
# The weekday of 1 January 1970.
_THURSDAY = 3
_EPOCH = datetime(1970, 1, 1)


class _Times(NamedTuple):
    """A column's cells as they are written, by row."""

    clocks: np.ndarray  # seconds since the clock showed 1970, or NaN
    offsets: np.ndarray  # seconds ahead of UTC, or NaN without a zone
    is_unix: np.ndarray  # programs write times with and without a zone as Unix times


@dataclass(frozen=True)
class DateColumn(ValueColumn):
    """Dates, with or without a time, as the local clock shows them."""

    heading: ClassVar[str] = "dates"
    kind: Literal["date"] = "date"
    # Whether 01/02/2026 is in February, if the column's dates have shown that, and the mark that those dates had.
    day_first: bool | None = None
    mark: str | None = None
    # Whether its times have a zone. None takes both, for Unix times and in a model of format 1 or 2.
    has_zone: bool | None = None
    # The zone that times are taken in. Where the training data gave only offsets from UTC, these seconds replace it.
    zone: str = "UTC"
    offsets: tuple[int, ...] = ()

    @classmethod
    def inferred(cls, name: str, table: UserTable) -> Self:
        column = cls(name, is_fixed=True).fitted(table)
        times = column._times(table)
        offsets = times.offsets[~np.isnan(times.clocks) & ~times.is_unix]
        if not len(offsets):
            return column
        if np.isnan(offsets).mean() >= 0.5:
            return replace(column, has_zone=False)
        # Arrow names a zone with rules, such as Europe/Berlin, or else gives an offset.
        if (zone := getattr(table.columns[name].type, "tz", None)) and zone[0] not in "+-":
            return replace(column, has_zone=True, zone=zone)
        distinct = tuple(map(int, np.unique(offsets[~np.isnan(offsets)])))
        return replace(column, has_zone=True, offsets=() if distinct == (0,) else distinct)

    @classmethod
    def suits(cls, name: str, cells: pa.ChunkedArray, words: pa.Array) -> bool:
        # The whole pattern takes long to compile, and a column of numbers has no need of it.
        if _is_typed(cells) or (matches(words, r"[ ./-].*[ ./-]").any() and matches(words, _DATE).mean() >= 0.5):
            return True
        if pa.types.is_dictionary(cells.type) or not DATE_NAME.fullmatch(name):
            return False
        return all(map(_serial, words.to_pylist()))

    @property
    def value_names(self) -> tuple[str, ...]:
        # A plain name has no space, so these cannot be another column's.
        return tuple(f"{self.name} {part}" for part in _PARTS)

    def fitted(self, table: UserTable) -> Self:
        if _is_typed(table.columns[self.name]) or (self.is_fixed and self.day_first is not None):
            return self
        texts = table.texts(self.name)
        words = texts.filter(matches(texts, "^" + _DAY_AND_MONTH.pattern)).unique().to_pylist()
        dates = list(filter(None, map(_DAY_AND_MONTH.match, words)))
        days_first, days_second = (sum(int(date[place]) > _MONTHS for date in dates) for place in ("first", "second"))
        marks = {date["mark"] for date in dates}
        if not (days_first or days_second or marks == {"."}):
            return self
        # Those who write dots put the day first, unless their dates show otherwise.
        return replace(self, day_first=days_first >= days_second, mark=marks.pop() if len(marks) == 1 else None)

    def encode(self, table: UserTable) -> np.ndarray:
        clocks, offsets, is_unix = self._times(table)
        is_zoned = ~np.isnan(offsets)
        if self.has_zone is not None:
            is_other = (is_zoned != self.has_zone) & ~np.isnan(clocks) & ~is_unix
            fault = "has no zone, unlike" if self.has_zone else "has a zone, unlike"
            self._refuse(table, is_other, f"{fault} the column's other times. Write all with a zone, or all without")
        if is_zoned.any():
            clocks = np.where(is_zoned, self._local(table, clocks, offsets), clocks)
        return _parts(clocks)

    def word(self, value: float) -> str:
        time = datetime.fromtimestamp(round(value * _SECONDS_A_DAY), UTC)
        return f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")

    def _local(self, table: UserTable, clocks: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """What the column's own clock shows at these zoned times."""
        if not self.offsets:
            milliseconds = pa.array(np.round((clocks - offsets) * 1000), from_pandas=True).cast(pa.int64())
            return _clocks(milliseconds.cast(pa.timestamp("ms", self.zone)))
        # An offset gives the local time, also across summer time. UTC is only how programs pass times on.
        is_passed_on = (offsets == 0) & (0 not in self.offsets)
        if len(self.offsets) > 1:
            self._refuse(table, is_passed_on, "is in UTC, which does not tell the local hour. Give its local offset")
        return clocks + is_passed_on * self.offsets[0]

    def _refuse(self, table: UserTable, is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            raise ValueError(f"{table.where(row)}: {self.name} {table.texts(self.name)[row].as_py()[:40]} {fault}")

    def _times(self, table: UserTable) -> _Times:
        if _is_typed(cells := _with_date_type(table.columns[self.name])):
            zone = getattr(cells.type, "tz", None)
            stamps = cells.cast(pa.timestamp("ms", zone), safe=False)
            clocks = _clocks(stamps)
            offsets = np.round(clocks - _seconds(stamps)) if zone else np.full(len(clocks), np.nan)
            return _Times(clocks, offsets, np.zeros(len(clocks), bool))
        words, positions = table.words(self.name)
        times = np.empty((len(words), len(_Times._fields)))
        for position, word in enumerate(words):
            try:
                times[position] = self._parsed(word)
            except ValueError as fault:
                row = int((positions == position).argmax())
                raise ValueError(f"{table.where(row)}: {self.name} is {fault}, or set ignore={self.name}") from None
        clocks, offsets, is_unix = times[positions].T
        return _Times(clocks, offsets, is_unix.astype(bool))

    def _parsed(self, word: str) -> tuple[float, float, bool]:
        """One row of `_Times`. Raises ValueError with the cell, its fault and a remedy."""
        if not word[:1].isdigit() and re.match(MISSING, word):
            return math.nan, math.nan, False
        if serial := _serial(word):
            return serial
        if (time := _time_of(self._in_known_order(word))) is None:
            raise ValueError(f"{word[:40]!r}, not a date. Write it as 2026-01-31, leave the cell empty")
        if (offset := time.utcoffset()) is None:
            return (time - _EPOCH).total_seconds(), math.nan, False
        return time.timestamp() + offset.total_seconds(), offset.total_seconds(), False

    def _in_known_order(self, word: str) -> str:
        """A date such as 01/02/2026, reordered so that no parser swaps the day and the month. Empty if it is none."""
        if not (date := _DAY_AND_MONTH.match(word)):
            return word
        first, second, year, rest = int(date["first"]), int(date["second"]), date["year"], word[date.end() :]
        day_first = self.day_first
        if date["mark"] == "." and (day_first is None or self.mark not in (None, ".")):
            day_first = True
        elif day_first is None:
            if first != second and max(first, second) <= _MONTHS:
                raise ValueError(
                    f"{word[:40]}, and no row of the training data tells whether the day or the month comes first. "
                    "Write dates as 2026-01-31"
                )
            day_first = first > _MONTHS
        day, month = (first, second) if day_first else (second, first)
        if month > _MONTHS >= day:
            leading = "day" if day_first else "month"
            raise ValueError(f"{word[:40]}, but the column's dates start with the {leading}. Write it as 2026-01-31")
        if month > _MONTHS or day > _LONGEST_MONTH:
            return ""
        return f"{year}-{month:02}-{day:02}{rest}" if len(year) == 4 else f"{month}/{day}/{year}{rest}"


def may_be_dates(numbers: np.ndarray) -> bool:
    """Whether these numbers, with NaN for gaps, would be read as dates under a name such as `start_date`."""
    least, most = np.fmin.reduce(numbers), np.fmax.reduce(numbers)
    return any(lowest <= least and most <= highest for lowest, highest, *_ in _SERIAL_FORMS)


def _is_typed(cells: pa.ChunkedArray) -> bool:
    """Whether the file itself says that these are dates."""
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def _with_date_type(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """The cells as time stamps if all are written as programs write them, which Arrow reads much faster."""
    if len(cells) > FEW_ROWS and (pa.types.is_string(cells.type) or pa.types.is_large_string(cells.type)):
        filled = pc.if_else(pc.equal(cells, ""), None, cells)
        if matches(filled.drop_null(), _ISO_WITHOUT_ZONE).all():
            # A date such as 30 February is then refused cell by cell, with its row.
            with suppress(pa.ArrowInvalid):
                return filled.cast(pa.timestamp("us"))
    return cells


def _seconds(stamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return np.asarray(stamps.cast(pa.int64())) / 1000


def _clocks(stamps: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """What a clock in their zone shows, as seconds since it showed 1970."""
    return _seconds(stamps if stamps.type.tz in (None, "UTC") else pc.local_timestamp(stamps))


def _serial(word: str) -> tuple[float, float, bool] | None:
    """One row of `_Times`, if the word is a date that is written as a number."""
    if _SERIAL.fullmatch(word):
        number = float(word.replace(",", "."))
        for lowest, highest, unit, origin in _SERIAL_FORMS:
            if lowest <= number <= highest:
                is_unix = origin == 0
                return (number - origin) * unit, 0 if is_unix else math.nan, is_unix
    return None


def _time_of(word: str) -> datetime | None:
    """None for a word that is no date."""
    if _SERIAL.fullmatch(word) or not (word[:4].isdigit() or re.match(_DATE, word)):
        return None
    # The first parser is many times faster, and the second knows more forms.
    for parse in (datetime.fromisoformat, pd.Timestamp):
        with suppress(ValueError, OverflowError):
            return parse(word)
    return None


def _parts(seconds: np.ndarray) -> np.ndarray:
    """For each of these times in seconds since 1970, the numbers that `_PARTS` names."""
    # Many formats drop fractions of a second. A spreadsheet's fraction of a day may lie just below a whole one.
    seconds = np.floor(seconds.round(2))
    days, time_of_day = np.divmod(seconds, _SECONDS_A_DAY)
    months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % _MONTHS + 1
    parts = np.column_stack([seconds / _SECONDS_A_DAY, months, (days + _THURSDAY) % 7, time_of_day // 3600])
    parts[np.isnan(seconds)] = np.nan
    return parts
