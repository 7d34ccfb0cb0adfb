"""A record of a cached folder's files, by which damage to them is found."""

import json
import uuid
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from earl_ray.store.files import crc32_of

# Hidden, so that readers of the folder pass over it.
RECORD = ".checksums.json"
# A folder of up to this size is read whole at each check, which takes under a second. In a larger one, a file is read
# only if the file system says that it has changed.
ALWAYS_READ_BYTES = 2**30


def record_checksums(folder: Path) -> None:
    """Record the folder's present files as the right ones."""
    _write_record(folder, {name: _entry(path) for name, path in _files(folder)})


def matches_checksums(folder: Path) -> bool:
    """Whether the folder has a record, and each recorded file still has its content."""
    try:
        recorded = json.loads((folder / RECORD).read_bytes())
        reads_all = sum(entry["size"] for entry in recorded.values()) <= ALWAYS_READ_BYTES
        present = {name: _entry(folder / name, None if reads_all else entry) for name, entry in recorded.items()}
        if any(present[name][key] != entry[key] for name, entry in recorded.items() for key in ("size", "crc32")):
            return False
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return False
    if present != recorded:
        # The files were only touched or copied. With their new times, they need not be read again.
        with suppress(OSError):
            _write_record(folder, present)
    return bool(recorded)


def _files(folder: Path) -> Iterator[tuple[str, Path]]:
    for path in folder.rglob("*"):
        if path.is_file() and not path.name.startswith(RECORD):
            yield path.relative_to(folder).as_posix(), path


def _entry(path: Path, recorded: dict[str, int] | None = None) -> dict[str, int]:
    """The file's size, time of change and checksum. It is not read if `recorded` has the same size and time."""
    status = path.stat()
    # Unlike the time of modification, the time of change cannot be set back.
    entry = {"size": status.st_size, "changed": status.st_ctime_ns}
    if recorded and entry.items() <= recorded.items():
        return recorded
    with path.open("rb") as file:
        return {**entry, "crc32": crc32_of(file)}


def _write_record(folder: Path, entries: dict[str, dict[str, int]]) -> None:
    unfinished = folder / f"{RECORD}.{uuid.uuid4().hex}"
    unfinished.write_text(json.dumps(entries))
    unfinished.replace(folder / RECORD)
