"""Datasets whose images are files that a list names."""

import numpy as np

from earl_ray.files.directory import Directory
from earl_ray.files.encoded import EncodedFiles
from earl_ray.samples.dataset import Split
from earl_ray.tables.reading import read_text


def split_of(directory: Directory, files_and_labels: list[tuple[str, int]]) -> Split:
    """The images at these paths, with their class numbers."""
    files = [file for file, _ in files_and_labels]
    return Split(EncodedFiles(directory, files), np.array([label for _, label in files_and_labels], np.int64))


def lines_of(directory: Directory, name: str) -> list[str]:
    """A text file's lines that are not blank."""
    return [line.strip() for line in read_text(directory, name).splitlines() if line.strip()]
