"""Reading a store's tables from their many small files, and from the one large file that a merge leaves."""

import hashlib
import logging
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from earl_ray.errors import InputError
from earl_ray.locations import cache_folder
from earl_ray.store.column_types import common_schema, concatenate, conform, own_setting_names
from earl_ray.store.files import Files, version_of, write_atomically
from earl_ray.store.integrity import PARSE_ERRORS, CheckedFiles
from earl_ray.store.layout import COLUMNS_FILE, MERGED_FILE, link_file, trial_file, trial_of
from earl_ray.store.schema import DETAIL_TABLES, SCHEMAS

# A table with this many files is read through a copy in the cache. Fewer are read faster than a copy is kept.
COPY_FROM_FILES = 200
# Arrow holds some 200 kB for each file that it scans at once.
_FILES_AT_ONCE = 256
# The column of the copy that names the file, and its version, that a row came from.
_SOURCE = "_source"
_PARQUET = ds.ParquetFileFormat(
    default_fragment_scan_options=ds.ParquetFragmentScanOptions(page_checksum_verification=True)
)


def to_parquet(table: pa.Table) -> bytes:
    """A table as the content of a Parquet file, with checksums that reveal damage."""
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, write_statistics=False, write_page_checksum=True)
    return sink.getvalue().to_pybytes()


def from_parquet(content: bytes) -> pa.Table:
    """The table in the content of a Parquet file."""
    return pq.ParquetFile(pa.BufferReader(content), page_checksum_verification=True).read(use_threads=False)


def with_ids(table: pa.Table, trial_ids: Iterable[str]) -> pa.Table:
    """The table's rows that belong to these trials."""
    return table.filter(_has_id(trial_ids))


@dataclass(frozen=True)
class MergedRows:
    """The merged file of `trials` or `searches`. Each row stands for a file that a sweep would have written."""

    version: str
    rows: pa.Table

    @cached_property
    def positions(self) -> dict[str, int]:
        """Each row's position, by the name of the file that it stands for."""
        trial_ids = self.rows["trial_id"].to_pylist()
        if "status" in self.rows.column_names:
            names = map(trial_file, trial_ids)
        else:
            names = map(link_file, trial_ids, self.rows["search"].to_pylist())
        return {name: position for position, name in enumerate(names)}

    def without(self, file_names: Iterable[str]) -> pa.Table:
        """The rows, less those that stand for these files."""
        dropped = {self.positions[name] for name in file_names if name in self.positions}
        if not dropped:
            return self.rows
        return self.rows.filter(pa.array([position not in dropped for position in range(len(self.rows))]))


