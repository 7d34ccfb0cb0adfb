"""Reading NTU RGB+D 60, in its cross-subject split."""

import re

import numpy as np

from earl_ray.datasets.layout import Layout, named
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.tables.reading import read_text

_TRAINING_PERFORMERS = (1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38)
# The parts of a name such as S001C002P003R002A013.skeleton.
_STEM = slice(0, 20)
_PERFORMER = slice(9, 12)
_ACTION = slice(17, 20)
# A frame with a body has 25 lines of 12 numbers.
_BYTES_WITHOUT_BODY = 1500


def _read(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    listings = named(directory.names(), r".*missing.*\.txt")
    missing = {word.upper() for listing in listings for word in read_text(directory, listing).split()}
    files = [
        name
        for name in names
        if name[_STEM].upper() not in missing and int(name[_ACTION]) <= facts.classes and _has_a_body(directory, name)
    ]
    labels = np.array([int(name[_ACTION]) - 1 for name in files], np.int64)
    is_test = ~np.isin([int(name[_PERFORMER]) for name in files], _TRAINING_PERFORMERS)
    return Dataset(facts, *Split(EncodedFiles(directory, files), labels).divide(is_test))


def _has_a_body(directory: Directory, name: str) -> bool:
    """Without one, a file is its count of frames and then only zeros."""
    if directory.size(name) > _BYTES_WITHOUT_BODY:
        return True
    return not re.fullmatch(rb"\s*\d+[0\s]*", directory.read(name, _BYTES_WITHOUT_BODY))


LAYOUTS = [Layout("the *.skeleton files", (r"s\d{3}c\d{3}p\d{3}r\d{3}a\d{3}\.skeleton",), _read)]
