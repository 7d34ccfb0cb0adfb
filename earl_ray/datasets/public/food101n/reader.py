"""Reading Food-101N's training images and Food-101's test images."""

from dataclasses import replace

from earl_ray.datasets.formats.hub import HUB
from earl_ray.datasets.formats.listings import lines_of, split_of
from earl_ray.datasets.layout import Layout, named
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts


def _read_food(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    noisy, clean = named(names, "food-101n.*")[0], named(names, "food-101/")[0]
    class_names = tuple(lines_of(directory, f"{noisy}meta/classes.txt")[1:])
    numbers = {name: number for number, name in enumerate(class_names)}

    def split(folder: str, keys: list[str]) -> Split:
        return split_of(directory, [(f"{folder}images/{key}", numbers.get(key.partition("/")[0], -1)) for key in keys])

    train = split(noisy, lines_of(directory, f"{noisy}meta/imagelist.tsv")[1:])
    test = split(clean, [f"{key}.jpg" for key in lines_of(directory, f"{clean}meta/test.txt")])
    return Dataset(replace(facts, class_names=class_names), train, test)


LAYOUTS = [Layout("Food-101N_release/ and food-101/", ("food-101n.*/", "food-101/"), _read_food), HUB]
