"""Finding a dataset's files, and reading its labels."""

from pkgutil import resolve_name

import numpy as np

from earl_ray.cache.download import download
from earl_ray.datasets.layout import find
from earl_ray.datasets.own.custom import as_dataset, read_labelled
from earl_ray.errors import InputError
from earl_ray.files.reading import list_location, reading
from earl_ray.samples.dataset import Dataset
from earl_ray.samples.decoding import with_fingerprint
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.data_options import DataOptions


def load_dataset(dataset: str, location: str | None = None, options: DataOptions | None = None) -> Dataset:
    """Read a dataset from its location, or else its download. Images and skeletons in many files stay encoded."""
    facts = DATASETS[dataset]
    if facts.embedded:
        return resolve_name(facts.embedded)(facts)
    if location is None and facts.by_hand:
        raise InputError(f"data: {dataset} cannot be downloaded. {facts.by_hand}.")
    location = location or str(download(dataset, facts.downloads))
    with reading(f"data: cannot read {dataset} from {location}"):
        directory, names = list_location(location)
        if facts.is_custom:
            options = options or DataOptions()
            return as_dataset(read_labelled(directory, names, options), options)
        layout, directory, names = find(resolve_name(facts.layouts), directory, names)
        content = layout.read(facts, directory, names)
        _check_labels(content)
        return with_fingerprint(content)


def _check_labels(dataset: Dataset) -> None:
    wanted = set(range(dataset.facts.classes))
    for role, split in (("training", dataset.train), ("test", dataset.test)):
        present = set(np.unique(split.labels).tolist())
        if present - wanted:
            raise ValueError(f"the {role} set has the label {min(present - wanted)}, outside 0 to {len(wanted) - 1}")
        if wanted - present and not dataset.facts.fixed_tasks:
            raise ValueError(f"the {role} set has no sample of class {min(wanted - present)}")
