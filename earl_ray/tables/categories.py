"""A column of categories as codes. A code follows from its cell and the schema, so no row has a say in another's."""

import hashlib
import math
import re
import unicodedata
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import chain
from typing import ClassVar, Literal, Self

import numpy as np

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.spellings import are_whole_numbers, value_of
from earl_ray.tables.table import MISSING, UserTable

# With 48 bits two values hardly ever collide, and a double still holds each code exactly.
_HASH_BYTES = 6
# A whole number below this is its own code. The codes of words start here.
_FIRST_HASHED_CODE = 256**_HASH_BYTES
_BOOLEANS = {"false": "0", "true": "1"}
# Office programs curl quotation marks and lengthen dashes as one types.
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


@dataclass(frozen=True)
class CategoryColumn(ValueColumn):
    """Words that recur. Equal codes mean equal values, in no order.

    The spellings of one value, such as 117 and 0117 or an empty cell and NA, share a code until one table has both.
    """

    heading: ClassVar[str] = "categories"
    kind: Literal["category"] = "category"
    # The spellings of numbers, truth values and missing values that were learnt under their value's code, oldest first.
    learnt: tuple[str, ...] = ()
    # Spellings that have a code of their own.
    apart: tuple[str, ...] = ()

    def fitted(self, table: UserTable) -> Self:
        if not self.is_fixed:
            return self
        spellings = set(map(_spelling, table.words(self.name)[0]))
        zeros_mean_nothing = are_whole_numbers(each for each in spellings if _value(each))
        by_value = defaultdict(list)
        for spelling in sorted(spellings - set(self.apart)):
            if (value := _value(spelling)) != spelling or not value or value_of(value):
                by_value[value].append(spelling)
        place_of = {spelling: place for place, spelling in enumerate(self.learnt)}
        learnt_values, divided_values = set(map(_value, self.learnt)), set(map(_value, self.apart))
        apart = set(self.apart)
        for value, of_value in by_value.items():
            if (value and zeros_mean_nothing) or (len(of_value) == 1 and value not in divided_values):
                continue
            # The spelling that was learnt first keeps the code. If the value is new, its shortest spelling gets it.
            oldest = min((each for each in of_value if each in place_of), key=place_of.__getitem__, default=None)
            apart |= set(of_value) - {oldest if value in learnt_values else value}
        learnt = dict.fromkeys(chain(self.learnt, *by_value.values()))
        return replace(self, learnt=tuple(each for each in learnt if each not in apart), apart=tuple(sorted(apart)))

    def encode(self, table: UserTable) -> np.ndarray:
        words, positions = table.words(self.name)
        return np.array([self.code(word) for word in words], np.float64)[positions]

    def names_by_code(self, table: UserTable) -> dict[float, str]:
        """A spelling for each code that the table has. The schema itself keeps no words."""
        return {code: word for word in table.words(self.name)[0] if not math.isnan(code := self.code(word))}

    @cached_property
    def _own_codes(self) -> dict[str, float]:
        # No value starts with a space.
        return {spelling: _hashed(" " + spelling) for spelling in self.apart}

    def code(self, word: str) -> float:
        """A cell's code, or NaN for a missing value."""
        if self.is_fixed and not word.isascii():
            word = word.translate(_STRAIGHT)
        return (self.apart and self._own_codes.get(_spelling(word))) or _code_of_value(word)


def _spelling(word: str) -> str:
    """Spacing and the form of letters make no difference, nor does the case of a word."""
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    # Single letters may well be categories in both cases.
    return word.casefold() if len(word) > 1 else word


def _value(spelling: str) -> str:
    """What a spelling stands for: nothing if it marks a missing value, a number's shortest form, or itself."""
    return "" if re.match(MISSING, spelling) else _BOOLEANS.get(spelling) or value_of(spelling) or spelling


@lru_cache(maxsize=2**14)
def _code_of_value(word: str) -> float:
    value = _value(_spelling(word))
    if value.isascii() and value.isdigit() and float(value) < _FIRST_HASHED_CODE:
        return float(value)
    return _hashed(value) if value else math.nan


def _hashed(word: str) -> float:
    return float(_FIRST_HASHED_CODE + int.from_bytes(hashlib.blake2b(word.encode(), digest_size=_HASH_BYTES).digest()))
