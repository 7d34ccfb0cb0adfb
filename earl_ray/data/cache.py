"""Folders in the cache that are made once, however many processes ask at the same time."""

import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from earl_ray.locations import cache_folder


def made_once(kind: str, name: str, make: Callable[[Path], object]) -> Path:
    """`make` fills an empty folder, which takes its place only when it is whole."""
    folder = cache_folder(kind) / name
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            partial = Path(f"{folder}.partial")
            shutil.rmtree(partial, ignore_errors=True)
            partial.mkdir()
            try:
                make(partial)
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)
    return folder
