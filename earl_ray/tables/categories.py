"""A column of categories as codes. A code follows from its value alone, so no row has a say in another's."""

import hashlib
import math
import re
import unicodedata
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import Literal

import numpy as np

from earl_ray.tables.column import ValueColumn
from earl_ray.tables.table import MISSING, UserTable

# With 48 bits two values hardly ever collide, and a double still holds each code exactly.
_HASH_BYTES = 6
# A whole number below this is its own code. The codes of words start here.
_FIRST_HASHED_CODE = 256**_HASH_BYTES
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d\d?)?", re.ASCII)
_BOOLEANS = {"false": "0", "true": "1"}


@dataclass(frozen=True)
class CategoryColumn(ValueColumn):
    """Words that recur. Equal codes mean equal values, in no order."""

    kind: Literal["category"] = "category"

    def encode(self, table: UserTable) -> np.ndarray:
        words, positions = table.words(self.name)
        return np.array([category_code(word) for word in words], np.float64)[positions]

    def names_by_code(self, table: UserTable) -> dict[float, str]:
        """A spelling for each code that the table has. The schema itself keeps no words."""
        return {code: word for word in table.words(self.name)[0] if not math.isnan(code := category_code(word))}


@lru_cache(maxsize=2**14)
def category_code(word: str) -> float:
    """The code of one value. Spacing and the form of letters make no difference, nor does the case of a word."""
    word = " ".join(unicodedata.normalize("NFKC", word).split())
    if re.match(MISSING, word):
        return math.nan
    # Single letters may well be categories in both cases.
    word = word.casefold() if len(word) > 1 else word
    word = _BOOLEANS.get(word, word)
    if _NUMBER.fullmatch(word):
        # One table has 12 where another has 12.0.
        number = Decimal(word.replace(",", "."))
        if 0 <= number < _FIRST_HASHED_CODE and number % 1 == 0:
            return float(int(number))
        word = f"{number.normalize():f}"
    hashed = hashlib.blake2b(word.encode(), digest_size=_HASH_BYTES).digest()
    return float(_FIRST_HASHED_CODE + int.from_bytes(hashed))
