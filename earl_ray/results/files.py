"""Whole files in a folder or a bucket: a reader sees the old content or the new, never a part."""

import os
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from filelock import FileLock
from pyarrow import fs

from earl_ray.locations import is_uri, open_location, without_credentials


class Files:
    def __init__(self, location: str) -> None:
        self.filesystem, self._root = open_location(location)
        self._is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        self.address = without_credentials(location) if is_uri(location) else self._root

    def path(self, name: str) -> str:
        return f"{self._root}/{name}"

    def exists(self, name: str) -> bool:
        return self.filesystem.get_file_info(self.path(name)).type != fs.FileType.NotFound

    def listing(self, folder: str) -> list[fs.FileInfo]:
        """The finished files of a folder, by name."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path(folder), allow_not_found=True))
        finished = (entry for entry in entries if entry.is_file and not entry.base_name.startswith((".", "_")))
        return sorted(finished, key=lambda entry: entry.base_name)

    def read(self, name: str) -> bytes | None:
        try:
            with self.filesystem.open_input_stream(self.path(name)) as file:
                return file.read()
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        if self._is_local:
            write_atomically(Path(self.path(name)), content)
        else:
            # One call, because closing a stream publishes it: Ctrl-C just after opening one would leave an empty file.
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(content)
                fs.copy_files(
                    file.name, self.path(name), fs.LocalFileSystem(), self.filesystem, chunk_size=max(1, len(content))
                )

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path(name))

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out of a folder. Buckets have no locks."""
        with FileLock(self.path(".lock")) if self._is_local else nullcontext():
            yield


def write_atomically(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    # Parquet readers skip names that start with a dot.
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
