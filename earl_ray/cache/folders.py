"""Folders in the cache that are made once, however many processes ask at the same time, and again if damaged."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from earl_ray.cache.checksums import matches_checksums, record_checksums
from earl_ray.locations import cache_folder


def made_once(
    kind: str, name: str, make: Callable[[Path], object], is_intact: Callable[[Path], bool] | None = None
) -> Path:
    """The cache's folder `kind/name`, made first if it is missing or damaged.

    `make` fills an empty folder, which takes its place only when it is whole. Its files are checked against their
    checksums at each later call. A folder whose files go on changing brings its own check as `is_intact`.
    """
    folder, check = cache_folder(kind) / name, is_intact or matches_checksums
    # First without the lock, so that processes check at the same time.
    if check(folder):
        return folder
    with FileLock(f"{folder}.lock"):
        if check(folder):
            return folder
        partial = Path(f"{folder}.partial")
        remove(folder)
        remove(partial)
        partial.mkdir()
        try:
            make(partial)
            if is_intact is None:
                _flush_to_disk(partial)
                record_checksums(partial)
            partial.rename(folder)
        finally:
            remove(partial)
    return folder


def remove(path: Path) -> None:
    """Delete a folder of the cache, or whatever stands in its place."""
    shutil.rmtree(path, ignore_errors=True)
    if not path.is_dir():
        path.unlink(missing_ok=True)


def _flush_to_disk(folder: Path) -> None:
    """After a power cut, a file that was not flushed can hold zeros and still have its size and its times."""
    for path in folder.iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
