"""A result store: a folder for each table, and in it a Parquet file for each trial."""

import hashlib
import json

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import fs
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from earl_ray.errors import InputError
from earl_ray.results.files import Files
from earl_ray.results.schema import COMPLETE, FORMAT_VERSION, SCHEMAS, Row, TrialResult
from earl_ray.results.tables import COLUMNS_FILE, from_parquet, read_table, to_parquet

_MARKER = "store.json"
MODELS = "models"
_CHECKPOINTS = "_checkpoints"
# Waits of 1, 2, 4, 8 and 16 seconds outlast a server's restart.
_retried = retry(
    retry=retry_if_exception_type(OSError), wait=wait_exponential(), stop=stop_after_attempt(6), reraise=True
)


class Store:
    def __init__(self, location: str) -> None:
        """Check what is at the location, and write nothing."""
        self.files = Files(location)
        self.address = self.files.address
        try:
            self.exists = self._check_format()
        except OSError as error:
            raise InputError(f"Cannot use {self.address} as a store: {error}") from None

    def prepare(self) -> None:
        """Make the store ready for writing, with every column of this release."""
        try:
            if not self.exists:
                self.files.write(_MARKER, json.dumps({"format": FORMAT_VERSION}).encode())
            with self.files.locked():
                for table in SCHEMAS:
                    self._declare_columns(table)
        except OSError as error:
            raise InputError(f"Cannot write to the store {self.address}: {error}") from None
        self.exists = True

    @_retried
    def commit(self, result: TrialResult, search: str | None = None) -> None:
        """Store a trial, unless the store already has as much for it."""
        with self.files.locked():
            if search is not None:
                self._link(search, result.trial_id, result.row["study_id"])
            stored = self._rows("trials", result.trial_id)
            # Also for a trial that is stored already, and has run again to keep its model.
            self.keep(result.trial_id, result.files)
            if not stored or _replaces(result.row["status"], stored[0]["status"]):
                for table, rows in result.details.items():
                    self.files.write(_file(table, result.trial_id), to_parquet(rows))
                # Last, because it is what makes the others count.
                row = pa.Table.from_pylist([{**result.row, "search": search}], SCHEMAS["trials"])
                # Most settings are other methods', and each column in each file slows every reader down.
                used = [name for name in row.column_names if not row[name].null_count]
                self.files.write(_file("trials", result.trial_id), to_parquet(row.select(used)))
        if not result.failed:
            self.drop_checkpoint(result.trial_id)

    @_retried
    def link(self, search: str, trial_id: str, study_id: str | None) -> None:
        """Note that a trial belongs to a search, whichever search ran it."""
        self._link(search, trial_id, study_id)

    def _link(self, search: str, trial_id: str, study_id: str | None) -> None:
        name = _file("searches", f"{trial_id}-{hashlib.sha256(search.encode()).hexdigest()[:12]}")
        content = self.files.read(name) if study_id else None
        if not self.files.exists(name) or (content and from_parquet(content)["study_id"][0].as_py() != study_id):
            row = {"trial_id": trial_id, "search": search, "study_id": study_id}
            self.files.write(name, to_parquet(pa.Table.from_pylist([row], SCHEMAS["searches"])))

    def keep(self, trial_id: str, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            self.files.write(f"{MODELS}/{trial_id}/{name}", content)

    @_retried
    def kept(self, trial_id: str, name: str) -> bytes | None:
        """A file of the trial's model or audit."""
        return self.files.read(f"{MODELS}/{trial_id}/{name}")

    def with_kept_files(self) -> list[str]:
        selector = fs.FileSelector(self.files.path(MODELS), allow_not_found=True)
        return sorted(entry.base_name for entry in self.files.filesystem.get_file_info(selector))

    @_retried
    def save_checkpoint(self, trial_id: str, content: bytes) -> None:
        self.files.write(f"{_CHECKPOINTS}/{trial_id}.pt", content)

    @_retried
    def checkpoint(self, trial_id: str) -> bytes | None:
        return self.files.read(f"{_CHECKPOINTS}/{trial_id}.pt")

    def drop_checkpoint(self, trial_id: str) -> None:
        self.files.delete(f"{_CHECKPOINTS}/{trial_id}.pt")

    def checkpointed(self) -> list[str]:
        return [entry.base_name.removesuffix(".pt") for entry in self.files.listing(_CHECKPOINTS)]

    @_retried
    def rows(self, table: str, trial_id: str) -> list[Row]:
        return self._rows(table, trial_id)

    def _rows(self, table: str, trial_id: str) -> list[Row]:
        content = self.files.read(_file(table, trial_id))
        nulls = dict.fromkeys(SCHEMAS[table].names)
        return [] if content is None else [nulls | row for row in from_parquet(content).to_pylist()]

    def row(self, trial_id: str) -> Row | None:
        return next(iter(self.rows("trials", trial_id)), None)

    def rows_of(self, trial_ids: set[str]) -> list[Row]:
        wanted = pa.array(trial_ids, pa.string())
        return self.table("trials").filter(pc.field("trial_id").isin(wanted)).to_pylist()

    def ids_with_status(self, *statuses: str) -> set[str]:
        trials = self.table("trials")
        return set(trials.filter(pc.field("status").isin(statuses))["trial_id"].to_pylist())

    def table(self, name: str) -> pa.Table:
        """A table's committed rows."""
        if name == "trials":
            return read_table(self.files, name)
        # The trials come first: whatever they include was whole before its details are read.
        committed = (
            self.table("trials")["trial_id"].to_pylist()
            if name == "searches"
            else list(self.ids_with_status(*COMPLETE))
        )
        return read_table(self.files, name).filter(pc.field("trial_id").isin(pa.array(committed, pa.string())))

    def _check_format(self) -> bool:
        taken = [table for table in SCHEMAS if self.files.exists(table)]
        marker = self.files.read(_MARKER)
        if marker is None:
            if taken:
                raise InputError(
                    f"{self.address} has a {taken[0]} folder but no {_MARKER}, so it is not a store. "
                    "Choose another folder."
                )
            return False
        try:
            version = int(json.loads(marker)["format"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self.address}/{_MARKER} is not the marker of a store. Choose another folder.") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.address} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade earl_ray."
            )
        return True

    def _declare_columns(self, table: str) -> None:
        """Readers take a folder's columns from its first file, so an empty first file holds them all."""
        name = f"{table}/{COLUMNS_FILE}"
        content = self.files.read(name)
        stored = pa.schema([]) if content is None else from_parquet(content).schema
        if not set(SCHEMAS[table].names) <= set(stored.names):
            self.files.write(name, to_parquet(pa.unify_schemas([SCHEMAS[table], stored]).empty_table()))


def _replaces(new: str, stored: str) -> bool:
    """A failure never replaces anything but a failure, and a complete trial is never replaced."""
    return stored == "failed" or (stored == "pruned" and new in COMPLETE)


def _file(table: str, trial_id: str) -> str:
    return f"{table}/trial-{trial_id}.parquet"
