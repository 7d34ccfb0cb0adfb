"""A column of dates or times, however they are written, as numbers that a model can use."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.table import MISSING, UserTable, matches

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
_SERIAL = re.compile(r"\d+([.,]\d+)?(e\+\d+)?", re.ASCII)

_MONTHS = 12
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


@dataclass(frozen=True)
class DateColumn(ValueColumn):
    """Dates, with or without a time. One with a zone is taken in UTC."""

    kind: Literal["date"] = "date"
    # Whether 01/02/2026 is in February, if the column's dates have shown that.
    day_first: bool | None = None

    @classmethod
    def suits(cls, name: str, cells: pa.ChunkedArray, words: pa.Array) -> bool:
        # The whole pattern takes long to compile, and a column of numbers has no need of it.
        if _is_typed(cells) or (matches(words, r"[ ./-].*[ ./-]").any() and matches(words, _DATE).mean() >= 0.5):
            return True
        if pa.types.is_dictionary(cells.type) or not DATE_NAME.fullmatch(name):
            return False
        return not any(np.isnan(_seconds_of_serial(word)) for word in words.to_pylist())

    @property
    def value_names(self) -> tuple[str, ...]:
        # A plain name has no space, so these cannot be another column's.
        return tuple(f"{self.name} {part}" for part in _PARTS)

    def fitted(self, table: UserTable) -> Self:
        if _is_typed(table.columns[self.name]):
            return self
        dates = [found for word in table.words(self.name)[0] if (found := _DAY_AND_MONTH.match(word))]
        days_first, days_second = (sum(int(date[place]) > _MONTHS for date in dates) for place in ("first", "second"))
        if days_first or days_second:
            return replace(self, day_first=days_first >= days_second)
        # Those who write dots put the day first.
        return replace(self, day_first=True) if {date["mark"] for date in dates} == {"."} else self

    def encode(self, table: UserTable) -> np.ndarray:
        if _is_typed(cells := table.columns[self.name]):
            return _parts(cells.cast(pa.timestamp("ms"), safe=False).cast(pa.int64()).to_numpy() / 1000)
        words, positions = table.words(self.name)
        seconds = np.full(len(words), np.nan)
        for position, word in enumerate(words):
            try:
                seconds[position] = np.nan if re.match(MISSING, word) else self._seconds(word)
            except ValueError as fault:
                row = int((positions == position).argmax())
                raise ValueError(f"{table.where(row)}: {self.name} is {fault}, or set ignore={self.name}") from None
        return _parts(seconds[positions])

    def word(self, value: float) -> str:
        time = datetime.fromtimestamp(round(value * _SECONDS_A_DAY), UTC)
        return f"{time:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")

    def _seconds(self, word: str) -> float:
        """Since 1970. Raises ValueError with the cell, its fault and a remedy."""
        if not np.isnan(serial := _seconds_of_serial(word)):
            return serial
        if self.day_first is None and _DAY_AND_MONTH.match(word):
            raise ValueError(
                f"{word}, and no row tells whether the day or the month comes first. Write dates as 2026-01-31"
            )
        if (time := _time_of(word, bool(self.day_first))) is None:
            raise ValueError(f"{word[:40]!r}, not a date. Write it as 2026-01-31, leave the cell empty")
        return (time if time.tzinfo else time.replace(tzinfo=UTC)).timestamp()


def _is_typed(cells: pa.ChunkedArray) -> bool:
    """Whether the file itself says that these are dates."""
    return pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)


def _seconds_of_serial(word: str) -> float:
    """The seconds since 1970 of a date that is written as a number, and NaN for any other word."""
    if _SERIAL.fullmatch(word):
        number = float(word.replace(",", "."))
        for lowest, highest, unit, origin in _SERIAL_FORMS:
            if lowest <= number <= highest:
                return (number - origin) * unit
    return np.nan


def _time_of(word: str, day_first: bool) -> datetime | None:
    """None for a word that is no date."""
    if _SERIAL.fullmatch(word) or not (word[:4].isdigit() or re.match(_DATE, word)):
        return None
    if date := _DAY_AND_MONTH.match(word):
        # In these two orders, the parsers cannot swap the day and the month.
        day, month = date.group("first", "second") if day_first else date.group("second", "first")
        year, rest = date["year"], word[date.end() :]
        if int(month) > _MONTHS:
            return None
        word = f"{year}-{month:0>2}-{day:0>2}{rest}" if len(year) == 4 else f"{month}/{day}/{year}{rest}"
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
