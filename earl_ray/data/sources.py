"""Finding a dataset's files, and reading its labels."""

import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
from pyarrow import fs

from earl_ray.data.dataset import Dataset, Split, fingerprint
from earl_ray.data.decoding import with_fingerprint
from earl_ray.data.download import download
from earl_ray.data.files.directory import Directory
from earl_ray.data.layouts.custom import read_custom
from earl_ray.data.layouts.layout import find
from earl_ray.data.layouts.nli import NLI_LAYOUTS
from earl_ray.data.layouts.ntu import NTU
from earl_ray.data.layouts.packed import PACKED
from earl_ray.data.layouts.photos import PHOTOS
from earl_ray.errors import InputError
from earl_ray.locations import open_location, without_credentials
from earl_ray.spec.catalog import DATASETS

LAYOUTS = {**PACKED, **PHOTOS, "glue_nli": NLI_LAYOUTS, "ntu60": [NTU]}


def load_dataset(dataset: str, location: str | None = None, label_column: str | None = None) -> Dataset:
    """Images and skeletons that come as many files are still encoded."""
    if dataset == "digits":
        return _digits()
    if location is None and (by_hand := DATASETS[dataset].by_hand):
        raise InputError(f"data: {dataset} cannot be downloaded. {by_hand}.")
    location = location or str(download(dataset))
    with reading(f"data: cannot read {dataset} from {location}"):
        directory, names = open_place(location)
        if dataset == "custom":
            return read_custom(directory, names, label_column)
        layout, directory, names = find(LAYOUTS[dataset], directory, names)
        content = layout.read(dataset, directory, names)
        _check_labels(content)
        return with_fingerprint(content)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a fault in a user's file into a message."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, pa.ArrowException) as error:
        message = without_credentials(f"{what}: {error}")
        raise InputError(message if message.endswith("?") else message + ".") from None


def open_place(location: str) -> tuple[Directory, list[str]]:
    """A folder and all its names, or the folder of a file and that one name."""
    filesystem, path = open_location(location)
    entry = filesystem.get_file_info(path)
    if entry.type == fs.FileType.NotFound:
        raise ValueError("there is no such file or folder. Check the path")
    if entry.is_file:
        return Directory(filesystem, posixpath.dirname(path)), [entry.base_name]
    return (directory := Directory(filesystem, path)), directory.names()


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels, labels = digits.images.astype(np.uint8)[..., None], digits.target.astype(np.int64)
    # The set comes without a split: every fifth image of each class is for testing.
    is_test = np.zeros(len(labels), bool)
    for label in range(10):
        is_test[np.flatnonzero(labels == label)[2::5]] = True
    train, test = Split(pixels[~is_test], labels[~is_test]), Split(pixels[is_test], labels[is_test])
    return Dataset(DATASETS["digits"], train, test, fingerprint(train, test))


def _check_labels(dataset: Dataset) -> None:
    wanted = set(range(dataset.facts.classes))
    for role, split in (("training", dataset.train), ("test", dataset.test)):
        present = set(np.unique(split.labels).tolist())
        if present - wanted:
            raise ValueError(f"the {role} set has the label {min(present - wanted)}, outside 0 to {len(wanted) - 1}")
        if wanted - present and not dataset.facts.fixed_tasks:
            raise ValueError(f"the {role} set has no sample of class {min(wanted - present)}")
