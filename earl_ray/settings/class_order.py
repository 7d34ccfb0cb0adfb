"""The order in which classes arrive: one that has a name, or the classes themselves joined by `+`."""

import csv
import io
from collections import Counter
from collections.abc import Iterable

from earl_ray.errors import InputError, suggestion
from earl_ray.settings.dataset_facts import DatasetFacts, numbered

NAMED_ORDERS = ("natural", "shuffled", "superclass")
# A comma already separates the values of a grid axis in `--set`.
SEPARATOR = "+"
# A message names this many classes, and counts the rest.
_MOST_NAMED = 10


def join_classes(names: Iterable[object]) -> str:
    """The setting's value for these classes. A name that holds the separator is quoted, as in CSV."""
    line = io.StringIO()
    csv.writer(line, delimiter=SEPARATOR).writerow(str(name).strip() for name in names)
    return line.getvalue().rstrip()


def split_classes(order: str) -> list[str]:
    """The classes that the setting's value lists."""
    try:
        return next(csv.reader([order], delimiter=SEPARATOR, skipinitialspace=True))
    except csv.Error as error:
        raise InputError(f"class_order: cannot read the list of classes ({error}).") from None


def class_numbers(order: str, facts: DatasetFacts) -> list[int]:
    """Every class's number, in the order of arrival. `shuffled` gives the natural order, for the seed to shuffle."""
    if order in ("natural", "shuffled"):
        return list(range(facts.classes))
    if order == "superclass":
        if not facts.superclasses:
            raise InputError(f"class_order: this data has no superclasses. List the classes, joined by {SEPARATOR}.")
        return [number for superclass in facts.superclasses for number in superclass]
    return _listed_numbers(split_classes(order), facts.class_names)


def _listed_numbers(listed: list[str], class_names: tuple[str, ...]) -> list[int]:
    """The list holds class names or, if none of its words is a name, class numbers."""
    known = class_names
    if set(listed).isdisjoint(class_names) and all(word.isdecimal() for word in listed):
        known = numbered(len(class_names))
    number_of = {name: number for number, name in enumerate(known)}
    times_listed = Counter(listed)
    for name, times in times_listed.items():
        if name in NAMED_ORDERS and name not in number_of:
            raise InputError(f"class_order: {name} is an order, not a class. To try several, list them under grid.")
        if name not in number_of:
            raise InputError(f"class_order: {name[:40]!r} is not a class of the data. {suggestion(name, known)}")
        if times > 1:
            raise InputError(f"class_order: {name} is listed {times} times. List every class once.")
    if missing := [name for name in known if name not in times_listed]:
        others = f" and {len(missing) - _MOST_NAMED} more" if len(missing) > _MOST_NAMED else ""
        raise InputError(f"class_order: it lacks {', '.join(missing[:_MOST_NAMED])}{others}. List every class once.")
    return [number_of[name] for name in listed]
