"""From the words that a user wrote to numbered classes and tasks."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.plurals import listed
from earl_ray.samples.dataset import Split
from earl_ray.tables.spellings import are_whole_numbers, have_one_format, value_of, whole_number
from earl_ray.tables.table import MISSING

MAX_CLASSES = 5000
_NUMBER = re.compile(r"[+-]?\d+([.,]\d+)?", re.ASCII)
# A spreadsheet's error, such as #REF!, or a list of several labels.
_NO_CLASS = re.compile(r"""#(N/A|NAME\?|[A-Z/0]+!)|\[([\d"'].*)?\]""")
# Such as 30/01/2026 or 30.01.26, whose numbers do not come in the order of their weight.
_ENDS_IN_YEAR = re.compile(r"\d\D+\d{4}\b|^\d\d?[./-]\d\d?[./-]\d\d$")


def tidy(word: str) -> str:
    """One spelling for what is the same word: macOS takes accents apart, and spacing varies."""
    return " ".join(unicodedata.normalize("NFC", word).split())


def known_spellings(words: Collection[str], known: Sequence[str]) -> dict[str, str]:
    """For each of these distinct words that stands for a known class, that class's name.

    250 stands for 250.0 unless something shows that the zeros matter. Raises ValueError if it may stand for two.
    """
    by_name = {tidy(name): name for name in known} | {name: name for name in known}
    found = {word: name for word in words if (name := by_name.get(word) or by_name.get(tidy(word)))}
    by_number = defaultdict(list)
    for name in known:
        by_number[_number(name)].append(name)
    spellings = Counter(map(_number, words))
    all_are_whole, is_one_format = are_whole_numbers({*words, *known}), have_one_format(words)
    for word in words:
        if word in found or not (number := _number(word)) or not (alike := by_number[number]):
            continue
        if all_are_whole or (spellings[number] == 1 and (is_one_format or alike == [number])):
            if len(alike) > 1:
                raise ValueError(f"the label {word} may be the class {' or '.join(alike)}. Write it with its zeros")
            found[word] = alike[0]
    return found


def _number(word: str) -> str | None:
    """What a label shares with its other spellings as a number. One with a leading zero is a code, and has none."""
    return None if re.match(r"0\d", word) else value_of(word)


def as_class_names(words: pa.ChunkedArray, known: Sequence[str] = ()) -> pa.ChunkedArray:
    """Labels as the names of known or new classes. Where all classes are whole numbers, 3.0 is 3."""
    distinct = words.unique()
    tidied = [tidy(word) for word in distinct.to_pylist()]
    filled = set(tidied) - {""}
    name_of = known_spellings(filled, known)
    if are_whole_numbers(filled) and are_whole_numbers(known):
        name_of = {word: whole_number(word) for word in filled} | name_of
    return pa.array([name_of.get(word, word) for word in tidied], words.type).take(pc.index_in(words, distinct))


def stray_label(words: pa.ChunkedArray) -> str | None:
    """A label that cannot be a class: a spreadsheet's error, a list, or a lone word or NA among numbers."""
    counts = {each["values"]: each["counts"] for each in words.value_counts().to_pylist()}
    others = [word for word in counts if not _NUMBER.fullmatch(whole_number(tidy(word)))]
    has_numbered_classes = len(counts) - len(others) > 1
    if has_numbered_classes and all(counts[word] == 1 or re.match(MISSING, word) for word in others):
        return next(iter(others), None)
    return next((word for word in others if _NO_CLASS.fullmatch(word)), None)


def natural_order(words: Iterable[str]) -> tuple[str, ...]:
    """The distinct classes: by value if all are numbers, else by code point. Refuses a class in two spellings."""
    names = sorted({tidy(word) for word in words} - {""})
    if len(names) > MAX_CLASSES:
        raise ValueError(f"it has {len(names):,} classes, over the limit of {MAX_CLASSES:,}. Is that the label column?")
    names = list(with_new_classes((), names))
    if all(_NUMBER.fullmatch(name) for name in names):
        names.sort(key=lambda name: float(name.replace(",", ".")))
    return tuple(names)


def with_new_classes(known: Sequence[str], names: Iterable[str]) -> tuple[str, ...]:
    """The known classes, and then the other names. Raises ValueError if one of those only respells another class."""
    classes = tuple(dict.fromkeys([*known, *names]))
    first_spelling = {_plain(name): name for name in reversed(classes)}
    respelt = {name: first for name in classes[len(known) :] if (first := first_spelling[_plain(name)]) != name}
    if respelt:
        is_case = all(name.casefold() == first.casefold() for name, first in respelt.items())
        difference = "letter case" if is_case else "a final full stop or in the form of their letters"
        pairs = listed([f"{name!r} for {first!r}" for name, first in respelt.items()], longest=90)
        raise ValueError(f"some classes differ only in {difference}: {pairs}. Spell them alike, or rename them")
    return classes


def _plain(name: str) -> str:
    """What the spellings of one class have in common."""
    # Single signs keep their form and their case, because 2 and ², or a and A, may well be two classes.
    word = unicodedata.normalize("NFKC", name) if len(name) > 1 else name
    word = word.removesuffix(".") if word.strip(".") else word
    return word.casefold() if len(word) > 1 else word


def numbers_of(words: pa.ChunkedArray, names: tuple[str, ...]) -> np.ndarray:
    """Each word's index among the names, or -1."""
    number_of = {name: number for number, name in enumerate(names)}
    distinct = words.unique()
    named = as_class_names(pa.chunked_array([distinct]), names)
    known = np.array([number_of.get(name, -1) for name in named.to_pylist()], np.int64)
    return known[pc.index_in(words, distinct).to_numpy()]


def order_of_arrival(words: pa.ChunkedArray) -> tuple[str, ...]:
    """The tasks: by their numbers if they are numbered alike, as 2 or week_10 or 2026-03, else as they come."""
    names = tuple(as_class_names(words).unique().to_pylist())
    if all(_NUMBER.fullmatch(name) for name in names):
        return natural_order(names)
    forms = {re.sub(r"\d+", "0", name) for name in names}
    if len(forms) == 1 and not any(map(_ENDS_IN_YEAR.search, names)):
        return tuple(sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d+", name)]))
    if (np.diff(numbers_of(words, names)) < 0).any():
        raise ValueError("the order of its tasks is unclear. Number them, or sort the rows by their order of arrival")
    return names


def with_rows(whole: Split) -> Split:
    """The samples with their row numbers, which they keep when they are divided."""
    return replace(whole, rows=np.arange(len(whole.labels)))
