"""What reading a user's labelled data gives, from class folders or from tables."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from earl_ray.datasets.classes import natural_order
from earl_ray.datasets.layout import named
from earl_ray.samples.dataset import Split
from earl_ray.samples.formats import SampleFormat
from earl_ray.settings.dataset_facts import Kind
from earl_ray.tables.reading import IsKnown
from earl_ray.tables.schema import Schema

# How files, folders and the cells of a split column name each part, in lower case.
TRAIN = "train(ing)?"
TEST = "test(ing)?"
VALIDATION = "(val(id(ation)?)?|dev)"


class Expected(NamedTuple):
    """What a trained model expects of new data."""

    sample_format: SampleFormat
    # Labels that stand for these classes are spelt as they are.
    class_names: tuple[str, ...]
    knows_category: IsKnown
    # Whether a table's other columns join its inputs.
    adds_columns: bool = False


class Labelled(NamedTuple):
    """A user's labelled data, as it is in the files."""

    kind: Kind
    # All that the labels number: the classes of the training samples, then what only test or true labels name.
    class_names: tuple[str, ...]
    # How many of them the training samples have. Only these may reach a learner.
    trained: int
    train: Split
    test: Split  # empty unless the data has a split
    # The columns of a table that hold the inputs.
    schema: Schema
    # How it was read, for the user.
    how: str
    # As in `Dataset`.
    left_out: Mapping[str, str] = MappingProxyType({})
    category_names: Mapping[float, str] = MappingProxyType({})

    def remarking(self, remark: str) -> "Labelled":
        """The same, with one more remark on how it was read."""
        return self._replace(how=f"{self.how}; {remark}")


def names_to_test_on(names: list[str], ending: str) -> list[str]:
    """The test files or folders among these or, if there are none, those for validation. `ending` is a pattern."""
    return named(names, TEST + ending) or named(names, VALIDATION + ending)


def followed_by_others(trained: tuple[str, ...], words: Iterable[str]) -> tuple[str, ...]:
    """The classes of the training samples, and then the other names among the words."""
    return tuple(dict.fromkeys([*trained, *natural_order(words)]))
