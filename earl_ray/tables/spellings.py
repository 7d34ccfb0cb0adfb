"""When two spellings of a number are one value, and when they are two codes, as 250.0 and 250.00 may be."""

import re
from collections.abc import Collection, Iterable
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?\d+([.,]\d*)?([eE][+-]?\d\d?)?", re.ASCII)
# A whole number as programs write it. The groups hold zeros behind a mark, and NumPy's form such as 1.2e+01.
_WHOLE = re.compile(r"[+-]?(?:0|[1-9]\d*)([.,]0+)?|(-?\d(?:\.\d+)?[eE]\+0\d)", re.ASCII)


def value_of(word: str) -> str | None:
    """The shortest spelling of a number, which all its spellings share. None for a word that is no number."""
    if not _NUMBER.fullmatch(word):
        return None
    number = Decimal(word.replace(",", "."))
    return f"{number.normalize():f}" if number else "0"


def whole_number(word: str) -> str:
    """12 for 12.0 or 1.2e+01. Any other word stays as it is."""
    found = _WHOLE.fullmatch(word)
    if found and found[2] and float(word).is_integer():
        return str(int(float(word)))
    return word.removesuffix(found[1]) if found and found[1] else word


def are_whole_numbers(words: Iterable[str]) -> bool:
    """Whether all are whole numbers whose zeros mean nothing, as where a table with 9 was joined to one with 9.0."""
    zeros = set()
    for word in words:
        if not (found := _WHOLE.fullmatch(word)) or (found[2] and not float(word).is_integer()):
            return False
        zeros.add((found[1] or "")[1:])
    return len(zeros) == 1 or zeros <= {"", "0"}


def has_two_spellings(words: Collection[str]) -> bool:
    """Whether two of these distinct words are the same number."""
    values = [value for word in words if (value := value_of(word))]
    return len(set(values)) < len(values)


def have_one_format(words: Iterable[str]) -> bool:
    """Whether a program may have written all the numbers among them: as short as can be, as floats, or alike."""
    numbers = [word.replace(",", ".") for word in words if value_of(word)]
    return (
        all(word == value_of(word) for word in numbers)
        or all(word == repr(float(word)) for word in numbers)
        or len({len(word.partition(".")[2]) for word in numbers}) == 1
    )
