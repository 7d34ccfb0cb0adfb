"""Downloading a public dataset, once, into the cache."""

import os
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from earl_ray.cache.checksums import RECORD, matches_checksums, record_checksums
from earl_ray.cache.folders import remove
from earl_ray.errors import InputError
from earl_ray.locations import cache_folder
from earl_ray.settings.dataset_facts import Download


def downloaded(dataset: str) -> Path | None:
    """The dataset's folder in the cache, if it is there and undamaged."""
    folder = _folder_of(dataset)
    return folder if matches_checksums(folder) else None


def download(dataset: str, files: Sequence[Download], setting: str = "data") -> Path:
    """The dataset's folder in the cache, fetched first if it is missing or damaged. `setting` is for a message."""
    root = cache_folder("downloads")
    # Kept after a failure, so that the next try fetches only what is missing.
    partial = root / f"{dataset}.partial"
    with FileLock(root / f"{dataset}.lock"):
        folder = _folder_of(dataset)
        if downloaded(dataset):
            return folder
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


def _folder_of(dataset: str) -> Path:
    """A download has a record. Anything else of its name may be the user's own copy, and is left alone."""
    folder = cache_folder("downloads") / dataset
    is_free = (folder / RECORD).exists() or not os.path.lexists(folder)
    return folder if is_free else folder.with_name(f"{dataset}.earl_ray")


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
