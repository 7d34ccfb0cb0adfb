"""Downloading a public dataset, once, into the cache."""

import shutil
import tarfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from earl_ray.errors import InputError
from earl_ray.locations import cache_folder


class Download(NamedTuple):
    url: str
    md5: str | None = None
    # An archive is unpacked into this subfolder. None leaves the file as it is.
    unpack_into: str | None = None


def _archives(base: str, *names: str) -> list[Download]:
    return [Download(base + name, unpack_into=".") for name in names]


_CIFAR_N = "https://github.com/UCSC-REAL/cifar-10-100n/raw/main/data/"
_FILES = {
    "cifar10n": [Download(_CIFAR_N + "CIFAR-10_human.pt", "96644db5574813cae939af5f7f2a0aec")],
    "cifar100n": [Download(_CIFAR_N + "CIFAR-100_human.pt", "a67b45c1d7992051865b5c755bd68bb1")],
    "eurosat": _archives("https://zenodo.org/records/7711810/files/", "EuroSAT_RGB.zip"),
    "isic": _archives(
        "https://isic-challenge-data.s3.amazonaws.com/2018/ISIC2018_Task3_",
        *("Training_Input.zip", "Training_GroundTruth.zip", "Test_Input.zip", "Test_GroundTruth.zip"),
    ),
    "webvision": _archives(
        "https://data.vision.ee.ethz.ch/cvl/webvision/", "info.tar", "google_resized_256.tar", "val_images_256.tar"
    ),
    "glue_nli": [
        *_archives("https://dl.fbaipublicfiles.com/glue/data/", "MNLI.zip", "QNLIv2.zip", "RTE.zip"),
        *_archives("https://nlp.stanford.edu/projects/snli/", "snli_1.0.zip"),
        *_archives("http://data.allenai.org.s3.amazonaws.com/downloads/", "SciTailV1.1.zip"),
        Download("https://zenodo.org/record/2787612/files/SICK.zip", unpack_into="SICK"),
    ],
}


def downloaded(dataset: str) -> Path | None:
    folder = cache_folder("downloads") / dataset
    return folder if folder.is_dir() else None


def download(dataset: str, setting: str = "data") -> Path:
    root = cache_folder("downloads")
    with FileLock(root / f"{dataset}.lock"):
        if folder := downloaded(dataset):
            return folder
        # Kept after a failure, so that the next try fetches only what is missing.
        partial, files = root / f"{dataset}.partial", official_files(dataset)
        for file in files:
            try:
                _fetch(file, partial)
            except (OSError, RuntimeError, zipfile.BadZipFile, tarfile.TarError) as error:
                (partial / Path(file.url).name).unlink(missing_ok=True)
                raise InputError(
                    f"{setting}: could not download {file.url} ({error}). Fetch {dataset} yourself and set {setting}."
                ) from None
        for file in files:
            if file.unpack_into:
                (partial / Path(file.url).name).unlink()
        return partial.rename(root / dataset)


def official_files(dataset: str) -> list[Download]:
    if dataset in _FILES:
        return _FILES[dataset]
    from torchvision.datasets import CIFAR10, CIFAR100, FashionMNIST

    if dataset == "fashion_mnist":
        return [Download(FashionMNIST.mirrors[0] + name, md5) for name, md5 in FashionMNIST.resources]
    source = {"cifar10": CIFAR10, "cifar100": CIFAR100}[dataset]
    return [Download(source.url, source.tgz_md5)]


def _fetch(file: Download, folder: Path) -> None:
    from torchvision.datasets.utils import download_url

    download_url(file.url, folder, md5=file.md5)
    if file.unpack_into:
        archive = folder / Path(file.url).name
        shutil.unpack_archive(archive, folder / file.unpack_into, filter=None if archive.suffix == ".zip" else "data")
