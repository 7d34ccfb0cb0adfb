"""The public image sets that come as many files, in their official layouts or as Hugging Face Parquet."""

import re
from dataclasses import replace
from functools import partial

import numpy as np

from earl_ray.datasets import classes
from earl_ray.datasets.columns import read_inputs
from earl_ray.datasets.layout import Layout, check_shards, named
from earl_ray.datasets.own.folders import as_split, files_by_class, only_images
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.files.pictures import is_picture
from earl_ray.protocol.holdout import split_off_test_set
from earl_ray.samples.dataset import Dataset, Split, fingerprint
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.columns import Column
from earl_ray.tables.numbers import read_numbers
from earl_ray.tables.reading import plain_name, read_table, read_text

# A sample in ANIMAL-10N's binary files, and the most that such a file may hold.
_ANIMAL_RECORD = np.dtype([("id", "<u4"), ("label", "<u4"), ("planes", "u1", (3, 64, 64))])
_MAX_RECORDS_BYTES = 2**30


def _split_of(directory: Directory, files_and_labels: list[tuple[str, int]]) -> Split:
    files = [file for file, _ in files_and_labels]
    return Split(EncodedFiles(directory, files), np.array([label for _, label in files_and_labels], np.int64))


def _lines(directory: Directory, name: str) -> list[str]:
    return [line.strip() for line in read_text(directory, name).splitlines() if line.strip()]


