"""`dataset: package.module:name`: calling a user's function, and sorting out what it returns."""

import itertools
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from earl_ray.datasets.layout import named
from earl_ray.datasets.own.custom import as_dataset, read_split_files
from earl_ray.datasets.own.hugging_face import is_hugging_face, memory_files
from earl_ray.datasets.own.labelled import TEST, TRAIN, VALIDATION, Labelled
from earl_ray.datasets.own.pairs import Pairs, as_array, read_pairs
from earl_ray.errors import InputError, describe
from earl_ray.files.pictures import is_image
from earl_ray.files.reading import reading
from earl_ray.files.spooled import spool
from earl_ray.plurals import listed
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.data_options import DataOptions
from earl_ray.settings.declarations import Scalar
from earl_ray.settings.usercode import UserCode
from earl_ray.tables.frames import is_frame

# So many of a torch Dataset's samples are read twice. A random flip shows in all but one in 65,000 tries.
_SAMPLES_READ_TWICE = 16
_FORMS = (
    "return train, test. Each is a pair (inputs, labels), a torch Dataset of such pairs, a data frame with its labels, "
    "or a Hugging Face Dataset. With None for test, some samples are held out"
)


def read_function(code: UserCode, keywords: Mapping[str, Scalar], options: DataOptions) -> Dataset:
    """The dataset that the function returns for these keywords. It runs here, and never on a worker."""
    with code.loaded() as function, reading(f"dataset: cannot use what {code.name} returned"):
        with _running(code):
            returned = function.code(**keywords)
        return as_dataset(_labelled(_by_split(returned), code, options), options)


def _by_split(returned: Any) -> dict[str, Any]:
    if isinstance(returned, Mapping):
        return {str(name): split for name, split in returned.items() if split is not None}
    if not isinstance(returned, tuple | list) or len(returned) != 2:
        raise ValueError(f"it is {_called(returned)}. The function must {_FORMS}")
    return _by_split(dict(zip(("train", "test"), returned, strict=True)))


def _labelled(splits: dict[str, Any], code: UserCode, options: DataOptions) -> Labelled:
    are_hugging_face = [is_hugging_face(split) for split in splits.values()]
    if any(are_hugging_face):
        if not all(are_hugging_face):
            raise ValueError("only one of its splits is a Hugging Face Dataset. Give both in one form")
        return read_split_files(memory_files(splits), options)
    names = list(splits)
    train, test = named(names, TRAIN)[:1], (named(names, TEST) or named(names, VALIDATION))[:1]
    if not train:
        raise ValueError(f"it has no split named train. The function must {_FORMS}")
    parts = [_pairs(name, splits[name], code) for name in train + test]
    found = read_pairs(parts[0], parts[1] if test else None, options)
    unused = [name for name in names if name not in train + test]
    return found.remarking(f"splits not used: {listed(unused)}") if unused else found


def _pairs(split: str, given: Any, code: UserCode) -> Pairs:
    if is_frame(given):
        return Pairs(given, None)
    if isinstance(given, tuple | list) and len(given) == 2:
        return Pairs(*given)
    is_array = hasattr(given, "shape")
    if is_array or isinstance(given, str | Mapping) or not (_has_positions(given) or hasattr(given, "__iter__")):
        raise ValueError(f"{split} is {_called(given)}. The function must {_FORMS}")
    if hasattr(given, "batch_size") and hasattr(given, "dataset"):
        raise ValueError(f"{split} is a DataLoader. Give its dataset")
    return _of_torch_dataset(split, given, code)


def _of_torch_dataset(split: str, dataset: Any, code: UserCode) -> Pairs:
    """One pass over it. Images go to the disk as they come."""
    if _has_positions(dataset):
        _check_repeatable(split, dataset, code)
    labels = []

    def each_input() -> Iterator[Any]:
        for sample, label in _items(split, dataset, code):
            labels.append(as_array(label))
            yield sample

    remaining = each_input()
    first = list(itertools.islice(remaining, 1))
    if not first:
        raise ValueError(f"{split} has no samples")
    samples = itertools.chain(first, remaining)
    inputs = spool(f"{split}, image", samples) if is_image(first[0]) else list(samples)
    # torchvision's datasets name their classes. A target_transform would give the numbers another meaning.
    class_names = None if getattr(dataset, "target_transform", None) else getattr(dataset, "classes", None)
    return Pairs(inputs, labels, class_names)


def _has_positions(dataset: Any) -> bool:
    """torch's IterableDataset inherits a `__getitem__` that only raises."""
    is_stream = any(each.__name__ == "IterableDataset" for each in type(dataset).__mro__)
    return hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__") and not is_stream


def _items(split: str, dataset: Any, code: UserCode) -> Iterator[tuple[Any, Any]]:
    def unchecked() -> Iterator[Any]:
        with _running(code):
            yield from (dataset[row] for row in range(len(dataset))) if _has_positions(dataset) else dataset

    for position, item in enumerate(unchecked()):
        if not isinstance(item, tuple | list) or len(item) != 2:
            raise ValueError(f"sample {position} of {split} is {_called(item)}, and must be a pair (input, label)")
        yield item[0], item[1]


def _check_repeatable(split: str, dataset: Any, code: UserCode) -> None:
    """A random transform would be drawn once for all epochs, and give other content and other ids at each run."""
    first, again = (itertools.islice(_items(split, dataset, code), _SAMPLES_READ_TWICE) for _ in range(2))
    for position, ((one, _), (other, _)) in enumerate(zip(first, again, strict=True)):
        one, other = as_array(one), as_array(other)
        if one.dtype != object and not np.array_equal(one, other, equal_nan=one.dtype.kind == "f"):
            raise ValueError(
                f"sample {position} of {split} differs each time that it is read. Leave out its random transforms, "
                "and set augment: true"
            )


@contextmanager
def _running(code: UserCode) -> Iterator[None]:
    """Turn a failure in the user's code into a message that says where it arose."""
    try:
        yield
    except Exception as error:
        own_files = {code.folder / path: path for path in code.sources} if code.folder else {}
        lines = [
            f"\n  {own_files[Path(frame.filename)]}, line {frame.lineno}, in {frame.name}: {frame.line}"
            for frame in traceback.extract_tb(error.__traceback__)
            if Path(frame.filename) in own_files
        ]
        raise InputError(f"dataset: {code.name} failed. {describe(error)}{''.join(lines)}") from error


def _called(given: object) -> str:
    length = f" of {len(given)}" if isinstance(given, tuple | list) else ""
    return f"of type {type(given).__name__}{length}"
