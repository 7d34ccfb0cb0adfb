"""A folder on a disk or in a bucket."""

import hashlib
import os
import posixpath
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from earl_ray.locations import list_folder

# What operating systems and office programs leave in a folder, in lower case.
_HIDDEN_PREFIXES = (".", "~$")
_SYSTEM_FILES = ("__macosx", "__pycache__", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir")


@dataclass(frozen=True)
class Directory:
    """A folder of any of pyarrow's file systems. Its methods take paths from its root, and `/` gives a subfolder."""

    filesystem: fs.FileSystem
    root: str

    def __truediv__(self, name: str) -> "Directory":
        return Directory(self.filesystem, self.path(name))

    def path(self, name: str) -> str:
        """The file system's path for a name."""
        return posixpath.normpath(posixpath.join(self.root, name))

    def names(self) -> list[str]:
        """What it holds, by code point, with a slash after each folder and without what systems leave behind."""
        return sorted(
            entry.base_name + ("/" if entry.type == fs.FileType.Directory else "")
            for entry in list_folder(self.filesystem, self.root)
            if not entry.base_name.startswith(_HIDDEN_PREFIXES) and entry.base_name.lower() not in _SYSTEM_FILES
        )

    def dangling_links(self) -> list[str]:
        """The names of its links whose target is gone, which `names` cannot see. Only a local disk has links."""
        if not isinstance(self.filesystem, fs.LocalFileSystem):
            return []
        with os.scandir(self.root) as entries:
            links = [entry for entry in entries if entry.is_symlink() and not entry.name.startswith(".")]
        return sorted(link.name for link in links if not Path(link).exists())

    def files_below(self, levels: int) -> list[str]:
        """Its files, and those of the folders up to so many levels down."""
        found = []
        for name in self.names():
            if not name.endswith("/"):
                found.append(name)
            elif levels:
                found += [name + inner for inner in (self / name).files_below(levels - 1)]
        return found

    def size(self, name: str) -> int:
        """A file's size in bytes. Raises ValueError if there is no such file."""
        entry = self.filesystem.get_file_info(self.path(name))
        if not entry.is_file:
            raise ValueError(f"there is no file {name}")
        return entry.size

    def open(self, name: str) -> pa.NativeFile:
        """Open a file for reading."""
        return self.filesystem.open_input_file(self.path(name))

    def read(self, name: str, at_most: int) -> bytes:
        """A file's content. Raises ValueError if it has over `at_most` bytes."""
        if self.size(name) > at_most:
            raise ValueError(f"{name} is over {at_most // 2**20:,} MiB, the limit for such a file")
        with self.open(name) as file:
            return file.read()

    def stamp(self, names: Iterable[str]) -> str:
        """A digest of these files' paths, sizes and times. It changes when they do, and reads none of them."""
        digest = hashlib.sha256(self.filesystem.type_name.encode())
        for name in names:
            entry = self.filesystem.get_file_info(self.path(name))
            digest.update(repr((entry.path, entry.size, entry.mtime_ns)).encode())
        return digest.hexdigest()[:20]