class TableReader:
    """Reads a store's tables. It passes over stray files, and over damaged ones with a warning."""

    def __init__(self, files: Files) -> None:
        self._files = files
        self._merged: dict[str, MergedRows] = {}
        # The damaged files that the user has been told of.
        self.reported: set[str] = set()

    def read(self, table: str, complete: Iterable[str] = ()) -> pa.Table:
        """All the rows of a table. It warns if a table of details lacks the file of one of the `complete` trials."""
        try:
            listed = self._files.listing(table)
            self._report_missing_files(table, {entry.base_name for entry in listed}, complete)
            entries = [entry for entry in listed if trial_of(table, entry.base_name)]
            if (declared := self.declared(table)) is not None:
                with suppress(pa.ArrowInvalid):
                    rows = self._read(table, entries, common_schema([SCHEMAS[table], declared]))
                    if table != "trials" or own_setting_names(rows) <= set(rows.column_names):
                        return rows
            # The list of columns is lost or out of date, so each file is asked for its own.
            return self._read(table, entries, self.schema_of_files(table))
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"Cannot read {self._files.address}/{table}: {error}") from None

    def declared(self, table: str) -> pa.Schema | None:
        """The columns that the table's folder declares, or None if that file is missing or damaged."""
        columns = self.parse(f"{table}/{COLUMNS_FILE}")
        return None if columns is None else columns.schema

    def schema_of_files(self, table: str) -> pa.Schema:
        """The columns of this release and of every file in the table's folder."""
        names = [entry.base_name for entry in self._files.listing(table) if trial_of(table, entry.base_name)]
        parts = (self.parse(f"{table}/{name}") for name in (COLUMNS_FILE, MERGED_FILE, *names))
        return common_schema([SCHEMAS[table], *(part.schema for part in parts if part is not None)])

    def one_file(self, table: str, file_name: str) -> pa.Table | None:
        """The row of a file of `trials` or `searches`, or the merged row that stands for that file."""
        if (rows := self.parse(f"{table}/{file_name}")) is not None:
            return rows
        merged = self.merged_rows(table)
        return merged.rows.slice(merged.positions[file_name], 1) if merged and file_name in merged.positions else None

    def details(self, table: str, trial_ids: Collection[str]) -> pa.Table:
        """A few complete trials' rows in a table of details, without reading the other trials'."""
        own_files = {trial_id: self.parse(f"{table}/{trial_file(trial_id)}") for trial_id in trial_ids}
        parts = [rows for rows in own_files.values() if rows is not None]
        others = [trial_id for trial_id, rows in own_files.items() if rows is None]
        if others and self._files.exists(f"{table}/{MERGED_FILE}"):
            parts += self._merged_details(table, others)
        elif others and table in DETAIL_TABLES:
            self._report_missing_details(table, others[0])
        return concatenate([SCHEMAS[table].empty_table(), *parts])

    def merged_rows(self, table: str) -> MergedRows | None:
        """The merged file of `trials` or `searches`, if there is one. It is read again only when it changes."""
        name = f"{table}/{MERGED_FILE}"
        entry = self._files.info(name)
        if not entry.is_file:
            return None
        if table not in self._merged or self._merged[table].version != version_of(entry):
            if (rows := self.parse(name)) is None:
                return None
            self._merged[table] = MergedRows(version_of(entry), rows)
        return self._merged[table]

    def parse(self, name: str) -> pa.Table | None:
        """The table in a file, or None if the file is missing or damaged."""
        content = self._files.read(name)
        if content is None:
            return None
        try:
            return from_parquet(content)
        except PARSE_ERRORS:
            self.report_damage(name)
            return None

    def report_damage(self, name: str, fault: str = "is damaged, and is left out") -> None:
        """Warn of a damaged file once, and make sure that the next sweep looks at it."""
        if name not in self.reported:
            self.reported.add(name)
            CheckedFiles(self._files).forget()
            logging.getLogger("earl_ray").warning(
                "%s/%s %s. The next sweep on this store repairs it.", self._files.address, name, fault
            )

    def _report_missing_files(self, table: str, file_names: set[str], complete: Iterable[str]) -> None:
        if MERGED_FILE in file_names:
            return
        if table == "trials" and self._files.exists(f"{DETAIL_TABLES[0]}/{MERGED_FILE}"):
            self.report_damage(f"trials/{MERGED_FILE}", "is missing")
        lacking = (trial_id for trial_id in complete if trial_file(trial_id) not in file_names)
        if table in DETAIL_TABLES and (trial_id := next(lacking, None)):
            self._report_missing_details(table, trial_id)

    def _report_missing_details(self, table: str, trial_id: str) -> None:
        """Warn of the file that should hold a complete trial's details: its own, or else the merged one."""
        is_merged = not self._files.exists(f"trials/{trial_file(trial_id)}")
        self.report_damage(f"{table}/{MERGED_FILE if is_merged else trial_file(trial_id)}", "is missing")

    def _merged_details(self, table: str, trial_ids: list[str]) -> list[pa.Table]:
        name = f"{table}/{MERGED_FILE}"
        # The file is sorted by id, so the range lets Arrow skip most of it.
        in_range = (pc.field("trial_id") >= min(trial_ids)) & (pc.field("trial_id") <= max(trial_ids))
        try:
            dataset = ds.dataset(self._files.path(name), format=_PARQUET, filesystem=self._files.filesystem)
            return [dataset.to_table(filter=in_range & _has_id(trial_ids))]
        except PARSE_ERRORS:
            # Reading it whole tells damage from a failing disk or network.
            rows = self.parse(name)
            return [] if rows is None else [with_ids(rows, trial_ids)]

    def _read(self, table: str, entries: list[fs.FileInfo], schema: pa.Schema) -> pa.Table:
        read = self._read_files if len(entries) < COPY_FROM_FILES else self._read_through_copy
        rows = read(table, entries, schema).drop_columns(_SOURCE)
        # A trial's own file takes the place of its merged rows.
        if table in ("trials", "searches"):
            merged_rows = self.merged_rows(table)
            merged = merged_rows.without(entry.base_name for entry in entries) if merged_rows else None
        elif (merged := self.parse(f"{table}/{MERGED_FILE}")) is not None and entries:
            merged = merged.filter(~_has_id(rows["trial_id"].unique().to_pylist()))
        return rows if merged is None else pa.concat_tables([conform(merged, schema), rows])

    def _read_files(self, table: str, entries: list[fs.FileInfo], schema: pa.Schema) -> pa.Table:
        """The files' rows, each marked with the version of its file."""
        schema = schema.append(pa.field(_SOURCE, pa.string()))
        parts = [schema.empty_table()]
        for start in range(0, len(entries), _FILES_AT_ONCE):
            some = entries[start : start + _FILES_AT_ONCE]
            try:
                parts.append(self._scan(some, schema))
            except PARSE_ERRORS:
                whole = [entry for entry in some if self.parse(f"{table}/{entry.base_name}") is not None]
                parts.append(self._scan(whole, schema))
        return pa.concat_tables(parts)

    def _scan(self, entries: list[fs.FileInfo], schema: pa.Schema) -> pa.Table:
        dataset = ds.FileSystemDataset.from_paths(
            [entry.path for entry in entries],
            schema=schema,
            format=_PARQUET,
            filesystem=self._files.filesystem,
            partitions=[pc.field(_SOURCE) == version_of(entry) for entry in entries],
        )
        return dataset.to_table().combine_chunks()

    def _read_through_copy(self, table: str, entries: list[fs.FileInfo], schema: pa.Schema) -> pa.Table:
        """Read only the files that have changed since the copy in the cache was made, and bring it up to date."""
        key = hashlib.sha256(f"{self._files.address} {table} {schema}".encode()).hexdigest()[:20]
        copy, path = self._read_files(table, [], schema), None
        # The copy only saves time: without a usable one, the files are read.
        with suppress(InputError, *PARSE_ERRORS):
            path = cache_folder("tables") / f"{key}.parquet"
            copy = from_parquet(path.read_bytes())
        current = copy.filter(pc.field(_SOURCE).isin([version_of(entry) for entry in entries]))
        known = set(current[_SOURCE].unique().to_pylist())
        fresh = self._read_files(table, [entry for entry in entries if version_of(entry) not in known], schema)
        if not len(fresh):
            return current
        rows = pa.concat_tables([current.cast(fresh.schema), fresh]).sort_by(_SOURCE)
        with suppress(OSError):
            if path:
                write_atomically(path, to_parquet(rows))
        return rows


def _has_id(trial_ids: Iterable[str]) -> pc.Expression:
    return pc.field("trial_id").isin(pa.array(list(trial_ids), pa.string()))
