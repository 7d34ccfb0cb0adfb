"""A program's labels, of whatever type, as the names that a model has for its classes, and back."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import column_or_1d

from earl_ray.datasets.classes import MAX_CLASSES, known_spellings
from earl_ray.errors import InputError
from earl_ray.files.reading import reading
from earl_ray.model.card import LabelType
from earl_ray.samples.dataset import Samples

_TYPE_BY_KIND: dict[str, LabelType] = {"b": "bool", "i": "int64", "u": "int64", "f": "float64"}
# A whole number as Python writes it, with no more digits than 64 bits can have. 007 is a word.
_WHOLE_NUMBER = re.compile(r"0|-?[1-9]\d{0,18}", re.ASCII)
_INT64 = np.iinfo(np.int64)


class GivenLabels(NamedTuple):
    """Labels by sample, as positions among the names of their distinct values."""

    positions: np.ndarray
    names: list[str]
    label_type: LabelType

    def named_as(self, known: Sequence[str]) -> "GivenLabels":
        """With the spelling of a model's classes, which a file may have given other spacing, or `true` for `True`."""
        if self.label_type == "bool":
            by_lower_case = {name.lower(): name for name in known}
            return self._replace(names=[by_lower_case.get(name.lower(), name) for name in self.names])
        with reading("Cannot use y"):
            spelling = known_spellings(self.names, known)
        return self._replace(names=[spelling.get(name, name) for name in self.names])

    def take(self, rows: np.ndarray) -> "GivenLabels":
        """Those of these rows, without the names that only other rows have."""
        present, positions = np.unique(self.positions[rows], return_inverse=True)
        return self._replace(positions=positions, names=[self.names[each] for each in present])

    def numbers_among(self, class_names: Sequence[str]) -> np.ndarray:
        """Each sample's class, by its position in `class_names`."""
        return pd.Index(class_names).get_indexer(pd.Index(self.names))[self.positions]


def read_given_labels(labels: Any) -> GivenLabels:
    """Check one label for each sample. The messages keep scikit-learn's words, which programs look for."""
    if labels is None:
        raise InputError("ContinualClassifier requires y to be passed, but the target y is None.")
    # scikit-learn would turn a pandas column of booleans or whole numbers that may have gaps into floats.
    is_extension = isinstance(labels, pd.Series) and not isinstance(labels.dtype, np.dtype)
    values = column_or_1d(labels.to_numpy(object) if is_extension else labels, warn=True)
    if (is_missing := pd.isna(values)).any():
        raise InputError(
            f"Input y contains NaN: the label of row {is_missing.argmax()} is missing. Leave that row out."
        )
    positions, distinct = pd.factorize(values)
    distinct = pd.Series(distinct).infer_objects().to_numpy()
    if distinct.dtype.kind == "f" and not np.isfinite(distinct).all():
        raise InputError("Input y contains infinity, which is no class.")
    is_words = all(isinstance(each, str) for each in distinct)
    if not is_words and (distinct.dtype.kind not in _TYPE_BY_KIND or type_of_target(distinct[:, None]) == "continuous"):
        raise InputError("Unknown label type: y must be all words, whole numbers or booleans, and not continuous.")
    if len(distinct) > MAX_CLASSES:
        raise InputError(f"y has {len(distinct):,} classes, over the limit of {MAX_CLASSES:,}.")

    label_type = "object" if is_words else _TYPE_BY_KIND[distinct.dtype.kind]
    order = np.argsort(distinct)
    names = [str(int(each) if label_type == "float64" else each) for each in distinct[order]]
    if label_type in ("int64", "float64") and not all(map(_is_int64, names)):
        raise InputError("y has a number beyond the range of int64. Give such labels as words.")
    return GivenLabels(np.argsort(order)[positions], names, label_type)


def class_names_of(labels: Sequence[Any], known: Sequence[str]) -> list[str]:
    """The name of each label's class, for a model that has the `known` classes."""
    if not len(labels):
        return []
    given = read_given_labels(np.array(labels, object)).named_as(known)
    return [given.names[position] for position in given.positions]


def label_type_of(class_names: Sequence[str]) -> LabelType:
    """The type that pandas would give these labels in a file."""
    if all(map(_is_int64, class_names)):
        return "int64"
    return "bool" if {name.lower() for name in class_names} <= {"true", "false"} else "object"


def typed_classes(class_names: Sequence[str], label_type: LabelType) -> np.ndarray:
    """The classes as a program has them. Raises InputError if one cannot be of that type."""
    if label_type == "object":
        return np.array(class_names, object)
    if label_type_of(class_names) != ("bool" if label_type == "bool" else "int64"):
        raise InputError(f"y has labels of another type than the earlier ones, which were {label_type}.")
    return np.array([name.lower() == "true" if label_type == "bool" else int(name) for name in class_names], label_type)


def _is_int64(name: str) -> bool:
    return bool(_WHOLE_NUMBER.fullmatch(name)) and _INT64.min <= int(name) <= _INT64.max


def one_for_each(y: Any, samples: Samples) -> GivenLabels:
    """The labels `y`, checked against the number of samples."""
    labels = read_given_labels(y)
    check_one_for_each(labels, samples)
    return labels


def check_one_for_each(labels: GivenLabels, samples: Samples) -> None:
    """Raise an InputError unless there are as many labels as samples."""
    if len(labels.positions) != len(samples):
        raise InputError(
            f"X and y have inconsistent numbers of samples: {len(samples):,} and {len(labels.positions):,}."
        )
