"""Data in a bucket reads as it does in a folder."""

import pandas as pd
import pytest

import earl_ray
from earl_ray.datasets.sources import load_dataset
from tests.support.files import as_bytes, class_folders, measurements, picture, save
from tests.test_data import images, write_cifar, write_idx, write_parquet
from tests.test_datasets import write_animal10n, write_eurosat, write_isic

pytestmark = pytest.mark.parametrize("place", [pytest.param("s3", marks=pytest.mark.slow), "gcs"], indirect=True)


def classes(root):
    class_folders(root, ["a", "ab", "café au lait"])
    save(root / "a/holiday/big.png", picture(0, seed=9))
    save(root / "a/.DS_Store", "not an image")


def split_classes(root):
    class_folders(root / "train", ["a", "b"])
    class_folders(root / "test", ["a", "b"], each=2, seed=10)


def split_tables(root):
    save(root / "train.csv", measurements()[:32].to_csv(index=False))
    save(root / "test.parquet", measurements()[32:].to_parquet(index=False))


def table_of_paths(root):
    for number in range(10):
        save(root / f"photos/{number}.png", as_bytes(picture(number % 2, seed=number)))
    paths = pd.DataFrame({"image": [f"photos/{number}.png" for number in range(10)], "label": [0, 1] * 5})
    save(root / "train.csv", paths.to_csv(index=False))


def one_folder_down(write, *arguments):
    def write_below(root):
        (root / "inner").mkdir(parents=True)
        write(root / "inner", *arguments)

    return write_below


LAYOUTS = {
    "class folders": ("custom", classes, ""),
    "split class folders": ("custom", split_classes, ""),
    "split tables": ("custom", split_tables, ""),
    "table of paths": ("custom", table_of_paths, "train.csv"),
    "batches": ("cifar10", one_folder_down(write_cifar, images(10, (32, 32, 3)), 10, "binary"), ""),
    "shards": ("cifar10", one_folder_down(write_parquet, images(10, (32, 32, 3))), ""),
    "idx": ("fashion_mnist", one_folder_down(write_idx, images(10, (28, 28, 1))), ""),
    "animal10n": ("animal10n", write_animal10n, ""),
    "eurosat": ("eurosat", write_eurosat, ""),
    "isic": ("isic", write_isic, ""),
}


@pytest.mark.parametrize(("dataset", "write", "name"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_dataset_is_the_same_in_a_bucket(place, tmp_path, dataset, write, name):
    write(folder := tmp_path / "data")
    place.copy_in(folder)
    local, remote = (
        load_dataset(dataset, str(folder / name)),
        load_dataset(dataset, str(place / name if name else place)),
    )
    assert remote.fingerprint == local.fingerprint and remote.facts == local.facts


def test_a_wrong_path_is_named(place):
    place.write("photos/a/1.png", b"")
    with pytest.raises(earl_ray.InputError, match="no such file or folder"):
        load_dataset("custom", str(place / "photo"))
