"""Reading ANIMAL-10N: its folders of images, or its binary files."""

import re

import numpy as np

from earl_ray.datasets.formats.hub import HUB
from earl_ray.datasets.formats.listings import split_of
from earl_ray.datasets.layout import Layout, named
from earl_ray.files.directory import Directory
from earl_ray.files.pictures import is_picture
from earl_ray.samples.dataset import Dataset, Split, fingerprint
from earl_ray.settings.dataset_facts import DatasetFacts

# A sample in ANIMAL-10N's binary files, and the most that such a file may hold.
_ANIMAL_RECORD = np.dtype([("id", "<u4"), ("label", "<u4"), ("planes", "u1", (3, 64, 64))])
_MAX_RECORDS_BYTES = 2**30


def _read_animals(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    def split(folder: str) -> Split:
        files = [folder + file for file in (directory / folder).names() if is_picture(file)]
        labels = [re.match(r"\d+(?=_)", file.removeprefix(folder)) for file in files]
        if None in labels:
            raise ValueError(f"the name of {files[labels.index(None)]} does not start with its label")
        return split_of(directory, [(file, int(label[0])) for file, label in zip(files, labels, strict=True) if label])

    return Dataset(facts, split(named(names, "training/")[0]), split(named(names, "testing/")[0]))


def _read_animal_records(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    def split(name: str) -> Split:
        content = directory.read(name, _MAX_RECORDS_BYTES)
        if len(content) % _ANIMAL_RECORD.itemsize:
            raise ValueError(f"{name} is not a whole file of {facts.name}")
        records = np.frombuffer(content, _ANIMAL_RECORD)
        return Split(np.ascontiguousarray(records["planes"].transpose(0, 2, 3, 1)), records["label"].astype(np.int64))

    train, test = split(named(names, "data.*")[0]), split(named(names, "test.*")[0])
    return Dataset(facts, train, test, fingerprint(train, test))


LAYOUTS = [
    Layout("training/ and testing/", ("training/", "testing/"), _read_animals),
    Layout("data_batch_1.bin and test_batch.bin", (r"data_batch.*\.bin", r"test_batch\.bin"), _read_animal_records),
    HUB,
]
