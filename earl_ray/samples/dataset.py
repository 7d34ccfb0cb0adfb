"""A dataset's samples and labels."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from earl_ray.files.encoded import Encoded
from earl_ray.files.rowfile import LazyArray
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.tables.column import TEXTS_AT_ONCE
from earl_ray.tables.schema import NO_COLUMNS, NUMBERS, Schema, as_list_column

# A row for each sample. Images are bytes by height, width and channel; texts are a table of one or two columns,
# and of `NUMBERS` if they come with other values.
Samples: TypeAlias = np.ndarray | LazyArray | pa.Table | Encoded


@dataclass(frozen=True)
class Split:
    """The samples of a training set or a test set, with their labels as class numbers."""

    inputs: Samples
    labels: np.ndarray  # as given
    # Each of these is there only if the data has it.
    tasks: np.ndarray | None = None
    true_labels: np.ndarray | None = None  # -1 where one is not known
    rows: np.ndarray | None = None  # in the table or folder that the split was taken from
    names: pa.Array | None = None  # the user's own id or file name
    files: pa.Array | None = None  # the paths of the images that a table lists
    positions: np.ndarray | None = None  # in the official order, of which this may be a part
    groups: np.ndarray | None = None  # equal for repeated inputs; only in the user's data, and only if it has any
    corrections: pa.Table | None = None  # the data's own `label`, and a `verified_label` that may be empty

    @property
    def array(self) -> np.ndarray:
        """The inputs, where they are known to be an array in memory."""
        assert isinstance(self.inputs, np.ndarray)
        return self.inputs

    @property
    def best_labels(self) -> np.ndarray:
        """The true labels where they are known, and else the given ones."""
        if self.true_labels is None:
            return self.labels
        return np.where(self.true_labels < 0, self.labels, self.true_labels)

    def take(self, rows: np.ndarray) -> "Split":
        """The samples in these rows."""
        parts = {each.name: getattr(self, each.name) for each in fields(self)}
        taken: dict[str, Any] = {name: take(part, rows) for name, part in parts.items() if part is not None}
        return Split(**taken)

    def divide(self, is_test: np.ndarray) -> tuple["Split", "Split"]:
        """The training samples and the test samples."""
        return self.take(np.flatnonzero(~is_test)), self.take(np.flatnonzero(is_test))


class Extents(NamedTuple):
    """The size of the largest encoded sample: an image's shorter and its longer side, or a skeleton's frames."""

    cropped: int = 0
    whole: int = 0


@dataclass(frozen=True)
class Dataset:
    """A training set, a test set and what is known about them."""

    facts: DatasetFacts
    train: Split
    test: Split
    # Identifies the content. While any sample is encoded, it is empty until `with_fingerprint` reads the files.
    fingerprint: str = ""
    extents: Extents = field(default_factory=Extents)
    noisy_test_labels: bool = False
    # The columns that hold the inputs, if the data is a table.
    schema: Schema = NO_COLUMNS
    # Its other columns, and why each is no input.
    left_out: Mapping[str, str] = field(default_factory=dict)
    # How its categories are spelt, by code. This is only for showing them.
    category_names: Mapping[float, str] = field(default_factory=dict)
    # If the test set was split off a user's data: the labels that it came with. `test.labels` has any true ones.
    held_out_labels: np.ndarray | None = None
    # How the user's own data was read.
    description: str = ""
    # Names that only true labels or test labels have. They are no classes, and are numbered on from the last class.
    other_names: tuple[str, ...] = ()

    @property
    def truth(self) -> np.ndarray:
        """The training set's true labels, and -1 where one is not known."""
        if self.train.true_labels is not None:
            return self.train.true_labels
        return self.train.labels if self.facts.labels_are_true else np.full(len(self.train.labels), -1)


def take(samples: Samples, rows: np.ndarray) -> Samples:
    """The inputs in these rows, in the form that they have."""
    return samples.take(rows, 0) if isinstance(samples, np.ndarray) else samples.take(rows)


def sample_ids(train: Split, test: Split) -> np.ndarray:
    """The user's `sample_id` of each training sample, and then of each test sample. A test folder's count on."""
    of_train = np.arange(len(train.labels)) if train.rows is None else train.rows
    return np.concatenate([of_train, len(of_train) + np.arange(len(test.labels)) if test.rows is None else test.rows])


def texts_of(samples: pa.Table) -> pa.Table:
    """A text model's samples, without the values that they may have beside their texts."""
    return samples.select([name for name in samples.column_names if name != NUMBERS])


def values_of(samples: Samples) -> np.ndarray | None:
    """The rows of numbers that these samples are, or that they have beside their texts. None if there are none."""
    if isinstance(samples, np.ndarray):
        return samples if samples.ndim == 2 else None
    if not isinstance(samples, pa.Table) or NUMBERS not in samples.column_names:
        return None
    rows = samples[NUMBERS].combine_chunks()
    return rows.flatten().to_numpy(zero_copy_only=False).reshape(len(rows), rows.type.list_size)


def with_values(samples: Samples, values: np.ndarray) -> Samples:
    """These samples with other rows in place of their `values_of`."""
    if not isinstance(samples, pa.Table):
        return values
    return samples.set_column(samples.column_names.index(NUMBERS), NUMBERS, as_list_column(values))


def fingerprint(train: Split, test: Split, *others: object) -> str:
    """A digest of the content, whichever layout it was read from. `others` stand for any encoded samples."""
    digest = hashlib.sha256()
    for split in (train, test):
        for part in (split.inputs, split.labels, split.tasks, split.true_labels, split.rows):
            if isinstance(part, np.ndarray):
                digest.update(str(part.shape).encode())
                digest.update(np.ascontiguousarray(part).data)
            elif isinstance(part, pa.Table):
                for column in part.columns:
                    for start in range(0, len(column), TEXTS_AT_ONCE):
                        digest.update(repr(column[start : start + TEXTS_AT_ONCE].to_pylist()).encode())
    if train.groups is not None:
        # They decide the validation split.
        digest.update(b"groups" + train.groups.tobytes())
    for other in others:
        digest.update(repr(other).encode())
    return digest.hexdigest()[:20]
