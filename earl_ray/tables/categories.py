"""A column of categories as codes. A code follows from its value alone, so no row has a say in another's."""

import hashlib
import math
import re
import unicodedata
from decimal import Decimal
from functools import lru_cache

import numpy as np

from earl_ray.tables.numbers import MISSING
from earl_ray.tables.reading import FileTable

# With 48 bits two values hardly ever collide, and a double still holds each code exactly.
_HASH_BYTES = 6
# A whole number below this is its own code. The codes of words start here.
FIRST_HASHED_CODE = 256**_HASH_BYTES
_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?(e[+-]?\d\d?)?", re.ASCII)
_BOOLEANS = {"false": "0", "true": "1"}


def read_categories(table: FileTable, column: str) -> np.ndarray:
    """Each row's code, or NaN where the value is missing."""
    encoded = table.texts(column).combine_chunks().dictionary_encode()
    codes = np.array([category_code(word) for word in encoded.dictionary.to_pylist()], np.float64)
    return codes[encoded.indices.to_numpy()]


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
        if 0 <= number < FIRST_HASHED_CODE and number % 1 == 0:
            return float(int(number))
        word = f"{number.normalize():f}"
    hashed = hashlib.blake2b(word.encode(), digest_size=_HASH_BYTES).digest()
    return float(FIRST_HASHED_CODE + int.from_bytes(hashed))
