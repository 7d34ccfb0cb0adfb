"""A folder for each class, optionally under train/ and test/."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from earl_ray.data.classes import numbers_of, tidy
from earl_ray.data.dataset import Split
from earl_ray.data.files.directory import Directory
from earl_ray.data.files.encoded import EncodedFiles
from earl_ray.data.files.pictures import is_picture

MAX_FILES = 10_000_000
_LEVELS = 8


def pictures_by_class(directory: Directory, under: str = "") -> dict[str, list[str]]:
    """The images of each class folder that has any, from the directory's root."""
    found: dict[str, list[str]] = {}
    for name in sorted((directory / under).names(), key=tidy):
        if name.endswith("/"):
            found.setdefault(tidy(name[:-1]), []).extend(_pictures_below(directory, under + name, _LEVELS))
            if sum(map(len, found.values())) > MAX_FILES:
                raise ValueError(f"it has over {MAX_FILES:,} images, the limit")
    return {label: files for label, files in found.items() if files}


def _pictures_below(directory: Directory, folder: str, levels: int) -> Iterator[str]:
    if levels < 0:
        raise ValueError(
            f"{folder} is over {_LEVELS} folders deep in its class, the limit. Does a link lead in a loop?"
        )
    for name in (directory / folder).names():
        if name.endswith("/"):
            yield from _pictures_below(directory, folder + name, levels - 1)
        elif is_picture(name):
            yield folder + name


def as_split(directory: Directory, pictures: dict[str, list[str]], class_names: tuple[str, ...]) -> Split:
    files = [file for label in pictures for file in pictures[label]]
    numbers = numbers_of(pa.chunked_array([list(pictures)], pa.string()), class_names)
    labels = np.repeat(numbers, [len(each) for each in pictures.values()])
    return Split(EncodedFiles(directory, files), labels, names=pa.array(files, pa.string()))
