"""A public set of images as the Parquet files of the Hugging Face hub, which stay encoded until they are needed."""

import re
from dataclasses import replace

import numpy as np

from earl_ray.datasets.layout import Layout, check_shards, named
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.tables.column import ImageColumn
from earl_ray.tables.numbers import read_numbers
from earl_ray.tables.reading import read_table


def read_hub(facts: DatasetFacts, directory: Directory, names: list[str], *, has_more_classes: bool = False) -> Dataset:
    """Hugging Face's layout. With `has_more_classes`, the protocol takes only the first of the files' classes."""

    def split(role: str, files: list[str]) -> tuple[Split, list[str]]:
        check_shards(role, files)
        tables = [read_table(directory, name, []) for name in files]
        if not all("label" in table and ("image" in table or "img" in table) for table in tables):
            raise ValueError(f"each {role} file needs the columns image (or img) and label")
        labels = np.concatenate([read_numbers(table, ["label"])[:, 0] for table in tables]).astype(np.int64)
        inputs = ImageColumn("image" if "image" in tables[0] else "img").encode(*tables)
        given_names = tables[0].class_names.get("label", [])
        return _in_official_order(facts, Split(inputs, labels), given_names, has_more_classes), given_names

    train, given_names = split("train", named(names, "train.*"))
    test, _ = split("test", named(names, "test.*") or named(names, "val.*"))
    has_only_numbers = facts.class_names[0] == "0"
    if has_only_numbers and len(given_names) >= facts.classes:
        facts = replace(facts, class_names=tuple(given_names[: facts.classes]))
    return Dataset(facts, train, test)


def _in_official_order(facts: DatasetFacts, split: Split, given_names: list[str], has_more_classes: bool) -> Split:
    """A copy may number the classes otherwise, and may have those that the protocol leaves out."""

    def letters(name: str) -> str:
        return re.sub(r"[\W_]", "", name.lower())

    official = {letters(name): number for number, name in enumerate(facts.class_names)}
    names_every_class = set(official) <= set(map(letters, given_names))
    if names_every_class and 0 <= split.labels.min() <= split.labels.max() < len(given_names):
        labels = np.array([official.get(letters(name), -1) for name in given_names])[split.labels]
        return replace(split, labels=labels).take(np.flatnonzero(labels >= 0))
    return split.take(np.flatnonzero(split.labels < facts.classes)) if has_more_classes else split


HUB = Layout("train*.parquet and test*.parquet", (r"train.*\.parquet", r"(test|val).*\.parquet"), read_hub)