def _read_animals(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    def split(folder: str) -> Split:
        files = [folder + file for file in (directory / folder).names() if is_picture(file)]
        labels = [re.match(r"\d+(?=_)", file.removeprefix(folder)) for file in files]
        if None in labels:
            raise ValueError(f"the name of {files[labels.index(None)]} does not start with its label")
        return _split_of(directory, [(file, int(label[0])) for file, label in zip(files, labels, strict=True) if label])

    return Dataset(DATASETS[dataset], split(named(names, "training/")[0]), split(named(names, "testing/")[0]))


def _read_animal_records(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    def split(name: str) -> Split:
        content = directory.read(name, _MAX_RECORDS_BYTES)
        if len(content) % _ANIMAL_RECORD.itemsize:
            raise ValueError(f"{name} is not a whole file of {dataset}")
        records = np.frombuffer(content, _ANIMAL_RECORD)
        return Split(np.ascontiguousarray(records["planes"].transpose(0, 2, 3, 1)), records["label"].astype(np.int64))

    train, test = split(named(names, "data.*")[0]), split(named(names, "test.*")[0])
    return Dataset(DATASETS[dataset], train, test, fingerprint(train, test))


def _read_food(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    noisy, clean = named(names, "food-101n.*")[0], named(names, "food-101/")[0]
    class_names = tuple(_lines(directory, f"{noisy}meta/classes.txt")[1:])
    numbers = {name: number for number, name in enumerate(class_names)}

    def split(folder: str, keys: list[str]) -> Split:
        return _split_of(directory, [(f"{folder}images/{key}", numbers.get(key.partition("/")[0], -1)) for key in keys])

    train = split(noisy, _lines(directory, f"{noisy}meta/imagelist.tsv")[1:])
    test = split(clean, [f"{key}.jpg" for key in _lines(directory, f"{clean}meta/test.txt")])
    return Dataset(replace(DATASETS[dataset], class_names=class_names), train, test)


def _read_webvision(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    facts, info = DATASETS[dataset], named(names, "info/")[0]

    def split(listing: str, folder: str) -> Split:
        lines = [line.rpartition(" ") for line in _lines(directory, info + listing)]
        if wrong := [line for line in lines if not line[2].isdecimal()]:
            raise ValueError(f"{info}{listing} has a line without a label: {''.join(wrong[0])[:80]}")
        return _split_of(
            directory, [(folder + file, int(label)) for file, _, label in lines if int(label) < facts.classes]
        )

    if "synsets.txt" in (directory / info).names():
        synsets = _lines(directory, f"{info}synsets.txt")[: facts.classes]
        facts = replace(facts, class_names=tuple(line.partition(" ")[2].partition(",")[0] or line for line in synsets))
    return Dataset(facts, split("train_filelist_google.txt", ""), split("val_filelist.txt", "val_images_256/"))


def _read_eurosat(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    facts = DATASETS[dataset]
    whole = as_split(directory, only_images(files_by_class(directory)), facts.class_names)
    whole = classes.with_rows(whole.take(np.flatnonzero(whole.labels >= 0)))
    return Dataset(facts, *split_off_test_set(whole))


def _read_isic(dataset: str, directory: Directory, names: list[str]) -> Dataset:
    facts = DATASETS[dataset]

    def split(role: str) -> Split:
        truth, images = named(names, f".*{role}_groundtruth.*")[0], named(names, f".*{role}_input/")[0]
        table = read_table(directory, f"{truth}{truth[:-1]}.csv" if truth.endswith("/") else truth, ["image"])
        columns = [plain_name(name) for name in facts.class_names]
        if missing := [column for column in ("image", *columns) if column not in table]:
            raise ValueError(f"{table.name} has no column {missing[0]}")
        # The row of a naevus has none of these marks.
        marks, keys = read_numbers(table, columns), table.filled("image").to_pylist()
        return _split_of(
            directory, [(f"{images}{keys[row]}.jpg", label) for row, label in zip(*marks.nonzero(), strict=True)]
        )

    return Dataset(facts, split("training"), split("test"))


def _read_hub(dataset: str, directory: Directory, names: list[str], *, has_more_classes: bool = False) -> Dataset:
    """Hugging Face's layout. With `has_more_classes`, the protocol takes only the first of the files' classes."""
    facts = DATASETS[dataset]

    def split(role: str, files: list[str]) -> tuple[Split, list[str]]:
        check_shards(role, files)
        tables = [read_table(directory, name, []) for name in files]
        if not all("label" in table and ("image" in table or "img" in table) for table in tables):
            raise ValueError(f"each {role} file needs the columns image (or img) and label")
        labels = np.concatenate([read_numbers(table, ["label"])[:, 0] for table in tables]).astype(np.int64)
        inputs = read_inputs(directory, tables, [Column("image" if "image" in tables[0] else "img", "image")])
        given_names = tables[0].class_names.get("label", [])
        return _in_official_order(dataset, Split(inputs, labels), given_names, has_more_classes), given_names

    train, given_names = split("train", named(names, "train.*"))
    test, _ = split("test", named(names, "test.*") or named(names, "val.*"))
    has_only_numbers = facts.class_names[0] == "0"
    if has_only_numbers and len(given_names) >= facts.classes:
        facts = replace(facts, class_names=tuple(given_names[: facts.classes]))
    return Dataset(facts, train, test)


def _in_official_order(dataset: str, split: Split, given_names: list[str], has_more_classes: bool) -> Split:
    """A copy may number the classes otherwise, and may have those that the protocol leaves out."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    facts = DATASETS[dataset]
    official = {letters(name): number for number, name in enumerate(facts.class_names)}
    names_every_class = set(official) <= set(map(letters, given_names))
    if names_every_class and 0 <= split.labels.min() <= split.labels.max() < len(given_names):
        labels = np.array([official.get(letters(name), -1) for name in given_names])[split.labels]
        return replace(split, labels=labels).take(np.flatnonzero(labels >= 0))
    return split.take(np.flatnonzero(split.labels < facts.classes)) if has_more_classes else split


_HUB = Layout("train*.parquet and test*.parquet", (r"train.*\.parquet", r"(test|val).*\.parquet"), _read_hub)
_ISIC_PARTS = tuple(
    rf"isic2018_task3_{role}_{part}" for role in ("training", "test") for part in ("input/", r"groundtruth(/|\.csv)")
)

PHOTOS: dict[str, list[Layout]] = {
    "animal10n": [
        Layout("training/ and testing/", ("training/", "testing/"), _read_animals),
        Layout("data_batch_1.bin and test_batch.bin", (r"data_batch.*\.bin", r"test_batch\.bin"), _read_animal_records),
        _HUB,
    ],
    "food101n": [Layout("Food-101N_release/ and food-101/", ("food-101n.*/", "food-101/"), _read_food), _HUB],
    "webvision": [
        Layout("info/, google/ and val_images_256/", ("info/", "google/", "val_images_256/"), _read_webvision),
        replace(_HUB, read=partial(_read_hub, has_more_classes=True)),
    ],
    "eurosat": [Layout("AnnualCrop/ and the other class folders", ("annualcrop/", "sealake/"), _read_eurosat), _HUB],
    "isic": [
        Layout("ISIC2018_Task3_Training_Input/, _Test_Input/ and both _GroundTruth", _ISIC_PARTS, _read_isic),
        _HUB,
    ],
}
