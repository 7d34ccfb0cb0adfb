"""A column of times of day or of durations, as seconds."""

import math
import re
from dataclasses import dataclass
from datetime import timedelta
from typing import ClassVar, Literal

import numpy as np
import pyarrow as pa

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.numbers import most_strays
from earl_ray.tables.table import MISSING, UserTable, matches

# Such as 8:30, 08:30:00.5, 8:30 PM, 8 pm, or pandas' 2 days 08:30:00.
_TIME = re.compile(
    r"(?i)^(?:(?P<days>-?\d+) days?,? \+?)?(?P<hours>\d{1,3})"
    r"(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d(?:[.,]\d+)?))?)?[ \u202f]?(?P<half>[ap]\.?m\.?)?$"
)
# pandas leaves out the clock if all of a column's durations are whole days, and writes ISO 8601 to JSON.
_WHOLE_DAYS = re.compile(r"(?i)(-?\d+) days?")
_ISO_DURATION = re.compile(r"P(-?\d+)DT(\d+)H(\d+)M(\d+(?:\.\d+)?)S")
# A spreadsheet holds a time as a fraction of a day.
_FRACTION = re.compile(r"0([.,]\d+)?", re.ASCII)
_SECONDS_A_DAY = 86_400
_UNITS_A_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}


@dataclass(frozen=True)
class TimeColumn(ValueColumn):
    """Times of day, as seconds since midnight, or durations."""

    heading: ClassVar[str] = "times"
    kind: Literal["time"] = "time"

    @classmethod
    def suits(cls, name: str, cells: pa.ChunkedArray, words: pa.Array) -> bool:
        if _is_typed(cells):
            return True
        if pa.types.is_dictionary(cells.type) or matches(words, r"(?i)\d:\d|\d ?[ap]\.?m|\d day|\dDT\d").mean() < 0.5:
            return False
        # Ratios such as 1:10 stand among others that are no times, such as 1:2.
        others = sum(_seconds(word) is None for word in words.to_pylist())
        return others <= min(most_strays(words), len(words) / 2)

    def encode(self, table: UserTable) -> np.ndarray:
        if _is_typed(cells := table.columns[self.name]):
            counts = cells.cast(pa.int32() if pa.types.is_time32(cells.type) else pa.int64())
            return counts.to_numpy() / _UNITS_A_SECOND[cells.type.unit]
        words, positions = table.words(self.name)
        seconds = [math.nan if re.match(MISSING, word) else _seconds(word) for word in words]
        if None in seconds:
            position = seconds.index(None)
            raise ValueError(
                f"{table.where(int((positions == position).argmax()))}: {self.name} is {words[position][:40]!r}, not a "
                f"time. Write it as 14:30, leave the cell empty, or name {self.name} in categorical or ignore"
            )
        return np.array(seconds, np.float64)[positions]

    def word(self, value: float) -> str:
        return str(timedelta(seconds=value))


def _is_typed(cells: pa.ChunkedArray) -> bool:
    return pa.types.is_time(cells.type) or pa.types.is_duration(cells.type)


def _seconds(word: str) -> float | None:
    """None for a word that is no time."""
    if _FRACTION.fullmatch(word):
        return round(float(word.replace(",", ".")) * _SECONDS_A_DAY, 2)
    if days := _WHOLE_DAYS.fullmatch(word):
        return float(days[1]) * _SECONDS_A_DAY
    if parts := _ISO_DURATION.fullmatch(word):
        return float(parts[1]) * _SECONDS_A_DAY + float(parts[2]) * 3600 + float(parts[3]) * 60 + float(parts[4])
    time = _TIME.match(word)
    if not time or not (time["minutes"] or time["half"]):
        return None
    hours = int(time["hours"])
    if time["half"]:
        if hours > 12:
            return None
        hours = hours % 12 + (12 if time["half"][0] in "pP" else 0)
    minutes = (int(time["days"] or 0) * 24 + hours) * 60 + int(time["minutes"] or 0)
    return minutes * 60 + float((time["seconds"] or "0").replace(",", "."))
