"""A folder for each class, optionally under train/ and test/."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from earl_ray.data.classes import numbers_of, tidy
from earl_ray.data.dataset import Split
from earl_ray.data.files.encoded import EncodedFiles
from earl_ray.data.files.pictures import is_picture
from earl_ray.data.files.place import Place

MAX_FILES = 10_000_000
_LEVELS = 8


def pictures_by_class(place: Place, under: str = "") -> dict[str, list[str]]:
    """The images of each class folder that has any, from the place's root."""
    found: dict[str, list[str]] = {}
    for name in sorted((place / under).names(), key=tidy):
        if name.endswith("/"):
            found.setdefault(tidy(name[:-1]), []).extend(_pictures_below(place, under + name, _LEVELS))
            if sum(map(len, found.values())) > MAX_FILES:
                raise ValueError(f"it has over {MAX_FILES:,} images, the limit")
    return {label: files for label, files in found.items() if files}


def _pictures_below(place: Place, folder: str, levels: int) -> Iterator[str]:
    if levels < 0:
        raise ValueError(
            f"{folder} is over {_LEVELS} folders deep in its class, the limit. Does a link lead in a loop?"
        )
    for name in (place / folder).names():
        if name.endswith("/"):
            yield from _pictures_below(place, folder + name, levels - 1)
        elif is_picture(name):
            yield folder + name


def as_split(place: Place, pictures: dict[str, list[str]], class_names: tuple[str, ...]) -> Split:
    files = [file for label in pictures for file in pictures[label]]
    numbers = numbers_of(pa.chunked_array([list(pictures)], pa.string()), class_names)
    labels = np.repeat(numbers, [len(each) for each in pictures.values()])
    return Split(EncodedFiles(place, files), labels, names=pa.array(files, pa.string()))
