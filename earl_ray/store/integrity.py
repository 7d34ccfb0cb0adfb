"""Telling whole files from damaged ones, without reading a large store again at every sweep."""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from earl_ray.errors import InputError
from earl_ray.locations import cache_folder
from earl_ray.store.files import Files, crc32_of, version_of, write_atomically

# What Arrow raises for bytes that are not a whole Parquet file.
PARSE_ERRORS = (OSError, pa.ArrowException, UnicodeDecodeError)
# In a bucket, the time goes into waiting for each small file.
_THREADS = 8
# A safetensors file starts with the length of its JSON header, in this many bytes.
_LENGTH_BYTES = 8
# In a safetensors header's metadata, the checksum of all bytes after the header. Older releases wrote none.
TENSORS_CHECKSUM = "crc32"
_WEIGHTS = ".safetensors"


def tensors_checksum(file: pa.NativeFile) -> str:
    """The checksum of the tensors in a safetensors file, which is read from its start."""
    file.seek(0)
    file.seek(_LENGTH_BYTES + int.from_bytes(file.read(_LENGTH_BYTES), "little"))
    return f"{crc32_of(file):08x}"


def is_whole(name: str, file: pa.NativeFile, reads_weights: bool = True) -> bool:
    """Whether a file can be read as the format that its name says. An error of the disk or network is raised.

    Without `reads_weights`, a file of tensors only has to have its full length.
    """
    if name.endswith(_WEIGHTS):
        return _has_every_tensor(file, reads_weights)
    content = file.read()
    try:
        if name.endswith(".json"):
            json.loads(content)
        elif name.endswith(".parquet"):
            parquet = pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True)
            return sum(map(len, parquet.iter_batches(use_threads=False))) == parquet.metadata.num_rows
    except (ValueError, *PARSE_ERRORS):
        return False
    return True


class CheckedFiles:
    """Checks a store's files. A list in the cache remembers the whole ones by size and time of change."""

    def __init__(self, files: Files, reads_weights: bool = True) -> None:
        self._files, self._reads_weights = files, reads_weights

    def damaged(self, entries: dict[str, fs.FileInfo]) -> list[str]:
        """The names of the damaged files among these."""
        versions = {name: f"{name} {version_of(entry)}" for name, entry in entries.items()}
        known: set[str] = set()
        # The list only saves time: without it, every file is read.
        with suppress(InputError, OSError, ValueError):
            known = set(self._list_path().read_text("utf-8").splitlines())
        unchecked = [name for name, version in versions.items() if version not in known]
        if not unchecked:
            return []
        with ThreadPoolExecutor(_THREADS) as pool:
            verdicts = pool.map(self._is_damaged, unchecked)
            damaged = [name for name, is_damaged in zip(unchecked, verdicts, strict=True) if is_damaged]
        in_doubt = [] if self._reads_weights else [name for name in unchecked if name.endswith(_WEIGHTS)]
        whole = set(versions.values()) - {versions[name] for name in (*damaged, *in_doubt)}
        with suppress(InputError, OSError, ValueError):
            write_atomically(self._list_path(), "\n".join(whole).encode())
        return damaged

    def forget(self) -> None:
        """Have every file read again by the next check."""
        with suppress(InputError, OSError):
            self._list_path().unlink()

    def _is_damaged(self, name: str) -> bool:
        try:
            with self._files.filesystem.open_input_file(self._files.path(name)) as file:
                return not is_whole(name, file, self._reads_weights)
        except FileNotFoundError:
            # Another sweep has just set it aside.
            return False

    def _list_path(self) -> Path:
        return cache_folder("tables") / f"{hashlib.sha256(self._files.address.encode()).hexdigest()[:20]}.checked"


def _has_every_tensor(file: pa.NativeFile, reads_weights: bool) -> bool:
    header_length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    if header_length > file.size():
        return False
    try:
        header = json.loads(file.read(header_length))
        ends = [tensor["data_offsets"][1] for name, tensor in header.items() if name != "__metadata__"]
        checksum = header.get("__metadata__", {}).get(TENSORS_CHECKSUM)
    except (ValueError, KeyError, TypeError, AttributeError):
        return False
    has_its_length = _LENGTH_BYTES + header_length + max(ends, default=0) == file.size()
    return has_its_length and (checksum is None or not reads_weights or checksum == tensors_checksum(file))
