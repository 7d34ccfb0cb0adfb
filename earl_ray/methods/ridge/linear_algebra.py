"""The operations that take nearly all of a ridge head's time.

On a CPU they go through SciPy, whose OpenBLAS is twice as fast at them as torch's MKL on AMD processors, and has a
product that computes only one triangle. LAPACK reads matrices by columns, so it gets each as its transpose.
"""

from contextlib import AbstractContextManager
from functools import cache

import scipy.linalg
import torch
from threadpoolctl import ThreadpoolController

# Finding the loaded libraries takes longer than a small solve.
_thread_pools = cache(ThreadpoolController)


def as_many_threads_as_torch() -> AbstractContextManager[object]:
    """Keep SciPy within the cores that the trial was given."""
    return _thread_pools().limit(limits=torch.get_num_threads(), user_api="blas")


def add_gram(gram: torch.Tensor, features: torch.Tensor) -> None:
    """Add `features.T @ features` to the lower triangle of `gram`. The rest of it may or may not change."""
    if gram.device.type != "cpu":
        gram.addmm_(features.T, features)
        return
    syrk = scipy.linalg.get_blas_funcs("syrk", [gram.numpy()])
    syrk(1.0, features.numpy().T, beta=1.0, c=gram.numpy().T, overwrite_c=True)


def packed(matrix: torch.Tensor) -> torch.Tensor:
    """The lower triangle, row by row."""
    return torch.cat([row[: index + 1] for index, row in enumerate(matrix)])


def unpacked(triangle: torch.Tensor, width: int) -> torch.Tensor:
    """The matrix whose lower triangle was `packed`, with zeros above it."""
    matrix = triangle.new_zeros(width, width)
    for index, row in enumerate(triangle.split(list(range(1, width + 1))) if width else ()):
        matrix[index, : index + 1] = row
    return matrix


def cholesky(matrix: torch.Tensor) -> torch.Tensor | None:
    """The Cholesky factor, or None if there is none. Only the lower triangles of both count."""
    if matrix.device.type != "cpu":
        factor, failure = torch.linalg.cholesky_ex(matrix)
    else:
        potrf = scipy.linalg.get_lapack_funcs("potrf", [matrix.numpy()])
        transposed, failure = potrf(matrix.numpy().T, clean=False)
        factor = torch.from_numpy(transposed.T)
    return None if failure or not factor.diagonal().isfinite().all() else factor


def solve_lower(factor: torch.Tensor, columns: torch.Tensor, *, transposed: bool = False) -> torch.Tensor:
    """Solve `factor @ x = columns` for a lower triangular factor, or else `factor.T @ x = columns`."""
    if factor.device.type != "cpu":
        return torch.linalg.solve_triangular(factor.T if transposed else factor, columns, upper=transposed)
    trsm = scipy.linalg.get_blas_funcs("trsm", [factor.numpy()])
    return torch.from_numpy(trsm(1.0, factor.numpy().T, columns.numpy(), trans_a=not transposed))
