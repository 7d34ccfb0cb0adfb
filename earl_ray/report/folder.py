"""The folder of a report. A list of checksums tells the report's own files from the user's."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from earl_ray.errors import InputError
from earl_ray.locations import absolute_location, is_uri
from earl_ray.store.files import write_atomically
from earl_ray.store.schema import SCHEMAS

INDEX = "index.html"
REPRODUCE = "reproduce"
_LIST = ".report.json"
# Under reproduce/, files have users' names. No part of those starts with a dot, so none leads out of the folder.
_OWN_NAME = re.compile(rf"index\.html|(tables|figures)/\w+\.\w+|{REPRODUCE}(/[^./\\\0][^/\\\0]*)+", re.ASCII)


class Folder:
    """Where a report goes. It never replaces a file that a report did not write, or that was edited since."""

    def __init__(self, location: str) -> None:
        """Check the location, and write nothing."""
        if not location.strip() or is_uri(location):
            raise InputError("A report goes into a local folder. Name one, as in --out report.")
        self.path = Path(absolute_location(location, Path.cwd()))
        try:
            self._check_place()
            self._checksums = self._read_list()
            self._check_files([INDEX, *self._checksums])
        except OSError as error:
            raise self._unwritable(error) from None

    def replace_report(self, files: dict[str, bytes]) -> None:
        """Write these files, and remove those of the last report that are not among them."""
        if strays := [name for name in files if not _OWN_NAME.fullmatch(name)]:
            raise InputError(f"{strays[0]}: name a table or plot with letters, digits and underscores.")
        new = {name: [_checksum(content)] for name, content in files.items()}
        try:
            self._check_files([*files, *self._checksums])
            # Both reports are listed for now, so that one cut off halfway can still be replaced.
            self._write_list(
                {name: new.get(name, []) + self._checksums.get(name, []) for name in new | self._checksums}
            )
            for name, content in files.items():
                write_atomically(self.path / name, content)
                if name.endswith(".sh"):
                    # Whoever may read it may run it.
                    mode = (self.path / name).stat().st_mode
                    (self.path / name).chmod(mode | (mode & 0o444) >> 2)
            for name in self._checksums.keys() - files.keys():
                (self.path / name).unlink(missing_ok=True)
                for folder in Path(name).parents[:-1]:
                    # Only an empty one goes.
                    with suppress(OSError):
                        (self.path / folder).rmdir()
            self._write_list(new)
        except OSError as error:
            raise self._unwritable(error) from None

    def _check_place(self) -> None:
        for folder in (self.path, *self.path.parents):
            if folder.name in SCHEMAS and (folder.parent / "store.json").exists():
                raise InputError(f"{folder} is a table of a store, which a report would break. Choose another folder.")
        for folder in (self.path / "tables", self.path / "figures"):
            nearest = next(path for path in (folder, *folder.parents) if path.exists())
            if not nearest.is_dir() or not os.access(nearest, os.W_OK):
                raise InputError(f"Cannot write a report there: {nearest} is not a writable folder.")

    def _check_files(self, names: Iterable[str]) -> None:
        for name in names:
            path = self.path / name
            is_ours = path.is_file() and _checksum(path.read_bytes()) in self._checksums.get(name, [])
            if os.path.lexists(path) and not is_ours:
                raise InputError(
                    f"{path} is not from a report, or was edited since, and would be lost. "
                    "Move it, or choose another folder."
                )

    def _read_list(self) -> dict[str, list[str]]:
        try:
            listed = json.loads((self.path / _LIST).read_bytes())["checksums"]
            return {name: list(checksums) for name, checksums in listed.items() if _OWN_NAME.fullmatch(name)}
        except FileNotFoundError:
            return {}
        except (ValueError, KeyError, TypeError, AttributeError):
            raise InputError(f"{self.path / _LIST} is not a report's list of files. Choose another folder.") from None

    def _write_list(self, checksums: dict[str, list[str]]) -> None:
        write_atomically(self.path / _LIST, json.dumps({"checksums": checksums}, indent=1).encode())

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(f"Cannot write a report to {self.path}: {error.strerror or error}.")


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
