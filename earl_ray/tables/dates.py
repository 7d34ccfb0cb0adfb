"""A column of dates or times, however they are written, as numbers that a model can use."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.tables.numbers import MISSING, is_typed_number, matches
from earl_ray.tables.reading import FileTable

_TIME = r"([ T,]+\d\d?:\d\d.*)?$"
_MONTH = (
    "(jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?)"
)
_YEAR_FIRST = r"^[12]\d{3}[./-]\d\d?[./-]\d\d?" + _TIME
# A year of two digits counts only beside slashes. Beside dots it is more often a version.
_YEAR_LAST = r"^(\d\d?[./-]\d\d?[./-][12]\d{3}|\d\d?/\d\d?/\d\d)" + _TIME
_MONTH_NAMED = rf"(?i)^(\w{{3,9}}, )?(\d\d?[ -]{_MONTH}\.?[ -]|{_MONTH}\.? \d\d?, )(\d\d|\d{{4}})" + _TIME
DATE = f"{_YEAR_FIRST}|{_YEAR_LAST}|{_MONTH_NAMED}"
_DAY_AND_MONTH = r"^(?P<first>\d\d?)(?P<mark>[./-])(?P<second>\d\d?)[./-]"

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


def is_typed_date(column: pa.ChunkedArray) -> bool:
    """Whether the file itself says that these are dates or times."""
    return pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)


def seconds_of_serials(numbers: np.ndarray) -> np.ndarray:
    """The seconds since 1970 of dates that are written as numbers, and NaN for a number that is no date."""
    seconds = np.full(len(numbers), np.nan)
    for lowest, highest, unit, origin in _SERIAL_FORMS:
        fits = (lowest <= numbers) & (numbers <= highest)
        seconds[fits] = (numbers[fits] - origin) * unit
    return seconds


def is_day_first(table: FileTable, column: str) -> bool | None:
    """Whether dates such as 01/02/2026 start with the day. None if the column does not tell."""
    if is_typed_date(table.columns[column]):
        return None
    parts = pc.extract_regex(table.texts(column).unique(), _DAY_AND_MONTH).drop_null()
    if not len(parts):
        return None
    first, second = (parts.field(name).cast(pa.int8()).to_numpy() for name in ("first", "second"))
    days_first, days_second = np.count_nonzero(first > 12), np.count_nonzero(second > 12)
    if days_first or days_second:
        return bool(days_first >= days_second)
    # Those who write dots put the day first.
    return True if parts.field("mark").unique().to_pylist() == ["."] else None


def read_dates(table: FileTable, column: str, day_first: bool | None = None) -> np.ndarray:
    """By row: the numbers that `DATE_PARTS` names, or NaN. `day_first` counts where the column does not tell.

    A time with a zone is taken in UTC. Fractions of a second are dropped, as many formats drop them.
    """
    if is_typed_date(cells := table.columns[column]):
        return date_parts(cells.cast(pa.timestamp("ms"), safe=False).cast(pa.int64()).to_numpy() / 1000)
    return date_parts(_parsed(table, column, day_first))


def date_parts(seconds: np.ndarray) -> np.ndarray:
    """For each of these times in seconds since 1970, the numbers that `DATE_PARTS` names."""
    # A spreadsheet's fraction of a day may lie just below a whole second.
    seconds = np.floor(seconds.round(2))
    days, time_of_day = np.divmod(seconds, _SECONDS_A_DAY)
    months = np.nan_to_num(days).astype("datetime64[D]").astype("datetime64[M]").astype(np.int64) % 12 + 1
    parts = np.column_stack([seconds / _SECONDS_A_DAY, months, (days + _THURSDAY) % 7, time_of_day // 3600])
    parts[np.isnan(seconds)] = np.nan
    return parts


def _parsed(table: FileTable, column: str, day_first: bool | None) -> np.ndarray:
    texts = table.texts(column)
    encoded = texts.combine_chunks().dictionary_encode()
    words = encoded.dictionary
    is_serial = matches(words, r"^\d+([.,]\d+)?$") | is_typed_number(table.columns[column])
    is_missing = matches(words, MISSING)
    is_serial &= ~is_missing
    seconds = np.full(len(words), np.nan)
    if is_serial.any():
        numbers = pc.replace_substring(words.filter(is_serial), ",", ".").cast(pa.float64())
        seconds[is_serial] = seconds_of_serials(numbers.to_numpy())

    is_written = ~is_serial & ~is_missing
    written = words.filter(is_written)
    if (is_year_last := matches(written, _DAY_AND_MONTH)).any():
        told = is_day_first(table, column)
        day_first = day_first if told is None else told
        if day_first is None:
            word = written.filter(is_year_last)[0].as_py()
            raise ValueError(
                f"{table.where(pc.index(texts, word).as_py())}: {column} is {word}, and no row tells whether the day "
                f"or the month comes first. Write dates as 2026-01-31, or set ignore={column}"
            )
    seconds[is_written] = _seconds_of(written, bool(day_first))

    if (is_wrong := np.isnan(seconds) & ~is_missing).any():
        word = words[int(is_wrong.argmax())].as_py()
        raise ValueError(
            f"{table.where(pc.index(texts, word).as_py())}: {column} is {word[:40]!r}, not a date. "
            f"Write it as 2026-01-31, leave the cell empty, or set ignore={column}"
        )
    return seconds[encoded.indices.to_numpy()]


def _seconds_of(words: pa.Array, day_first: bool) -> np.ndarray:
    """NaN for a word that is no date."""

    def parse(some: pa.Array, form: str, day_first: bool = False) -> np.ndarray:
        texts = some.to_numpy(zero_copy_only=False)
        times = pd.to_datetime(texts, format=form, dayfirst=day_first, utc=True, errors="coerce")
        return (times.tz_localize(None).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")

    # With the year first, pandas parses a hundred times faster, and cannot swap the day and the month.
    year_first = r"\3-\2-\1" if day_first else r"\3-\1-\2"
    reordered = pc.replace_substring_regex(words, r"^(\d\d?)[./-](\d\d?)[./-](\d{4})", year_first)
    seconds = parse(reordered, "ISO8601")
    if np.isnan(seconds).any():
        is_other = np.isnan(seconds) & matches(words, DATE)
        starts_with_year = matches(reordered, r"^\d{4}")
        for rows, has_day_first in ((is_other & starts_with_year, False), (is_other & ~starts_with_year, day_first)):
            seconds[rows] = parse(reordered.filter(rows), "mixed", has_day_first)
    return seconds
