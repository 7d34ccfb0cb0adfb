"""A folder of images for each class, optionally under train/ and test/."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from earl_ray.datasets.classes import natural_order, numbers_of, tidy, with_rows
from earl_ray.datasets.layout import named
from earl_ray.datasets.own.labelled import (
    TEST,
    TRAIN,
    VALIDATION,
    Labelled,
    followed_by_others,
    names_to_test_on,
)
from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.files.pictures import is_picture
from earl_ray.plurals import listed
from earl_ray.samples.dataset import Split
from earl_ray.tables.schema import NO_COLUMNS

MAX_FILES = 10_000_000
# Subfolders of a class. The limit ends a loop of links.
_MAX_LEVELS = 8

# Paths from the data's directory, by the name of their class.
FilesByClass = dict[str, list[str]]


def read_class_folders(directory: Directory, names: list[str]) -> Labelled:
    """A user's class folders. `names` are what the directory holds."""
    roots = _split_folders(directory, names)
    for root in roots:
        if loose := [name for name in (directory / root).names() if is_picture(name)]:
            raise ValueError(f"{root}{loose[0]} lies outside the class folders, so it has no label. Move it into one")
    files = [files_by_class(directory, root) for root in roots]
    train_images, *test_images = map(only_images, files)
    if not train_images:
        raise ValueError("expected class folders with images, or train and test tables. For one table, name the file")

    trained = natural_order(train_images)
    class_names = followed_by_others(trained, (label for part in files for label in only_images(part)))
    train = with_rows(as_split(directory, train_images, class_names))
    test = train.take(np.zeros(0, np.int64))
    if test_images and test_images[0]:
        test = as_split(directory, test_images[0], class_names)

    unused = [name for name in names if name.endswith("/") and name not in roots] if roots != [""] else []
    unlabelled = [name for name in unused if name not in _labelled(directory, names)]
    unused = [name for name in unused if name not in unlabelled]
    unused += [file for part in files for each in part.values() for file in each if not is_picture(file)]
    how = "class folders" + (f"; not used: {listed(unused)}" if unused else "")
    if unlabelled:
        how += f"; passed over, because it has no labels: {listed(unlabelled)}"
    return Labelled("images", class_names, len(trained), train, test, NO_COLUMNS, how)


def _split_folders(directory: Directory, names: list[str]) -> list[str]:
    """The folder with the training classes, and then that with the test classes if there is one."""
    train, test = named(names, TRAIN + "/"), names_to_test_on(_labelled(directory, names), "/")
    if not train:
        return [""]
    if not any(map(is_picture, (directory / train[0]).names())):
        return [train[0], *test[:1]]
    # Among other class folders, "train" is the vehicle.
    if sum(name.endswith("/") for name in names) > len(train) + len(test):
        return [""]
    raise ValueError(f"{train[0]} holds images outside a class folder. Move each into its class's folder")


def _labelled(directory: Directory, names: list[str]) -> list[str]:
    """The names without a test folder whose images lie in no class folder, as in a competition."""

    def has_no_classes(folder: str) -> bool:
        return not any(name.endswith("/") for name in (directory / folder).names())

    unlabelled = list(filter(has_no_classes, named(names, f"({TEST}|{VALIDATION})/")))
    return [name for name in names if name not in unlabelled]


def files_by_class(directory: Directory, root: str = "") -> FilesByClass:
    """All files in each class folder under `root`."""
    found: FilesByClass = {}
    count = 0
    for name in sorted((directory / root).names(), key=tidy):
        if name.endswith("/"):
            files = list(_files_below(directory, root + name, _MAX_LEVELS))
            found.setdefault(tidy(name.removesuffix("/")), []).extend(files)
            count += sum(map(is_picture, files))
            if count > MAX_FILES:
                raise ValueError(f"it has over {MAX_FILES:,} images, the limit")
    return found


def only_images(files: FilesByClass) -> FilesByClass:
    """The images of each class that has any."""
    images = {label: list(filter(is_picture, names)) for label, names in files.items()}
    return {label: names for label, names in images.items() if names}


def _files_below(directory: Directory, folder: str, levels: int) -> Iterator[str]:
    if levels < 0:
        raise ValueError(
            f"{folder} is over {_MAX_LEVELS} folders deep in its class, the limit. Does a link lead in a loop?"
        )
    if lost := next(filter(is_picture, (directory / folder).dangling_links()), None):
        raise ValueError(f"{folder}{lost} is a link to an image that is not there. Restore it, or remove the link")
    for name in (directory / folder).names():
        if name.endswith("/"):
            yield from _files_below(directory, folder + name, levels - 1)
        else:
            yield folder + name


def as_split(directory: Directory, images: FilesByClass, class_names: tuple[str, ...]) -> Split:
    """The images with their class numbers, and -1 for a folder that is none of the classes."""
    files = [file for names in images.values() for file in names]
    numbers = numbers_of(pa.chunked_array([list(images)], pa.string()), class_names)
    labels = np.repeat(numbers, [len(names) for names in images.values()])
    return Split(EncodedFiles(directory, files), labels, names=pa.array(files, pa.string()))
