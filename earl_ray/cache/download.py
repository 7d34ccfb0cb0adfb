"""Downloading a public dataset, once, into the cache."""

import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from earl_ray.cache.checksums import matches_checksums, record_checksums
from earl_ray.cache.folders import remove
from earl_ray.errors import InputError
from earl_ray.locations import cache_folder


class Download(NamedTuple):
    """One file at its makers' address."""

    url: str
    md5: str | None = None
    # An archive is unpacked into this subfolder. None leaves the file as it is.
    unpack_into: str | None = None

    @property
    def name(self) -> str:
        """The file's name."""
        return self.url.rpartition("/")[2]


def _archives(base: str, *names: str) -> list[Download]:
    return [Download(base + name, unpack_into=".") for name in names]


_CIFAR_N = "https://github.com/UCSC-REAL/cifar-10-100n/raw/main/data/"
_FILES = {
    "cifar10n": [Download(_CIFAR_N + "CIFAR-10_human.pt", "96644db5574813cae939af5f7f2a0aec")],
    "cifar100n": [Download(_CIFAR_N + "CIFAR-100_human.pt", "a67b45c1d7992051865b5c755bd68bb1")],
    "eurosat": _archives("https://zenodo.org/records/7711810/files/", "EuroSAT_RGB.zip"),
    "isic": _archives(
        "https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_",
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
    """The dataset's folder in the cache, if it is there and undamaged."""
    folder = cache_folder("downloads") / dataset
    return folder if matches_checksums(folder) else None


def download(dataset: str, setting: str = "data") -> Path:
    """The dataset's folder in the cache, fetched first if it is missing or damaged. `setting` is for a message."""
    root = cache_folder("downloads")
    folder = root / dataset
    # Kept after a failure, so that the next try fetches only what is missing.
    partial = root / f"{dataset}.partial"
    with FileLock(root / f"{dataset}.lock"):
        if downloaded(dataset):
            return folder
        files = official_files(dataset)
        if folder.is_dir():
            # Of a damaged download, the files that still have their official checksum are kept.
            remove(partial)
            folder.rename(partial)
        for file in files:
            try:
                _fetch(file, partial)
            except (OSError, RuntimeError, EOFError, zlib.error, zipfile.BadZipFile, tarfile.TarError) as error:
                (partial / file.name).unlink(missing_ok=True)
                raise InputError(
                    f"{setting}: could not download {file.url} ({error}). Fetch {dataset} yourself and set {setting}."
                ) from None
        for file in files:
            if file.unpack_into:
                (partial / file.name).unlink()
        record_checksums(partial)
        remove(folder)
        return partial.rename(folder)


def official_files(dataset: str) -> list[Download]:
    """What makes up the dataset's download."""
    return _FILES[dataset] if dataset in _FILES else _files_known_to_torchvision()[dataset]


def _files_known_to_torchvision() -> dict[str, list[Download]]:
    """Apart from the others, because importing torchvision takes seconds."""
    from torchvision.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST

    return {
        "mnist": [Download(MNIST.mirrors[0] + name, md5) for name, md5 in MNIST.resources],
        "fashion_mnist": [Download(FashionMNIST.mirrors[0] + name, md5) for name, md5 in FashionMNIST.resources],
        "cifar10": [Download(CIFAR10.url, CIFAR10.tgz_md5)],
        "cifar100": [Download(CIFAR100.url, CIFAR100.tgz_md5)],
    }


def _fetch(file: Download, folder: Path) -> None:
    from torchvision.datasets.utils import check_integrity, download_url

    path = folder / file.name
    if not check_integrity(path, file.md5):
        # Under another name at first: without an official checksum, half a file would pass for the whole.
        unfinished = folder / f".{file.name}.unfinished"
        unfinished.unlink(missing_ok=True)
        download_url(file.url, folder, unfinished.name, file.md5)
        unfinished.replace(path)
    if file.unpack_into:
        _unpack(path, folder / file.unpack_into)


def _unpack(archive: Path, folder: Path) -> None:
    """Of a tar file, only plain files are taken. The filters of `tarfile` would need Python 3.11.4."""
    if archive.suffix == ".zip":
        shutil.unpack_archive(archive, folder)
        return
    folder = folder.resolve()
    with tarfile.open(archive) as members:
        for member in members:
            target = (folder / member.name).resolve()
            if not target.is_relative_to(folder):
                raise tarfile.TarError(f"{member.name} would lie outside the archive's folder")
            if member.isfile() and (content := members.extractfile(member)):
                target.parent.mkdir(parents=True, exist_ok=True)
                with target.open("wb") as file:
                    shutil.copyfileobj(content, file)
