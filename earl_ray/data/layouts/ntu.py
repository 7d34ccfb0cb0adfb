"""NTU RGB+D 60, in its cross-subject split."""

import re

import numpy as np

from earl_ray.data.dataset import Dataset, Split
from earl_ray.data.files.directory import Directory
from earl_ray.data.files.encoded import EncodedFiles
from earl_ray.data.files.tables import read_text
from earl_ray.data.layouts.layout import Layout, named
from earl_ray.spec.catalog import DATASETS

_TRAINING_PERFORMERS = (1, 2, 4, 5, 8, 9, 13, 14, 15, 16, 17, 18, 19, 25, 27, 28, 31, 34, 35, 38)
# A frame with a body has 25 lines of 12 numbers.
_BYTES_WITHOUT_BODY = 1500


def _read(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    facts = DATASETS[dataset]
    listings = named(directory.names(), r".*missing.*\.txt")
    missing = {word.upper() for listing in listings for word in read_text(directory, listing).split()}
    files = [
        name
        for name in names
        if name[:20].upper() not in missing and int(name[17:20]) <= facts.classes and _has_a_body(directory, name)
    ]
    whole = Split(EncodedFiles(directory, files), np.array([int(name[17:20]) - 1 for name in files], np.int64))
    return Dataset(facts, *whole.divide(~np.isin([int(name[9:12]) for name in files], _TRAINING_PERFORMERS)))


def _has_a_body(directory: Directory, name: str) -> bool:
    """Without one, a file is its count of frames and then only zeros."""
    return directory.size(name) > _BYTES_WITHOUT_BODY or not re.fullmatch(rb"\s*\d+[0\s]*", directory.read(name, 2**20))


NTU = Layout("the *.skeleton files", (r"s\d{3}c\d{3}p\d{3}r\d{3}a\d{3}\.skeleton",), _read)
