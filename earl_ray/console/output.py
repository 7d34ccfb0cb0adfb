"""Writing a command's table as CSV."""

from pathlib import Path

import pandas as pd

from earl_ray.errors import InputError
from earl_ray.results.files import write_atomically
from earl_ray.results.words import inert


def check_target(out: str, own_column: str) -> Path:
    """It may replace the same command's earlier output, which has `own_column`, and nothing else."""
    path = Path(out).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.exists():
            with path.open("rb") as file:
                header = file.readline(4096).decode(errors="replace").strip()
            if path.stat().st_size and not header.endswith(own_column):
                raise InputError(f"--out: {path} exists, and this command did not write it. Choose another name.")
    except OSError as error:
        raise InputError(f"--out: cannot write to {path}: {error.strerror}.") from None
    return path


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    texts = {str(name): frame[name].map(inert) for name in frame.select_dtypes(exclude="number")}
    try:
        write_atomically(path, frame.assign(**texts).to_csv(index=False, float_format="%.6g").encode())
    except OSError as error:
        raise InputError(f"--out: cannot write to {path}: {error.strerror}.") from None
