"""A vector for each sample, computed once on a machine. Trials that start together share the work."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import numpy as np
from filelock import FileLock, Timeout

from earl_ray.data.cache import made_once

Compute = Callable[[np.ndarray], np.ndarray]
_BLOCK = 1024


def computed_once(name: str, count: int, needed: np.ndarray, load: Callable[[], Compute]) -> np.ndarray:
    """A map of `count` rows, of which at least the `needed` are filled. `load` is called only if some are not."""
    compute = cache(load)

    def create(folder: Path) -> None:
        np.save(folder / "values.npy", np.zeros((count, compute()(needed[:1]).shape[1]), np.float32))
        np.save(folder / "done.npy", np.zeros(count, bool))

    folder = made_once("features", name, create)
    values, done = (np.load(folder / f"{part}.npy", mmap_mode="r+") for part in ("values", "done"))
    # First the blocks that no one else is working on.
    for timeout in (0, -1):
        missing = needed[~done[needed]]
        for block in np.unique(missing // _BLOCK):
            with suppress(Timeout), FileLock(folder / f"{block}.lock", timeout=timeout):
                if len(rows := missing[(missing // _BLOCK == block) & ~done[missing]]):
                    values[rows] = compute()(rows)
                    values.flush()
                    done[rows] = True
    return np.asarray(np.load(folder / "values.npy", mmap_mode="r"))
