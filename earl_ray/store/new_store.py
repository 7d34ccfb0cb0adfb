"""Filling an empty place with a store, whole or not at all."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from earl_ray.errors import InputError, SweepError
from earl_ray.locations import without_credentials
from earl_ray.store.files import Files, is_temporary
from earl_ray.store.layout import MARKER, UNFINISHED_MERGE
from earl_ray.store.store import write_marker

_HEADING = "A merge into this folder has not ended. If it died, run it again. It writes these files:"


@contextmanager
def new_store(files: Files, names: Iterable[str]) -> Iterator[None]:
    """Claim an empty place for files of these names. It becomes a store at the end. After an error they are deleted.

    The claim is a file that lists the names. From it, the next merge knows what a killed one has left.
    """
    own = list(names)
    # The random line tells this claim from that of another merge, which no lock keeps out of a bucket.
    claim = "\n".join([_HEADING, *own, uuid.uuid4().hex]).encode()
    try:
        # Before the lock too, because locking makes a file.
        _leftovers(files)
        with files.locked():
            _delete(files, _leftovers(files))
            try:
                files.write(UNFINISHED_MERGE, claim)
                yield
                if files.read(UNFINISHED_MERGE) != claim:
                    raise OSError("another merge has begun to write there")
                write_marker(files)
            except BaseException:
                with suppress(OSError):
                    if files.read(UNFINISHED_MERGE) == claim:
                        _delete(files, [MARKER, *own, UNFINISHED_MERGE])
                raise
            files.delete(UNFINISHED_MERGE)
    except OSError as error:
        raise SweepError(without_credentials(f"Nothing was merged into {files.address}: {error}")) from None


def _leftovers(files: Files) -> list[str]:
    """The files that a killed merge has left, apart from its claim. Raises if there is any other file."""
    leftovers = []
    try:
        if files.root_is_file():
            raise OSError("it is a file")
        lines = (files.read(UNFINISHED_MERGE) or b"").decode(errors="replace").split("\n")
        claimed = {UNFINISHED_MERGE, *lines[1:-1]} if lines[0] == _HEADING else set()
        for name in files.walk():
            if name not in claimed and not is_temporary(name):
                raise InputError(
                    f"--out: {files.address} is not empty: it has {name}. "
                    "Choose a new folder: nothing is ever overwritten."
                )
            leftovers.append(name)
    except OSError as error:
        raise InputError(without_credentials(f"--out: cannot use {files.address}: {error}")) from None
    return [name for name in leftovers if name != UNFINISHED_MERGE]


def _delete(files: Files, names: list[str]) -> None:
    for name in names:
        files.delete(name)
    files.remove_empty_folders(names)
