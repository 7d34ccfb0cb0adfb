"""Reading EuroSAT's class folders, which come without a split."""

import numpy as np

from earl_ray.datasets import classes
from earl_ray.datasets.formats.hub import HUB
from earl_ray.datasets.layout import Layout
from earl_ray.datasets.own.folders import as_split, files_by_class, only_images
from earl_ray.files.directory import Directory
from earl_ray.protocol.holdout import split_off_test_set
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.dataset_facts import DatasetFacts


def _read_eurosat(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    whole = as_split(directory, only_images(files_by_class(directory)), facts.class_names)
    whole = classes.with_rows(whole.take(np.flatnonzero(whole.labels >= 0)))
    return Dataset(facts, *split_off_test_set(whole))


LAYOUTS = [Layout("AnnualCrop/ and the other class folders", ("annualcrop/", "sealake/"), _read_eurosat), HUB]
