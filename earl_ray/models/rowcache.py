"""A vector for each sample, computed once on a machine. Trials that start together share the work.

A row counts as computed only while it matches its checksum, so a damaged row is computed again.
"""

import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from tokenize import TokenError

import numpy as np
from filelock import FileLock, Timeout

from earl_ray import progress_bar
from earl_ray.data.cache import made_once

# From sample ids to their vectors.
Compute = Callable[[np.ndarray], np.ndarray]
# A process locks and computes this many consecutive rows at a time.
_BLOCK = 1024
# Set in every checksum, so that the zeros of a new or wiped file match no row.
_IS_COMPUTED = 2**32
# Part of a folder's name, so that releases with other files can share a cache.
_FORMAT = 2
# Timeouts of a lock.
_DO_NOT_WAIT = 0
_WAIT = -1


def computed_once(name: str, count: int, needed: np.ndarray, load: Callable[[], Compute]) -> np.ndarray:
    """A map of `count` rows, of which at least the `needed` are filled. `load` is called only if some are not."""
    compute = cache(load)

    def create(folder: Path) -> None:
        width = compute()(needed[:1]).shape[1]
        np.save(folder / "values.npy", np.zeros((count, width), np.float32))
        np.save(folder / "checksums.npy", np.zeros(count, np.uint64))

    folder = made_once(
        "features", f"{name}-{_FORMAT}", create, is_intact=lambda folder: _has_whole_arrays(folder, count)
    )
    values = np.load(folder / "values.npy", mmap_mode="r+")
    checksums = np.load(folder / "checksums.npy", mmap_mode="r+")

    def missing_among(rows: np.ndarray) -> np.ndarray:
        return rows[checksums[rows] != _checksums(values, rows)]

    missing = missing_among(needed)
    with progress_bar.counting("Encoding samples", len(missing)):
        # First the blocks that no one else is working on.
        for timeout in (_DO_NOT_WAIT, _WAIT):
            for block in np.unique(missing // _BLOCK):
                with suppress(Timeout), FileLock(folder / f"{block}.lock", timeout=timeout):
                    rows = missing_among(missing[missing // _BLOCK == block])
                    if len(rows):
                        values[rows] = compute()(rows)
                        checksums[rows] = _checksums(values, rows)
            missing = missing_among(missing)
    filled = np.asarray(values)
    filled.flags.writeable = False
    return filled


def _checksums(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    # Indexing a plain array is several times faster than indexing a map.
    plain = np.asarray(values)
    return np.array([_IS_COMPUTED + zlib.crc32(plain[row]) for row in rows.tolist()], np.uint64)


def _has_whole_arrays(folder: Path, count: int) -> bool:
    """Whether both files are arrays of the right form. Their content is checked row by row."""
    for name, dtype, dimensions in (("values.npy", np.float32, 2), ("checksums.npy", np.uint64, 1)):
        try:
            array = np.lib.format.open_memmap(folder / name, mode="r")
            fills_file = array.offset + array.nbytes == (folder / name).stat().st_size
        except (OSError, ValueError, EOFError, SyntaxError, TokenError):
            return False
        if not (fills_file and array.dtype == dtype and array.ndim == dimensions and len(array) == count):
            return False
    return True
