"""Reading ISIC's images and its tables of diagnoses."""

from earl_ray.datasets.formats.hub import HUB
from earl_ray.datasets.formats.listings import split_of
from earl_ray.datasets.layout import Layout, named
from earl_ray.files.directory import Directory
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.tables.numbers import read_numbers
from earl_ray.tables.reading import read_table
from earl_ray.tables.table import plain_name

_ISIC_PARTS = tuple(
    rf"isic2018_task3_{role}_{part}" for role in ("training", "test") for part in ("input/", r"groundtruth(/|\.csv)")
)


def _read_isic(facts: DatasetFacts, directory: Directory, names: list[str]) -> Dataset:
    def split(role: str) -> Split:
        truth, images = named(names, f".*{role}_groundtruth.*")[0], named(names, f".*{role}_input/")[0]
        table = read_table(directory, f"{truth}{truth[:-1]}.csv" if truth.endswith("/") else truth, ["image"])
        columns = [plain_name(name) for name in facts.class_names]
        if missing := [column for column in ("image", *columns) if column not in table]:
            raise ValueError(f"{table.name} has no column {missing[0]}")
        # The row of a naevus has none of these marks.
        marks, keys = read_numbers(table, columns), table.filled("image").to_pylist()
        return split_of(
            directory, [(f"{images}{keys[row]}.jpg", label) for row, label in zip(*marks.nonzero(), strict=True)]
        )

    return Dataset(facts, split("training"), split("test"))


LAYOUTS = [
    Layout("ISIC2018_Task3_Training_Input/, _Test_Input/ and both _GroundTruth", _ISIC_PARTS, _read_isic),
    HUB,
]
