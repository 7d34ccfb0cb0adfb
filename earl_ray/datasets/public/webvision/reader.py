"""Reading WebVision's lists of images."""

from dataclasses import replace
from functools import partial

from earl_ray.datasets.formats.hub import HUB, read_hub
from earl_ray.datasets.formats.listings import lines_of, split_of
from earl_ray.datasets.layout import Layout, named
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts


def _read_webvision(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    info = named(names, "info/")[0]

    def split(listing: str, folder: str) -> Split:
        lines = [line.rpartition(" ") for line in lines_of(directory, info + listing)]
        if wrong := [line for line in lines if not line[2].isdecimal()]:
            raise ValueError(f"{info}{listing} has a line without a label: {''.join(wrong[0])[:80]}")
        return split_of(
            directory, [(folder + file, int(label)) for file, _, label in lines if int(label) < facts.classes]
        )

    if "synsets.txt" in (directory / info).names():
        synsets = lines_of(directory, f"{info}synsets.txt")[: facts.classes]
        facts = replace(facts, class_names=tuple(line.partition(" ")[2].partition(",")[0] or line for line in synsets))
    return Dataset(facts, split("train_filelist_google.txt", ""), split("val_filelist.txt", "val_images_256/"))


LAYOUTS = [
    Layout("info/, google/ and val_images_256/", ("info/", "google/", "val_images_256/"), _read_webvision),
    replace(HUB, read=partial(read_hub, has_more_classes=True)),
]
