"""Opening a location that a user gave, and turning a fault in its files into a message."""

import posixpath
import tarfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import fs

from earl_ray.errors import InputError
from earl_ray.files.directory import Directory
from earl_ray.locations import open_location, without_credentials


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn a fault in a user's file into a message."""
    try:
        yield
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, pa.ArrowException) as error:
        message = without_credentials(f"{what}: {error}")
        raise InputError(message if message.endswith("?") else message + ".") from None


def list_location(location: str) -> tuple[Directory, list[str]]:
    """A folder and the names in it or, for a file, its folder and that one name."""
    filesystem, path = open_location(location)
    entry = filesystem.get_file_info(path)
    if entry.type == fs.FileType.NotFound:
        raise ValueError("there is no such file or folder. Check the path")
    if entry.is_file:
        return Directory(filesystem, posixpath.dirname(path)), [entry.base_name]
    directory = Directory(filesystem, path)
    return directory, directory.names()
