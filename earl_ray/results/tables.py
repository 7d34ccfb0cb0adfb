"""Reading a table from its many small files, through a local copy that is brought up to date."""

import hashlib
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from earl_ray.errors import InputError
from earl_ray.locations import cache_folder
from earl_ray.results.files import Files, write_atomically
from earl_ray.results.schema import SCHEMAS

# Sorts before every trial-*.parquet.
COLUMNS_FILE = "columns.parquet"
# Fewer files than this are read faster than a copy is kept.
COPY_FROM_FILES = 200
_FILES_AT_ONCE = 256
_SOURCE = "_source"


def to_parquet(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_statistics=False)
    return sink.getvalue().to_pybytes()


def from_parquet(content: bytes) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(content)).read(use_threads=False)


def read_table(files: Files, name: str) -> pa.Table:
    try:
        declared = files.read(f"{name}/{COLUMNS_FILE}")
        schema = pa.unify_schemas([SCHEMAS[name], *([from_parquet(declared).schema] if declared else [])])
        entries = [entry for entry in files.listing(name) if entry.base_name != COLUMNS_FILE]
        if len(entries) < COPY_FROM_FILES:
            return _read_files(files, entries, schema).drop_columns(_SOURCE)
        return _read_through_copy(files, name, entries, schema).drop_columns(_SOURCE)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"Cannot read {files.address}/{name}: {error}") from None


def _version(entry: fs.FileInfo) -> str:
    return f"{entry.base_name} {entry.size} {entry.mtime_ns}"


def _read_files(files: Files, entries: list[fs.FileInfo], schema: pa.Schema) -> pa.Table:
    """The files' rows, each marked with the version of its file."""
    schema = schema.append(pa.field(_SOURCE, pa.string()))
    parts = [schema.empty_table()]
    for start in range(0, len(entries), _FILES_AT_ONCE):
        some = entries[start : start + _FILES_AT_ONCE]
        dataset = ds.FileSystemDataset.from_paths(
            [entry.path for entry in some],
            schema=schema,
            format=ds.ParquetFileFormat(),
            filesystem=files.filesystem,
            partitions=[pc.field(_SOURCE) == _version(entry) for entry in some],
        )
        parts.append(dataset.to_table().combine_chunks())
    return pa.concat_tables(parts)


def _read_through_copy(files: Files, name: str, entries: list[fs.FileInfo], schema: pa.Schema) -> pa.Table:
    key = hashlib.sha256(f"{files.address} {name} {schema}".encode()).hexdigest()[:20]
    copy, path = _read_files(files, [], schema), None
    # The copy only saves time: without a usable one, the files are read.
    with suppress(InputError, OSError, pa.ArrowException):
        path = cache_folder("tables") / f"{key}.parquet"
        copy = from_parquet(path.read_bytes())
    current = copy.filter(pc.field(_SOURCE).isin([_version(entry) for entry in entries]))
    known = set(current[_SOURCE].unique().to_pylist())
    fresh = _read_files(files, [entry for entry in entries if _version(entry) not in known], schema)
    if not len(fresh):
        return current
    table = pa.concat_tables([current.cast(fresh.schema), fresh]).sort_by(_SOURCE)
    with suppress(OSError):
        if path:
            write_atomically(path, to_parquet(table))
    return table
