"""The labels that a user's test set is scored against, and those of them that no training sample has."""

import difflib
import re
import unicodedata
from typing import NamedTuple

import numpy as np

from earl_ray.plurals import listed
from earl_ray.samples.dataset import Split

# From this likeness (difflib's ratio) on, one name is taken for a misspelling of another, as dogs for dog.
_ALIKE = 0.8


class ScoredLabels(NamedTuple):
    """A label for each test sample, -1 for one that is not scored, and what the user should know of them."""

    labels: np.ndarray
    remarks: list[str]


def scored_labels(test: Split, names: tuple[str, ...], trained: int) -> ScoredLabels:
    """True labels replace the given ones. The first `trained` of the `names` are the classes of the training set.

    Raises ValueError if the test labels cannot be meant for those classes.
    """
    labels = test.best_labels
    remarks: list[str] = []
    is_unknown = labels >= trained
    if not is_unknown.any():
        return ScoredLabels(labels, remarks)

    def names_of(rows: np.ndarray) -> list[str]:
        return [names[label] for label in np.unique(labels[rows])]

    def quoted(rows: np.ndarray) -> str:
        return listed([repr(name) for name in names_of(rows)])

    _check_spelling(names_of(is_unknown), names[:trained], tested=set(names_of(~is_unknown)))
    # Open-set noise: the sample is labelled as a class, and truly belongs to none.
    is_outsider = is_unknown & (test.labels < trained)
    is_untrained = is_unknown & ~is_outsider
    if is_outsider.all():
        raise ValueError(f"no test sample's true_label is a class of the training samples: {quoted(is_outsider)}")
    if is_untrained.sum() >= (~is_unknown).sum():
        raise ValueError(
            f"{is_untrained.sum():,} of its {len(labels):,} test samples have labels that no training sample has: "
            f"{quoted(is_untrained)}. Correct them, or leave the test samples out to have some held out for you"
        )
    if is_untrained.any():
        remarks.append(
            f"Test samples of a class that no training sample has count as wrong: {is_untrained.sum():,} "
            f"of {quoted(is_untrained)}."
        )
    if is_outsider.any():
        remarks.append(
            f"Test samples whose true_label is none of the classes are not scored: {is_outsider.sum():,} "
            f"of {quoted(is_outsider)}."
        )
    return ScoredLabels(np.where(is_outsider, -1, labels), remarks)


def _check_spelling(unknown: list[str], classes: tuple[str, ...], tested: set[str]) -> None:
    """Refuse names that only respell a class. A looser likeness is enough where that class has no test sample."""
    class_by_spelling = {_bare(name): name for name in classes}
    untested = [name for name in classes if name not in tested]
    respelled = []
    for name in unknown:
        # Numbered classes, such as type_1 and type_11, are alike and still different.
        same_numbers = [other for other in untested if _numbers_in(other) == _numbers_in(name)]
        meant = class_by_spelling.get(_bare(name))
        meant = meant or next(iter(difflib.get_close_matches(name, same_numbers, n=1, cutoff=_ALIKE)), None)
        if meant:
            respelled.append(f"{name!r} for {meant!r}")
    if respelled:
        raise ValueError(
            f"its test labels respell classes of the training samples: {listed(respelled, longest=90)}. "
            "Spell them alike or, if they are other classes, rename them"
        )


def _bare(name: str) -> str:
    """Without what often differs between two files: accents, quotes, closing marks, joiners and leading zeros."""
    name = "".join(letter for letter in unicodedata.normalize("NFD", name) if not unicodedata.combining(letter))
    name = name.strip("'\" ").rstrip(".,;:")
    name = re.sub(r"(?<=[^\W\d])[\s_-]+(?=\w)", "", name)
    name = re.sub(r"(?<![\d.,])0+(?=\d)", "", name)
    # Single letters may well be classes in both cases.
    return name.casefold() if len(name) > 1 else name


def _numbers_in(name: str) -> list[str]:
    return re.findall(r"\d+", name)
