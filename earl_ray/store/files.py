"""Whole files in a folder or a bucket: a reader sees the old content or the new, never a part."""

import os
import re
import tempfile
import uuid
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock
from pyarrow import fs

from earl_ray.locations import is_uri, list_folder, open_location, without_credentials

# Parquet readers skip files and folders whose names start with these.
_SKIPPED_PREFIXES = (".", "_")
_LOCK = ".lock"
_BYTES_AT_ONCE = 2**20
_TEMPORARY = re.compile(r"\.[0-9a-f]{32}\.tmp")


class Files:
    """The files under a folder or URI, by their names relative to it."""

    def __init__(self, location: str) -> None:
        self.filesystem, self._root = open_location(location)
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        self.address = without_credentials(location) if is_uri(location) else self._root

    def path(self, name: str) -> str:
        """A file's path in `filesystem`."""
        return f"{self._root}/{name}"

    def info(self, name: str) -> fs.FileInfo:
        """The kind, size and time of whatever has this name."""
        return self.filesystem.get_file_info(self.path(name))

    def exists(self, name: str) -> bool:
        """Whether a file or folder has this name."""
        return self.info(name).type != fs.FileType.NotFound

    def root_is_file(self) -> bool:
        """Whether the location names a file. A bucket would take further files below its name."""
        return self.filesystem.get_file_info(self._root).is_file

    def listing(self, folder: str) -> list[fs.FileInfo]:
        """The finished files of a folder, by name."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path(folder), allow_not_found=True))
        finished = (entry for entry in entries if entry.is_file and not entry.base_name.startswith(_SKIPPED_PREFIXES))
        return sorted(finished, key=lambda entry: entry.base_name)

    def folders(self, folder: str) -> list[str]:
        """The names of a folder's subfolders, in order."""
        entries = list_folder(self.filesystem, self.path(folder))
        return sorted(entry.base_name for entry in entries if entry.type == fs.FileType.Directory)

    def walk(self) -> Iterator[str]:
        """The name of every file but the lock, hidden or not. A local folder is listed only as far as this is read."""
        folders = [self._root]
        while folders:
            selector = fs.FileSelector(folders.pop(), allow_not_found=True, recursive=not self.is_local)
            for entry in self.filesystem.get_file_info(selector):
                if entry.type != fs.FileType.Directory:
                    if entry.path != self.path(_LOCK) or entry.size:
                        yield entry.path.removeprefix(self.path(""))
                elif self.is_local:
                    folders.append(entry.path)

    def tree(self, folder: str) -> dict[str, fs.FileInfo]:
        """The files that a Parquet reader would find in a folder and its subfolders, by name."""
        selector = fs.FileSelector(self.path(folder), allow_not_found=True, recursive=True)
        entries = {entry.path.removeprefix(self.path("")): entry for entry in self.filesystem.get_file_info(selector)}
        return {
            name: entries[name]
            for name in sorted(entries)
            if entries[name].is_file and not any(part.startswith(_SKIPPED_PREFIXES) for part in name.split("/"))
        }

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        try:
            with self.filesystem.open_input_stream(self.path(name)) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file in one step."""
        if self.is_local:
            write_atomically(Path(self.path(name)), content)
        else:
            # One call, because closing a stream publishes it: Ctrl-C just after opening one would leave an empty file.
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(content)
                fs.copy_files(
                    file.name, self.path(name), fs.LocalFileSystem(), self.filesystem, chunk_size=max(1, len(content))
                )

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a local path to fill, which becomes the file at the end. For content too large to hold in memory."""
        if self.is_local:
            with _replacing(Path(self.path(name))) as path:
                yield path
        else:
            with tempfile.NamedTemporaryFile() as file:
                yield Path(file.name)
                fs.copy_files(file.name, self.path(name), fs.LocalFileSystem(), self.filesystem)

    def copy(self, name: str, target: str) -> None:
        """Copy a file."""
        self._make_parent(target)
        self.filesystem.copy_file(self.path(name), self.path(target))

    def move(self, name: str, target: str) -> None:
        """Move a file, unless another process has just done so."""
        self._make_parent(target)
        try:
            self.filesystem.move(self.path(name), self.path(target))
        except OSError:
            # For a missing file, GCS raises no FileNotFoundError here.
            if self.exists(name):
                raise

    def delete(self, name: str) -> None:
        """Delete a file, if it is there."""
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    def remove_empty_folders(self, names: Iterable[str]) -> None:
        """Remove the local folders above these files, as far as they are empty.

        Nothing here deletes a folder with its content, because a user may have put files into it.
        """
        if self.is_local:
            folders = {folder for name in names for folder in Path(name).parents[:-1]}
            for folder in sorted(folders, reverse=True):
                with suppress(OSError):
                    Path(self._root, folder).rmdir()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out of a folder. Buckets have no locks."""
        with FileLock(self.path(_LOCK)) if self.is_local else nullcontext():
            yield

    def _make_parent(self, name: str) -> None:
        if self.is_local:
            Path(self.path(name)).parent.mkdir(parents=True, exist_ok=True)


def is_temporary(name: str) -> bool:
    """Whether this is the unfinished file of a write. One stays behind if the writer is killed."""
    return _TEMPORARY.fullmatch(name.rpartition("/")[2]) is not None


def version_of(entry: fs.FileInfo) -> str:
    """Text that changes whenever the file does."""
    return f"{entry.base_name} {entry.size} {entry.mtime_ns}"


def crc32_of(file: IO[bytes]) -> int:
    """The checksum of the rest of a file, which is never whole in memory."""
    checksum = 0
    while part := file.read(_BYTES_AT_ONCE):
        checksum = zlib.crc32(part, checksum)
    return checksum


def write_atomically(path: Path, content: bytes) -> None:
    """Create or replace a local file in one step, once its content is on the disk."""
    with _replacing(path) as temporary:
        temporary.write_bytes(content)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers skip names that start with a dot.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
