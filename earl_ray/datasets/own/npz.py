"""A .npz file with x_train, y_train, x_test and y_test, as Keras saves its datasets."""

import math
import shutil
import zipfile
from collections.abc import Iterator
from typing import IO

import numpy as np

from earl_ray.datasets.own.pairs import Pairs
from earl_ray.files.directory import Directory
from earl_ray.files.spooled import SpooledImages, spool
from earl_ray.locations import cache_folder
from earl_ray.plurals import listed

_TRAIN, _TEST = ("x_train", "y_train"), ("x_test", "y_test")
# Images are read one by one. Any other array is read whole, up to this size.
_MOST_BYTES = 2**31


def read_npz(directory: Directory, name: str) -> tuple[Pairs, Pairs | None, list[str]]:
    """The training set, the test set if the file has one, and the names of its other arrays."""
    try:
        with directory.open(name) as file, zipfile.ZipFile(file) as archive:
            members = {member.filename.lower().removesuffix(".npy"): member for member in archive.infolist()}
            has_test = not members.keys().isdisjoint(_TEST)
            if missing := [key for key in (*_TRAIN, *(_TEST if has_test else ())) if key not in members]:
                raise ValueError(
                    f"it has no array {missing[0]}, only {listed(list(members))}. "
                    "Save it with np.savez(path, x_train=..., y_train=..., x_test=..., y_test=...)"
                )

            def pairs(keys: tuple[str, str]) -> Pairs:
                inputs, labels = (_array(archive, members[key], key) for key in keys)
                return Pairs(inputs, labels)

            others = [key for key in members if key not in (*_TRAIN, *_TEST)]
            return pairs(_TRAIN), pairs(_TEST) if has_test else None, others
    except zipfile.BadZipFile:
        raise ValueError(f"{name} is not a whole .npz file") from None


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo, key: str) -> np.ndarray | SpooledImages:
    with archive.open(member) as file:
        is_first_version = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first_version else np.lib.format.read_array_header_2_0
        shape, is_by_column, dtype = read_header(file)
        if dtype.hasobject:
            raise ValueError(f"{key} holds Python objects, which are never unpickled. Convert it with astype first")
        size = math.prod(shape) * dtype.itemsize
        if size > member.file_size:
            raise ValueError(f"{key} is cut short")
        is_images = key.startswith("x") and len(shape) > 2
        if is_images and math.prod(shape) > shutil.disk_usage(cache_folder("decoded")).free:
            raise ValueError(f"{key} does not fit on the cache's disk. Set EARL_RAY_CACHE to a larger one")
        if is_images and not is_by_column and size <= _MOST_BYTES * shape[0]:
            return spool(f"{key}, image", _rows(file, shape, dtype))
    if size > _MOST_BYTES:
        raise ValueError(f"{key} is over {_MOST_BYTES // 2**30} GiB, the limit for an array that is read whole")
    with archive.open(member) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


def _rows(file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype) -> Iterator[np.ndarray]:
    row_bytes = math.prod(shape[1:]) * dtype.itemsize
    return (np.frombuffer(file.read(row_bytes), dtype).reshape(shape[1:]) for _ in range(shape[0]))
