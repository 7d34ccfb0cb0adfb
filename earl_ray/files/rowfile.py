"""Arrays that are never whole in memory, such as one that stays on the disk."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np


class LazyArray:
    """An array whose rows are read or computed when they are asked for."""

    shape: tuple[int, ...]
    dtype: str

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def nbytes(self) -> int:
        """The size of the whole array."""
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def take(self, rows: np.ndarray) -> np.ndarray:
        """These rows, in memory."""
        raise NotImplementedError


@dataclass(frozen=True)
class RowFile(LazyArray):
    """An array in a file. Rows are read, not mapped, so that a process holds no more of them than it is using."""

    path: Path
    shape: tuple[int, ...]
    dtype: str

    def take(self, rows: np.ndarray) -> np.ndarray:
        taken = np.empty((len(rows), *self.shape[1:]), self.dtype)
        with self.path.open("rb", buffering=0) as file:
            for target, row in zip(taken, rows.tolist(), strict=True):
                if os.preadv(file.fileno(), [target], row * target.nbytes) != target.nbytes:
                    raise OSError(f"{self.path} was cut short while in use. Run the command again to have it rebuilt")
        return taken

    def mapped(self) -> np.ndarray:
        """The whole array, read-only, in memory that the machine's processes share."""
        return (
            np.asarray(np.memmap(self.path, self.dtype, "r", shape=self.shape))
            if len(self)
            else self.take(np.arange(0))
        )
