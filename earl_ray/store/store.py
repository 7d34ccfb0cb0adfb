"""A result store: a folder for each table, and in it a Parquet file for each trial."""

import json
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.compute as pc
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from earl_ray.errors import InputError
from earl_ray.store.column_types import check_own_values, common_schema, own_columns, own_values
from earl_ray.store.damage import Damage, find_damage
from earl_ray.store.files import Files
from earl_ray.store.integrity import is_whole
from earl_ray.store.layout import (
    CHECKPOINTS,
    COLUMNS_FILE,
    MARKER,
    MERGED_FILE,
    MODELS,
    SET_ASIDE,
    UNFINISHED_MERGE,
    link_file,
    trial_file,
)
from earl_ray.store.model_files import AUDIT, SUSPECTS
from earl_ray.store.schema import COMPLETE, FORMAT_VERSION, SCHEMAS, Row, TrialResult
from earl_ray.store.tables import TableReader, to_parquet, with_ids

# A store keeps the first format until it has merged files, so that older releases can still use it.
_FORMAT_WITHOUT_MERGED_FILES = 1
# A sweep commits from many threads, and a bucket has no lock. This guards the files that all trials rewrite.
_REWRITING = threading.Lock()
# Waits of 1, 2, 4, 8 and 16 seconds outlast a server's restart.
_retried = retry(
    retry=retry_if_exception_type(OSError), wait=wait_exponential(), stop=stop_after_attempt(6), reraise=True
)


class Store:
    """The results in a folder or bucket. Call `repair` and `prepare` before the first write."""

    def __init__(self, location: str) -> None:
        """Check what is at the location, and write nothing."""
        self.files = Files(location)
        self.address = self.files.address
        self.reader = TableReader(self.files)
        self._marker_is_damaged = False
        # What `pass_over_damage` found, and `repair` would set aside.
        self._passed_over = Damage()
        with self._explaining_errors(f"Cannot use {self.address} as a store"):
            self.exists = self._check_format()

    def prepare(self) -> None:
        """Make the store ready for writing, with every column of this release."""
        with self._explaining_errors(f"Cannot write to the store {self.address}"):
            if not self.exists:
                write_marker(self.files)
            with self.files.locked():
                for table in SCHEMAS:
                    self._declare_columns(table, SCHEMAS[table])
        self.exists = True

    def repair(self) -> list[str]:
        """Move stray and damaged files to `_set_aside`, so that their trials run again. Returns what to tell the user.

        Nothing is deleted, and afterwards plain pandas reads every table.
        """
        if not self.exists:
            return []
        with self._explaining_errors(f"Cannot repair the store {self.address}"):
            # The first look can take long, so it holds no lock. The second reads only what is new or damaged.
            damage = self._find_damage()
            with self.files.locked():
                if damage.to_set_aside:
                    damage = self._find_damage()
                folder = f"{SET_ASIDE}/{datetime.now(UTC):%Y-%m-%d-%H%M%S}-{uuid.uuid4().hex[:6]}"
                for name in damage.to_set_aside:
                    # The marker is copied, because a store that lacks one is refused.
                    (self.files.copy if name == MARKER else self.files.move)(name, f"{folder}/{name}")
                if self._marker_is_damaged:
                    write_marker(self.files)
                self._marker_is_damaged, self._passed_over = False, Damage()
                self._restore_tables()
        if not damage.to_set_aside:
            return []
        return [*damage.describe(), f"Nothing was deleted: the files are set aside in {self.address}/{folder}."]

    def pass_over_damage(self, *, at_a_glance: bool = False) -> list[str]:
        """Make this object read the store as if it were repaired, and change no file. Returns what to tell the user.

        `at_a_glance` checks models' weights by their length alone, and overlooks trials that are half stored.
        """
        if self.exists:
            with self._explaining_errors(f"Cannot read the store {self.address}"):
                self._passed_over = self._find_damage(at_a_glance)
        return self._passed_over.describe()

    def check_settings(self, rows: Iterable[Row]) -> None:
        """Refuse trials, before they train, whose own settings cannot share a column with each other or the store."""
        with self._explaining_errors(f"Cannot read the store {self.address}"):
            declared = self.reader.declared("trials")
        check_own_values(rows, pa.schema([]) if declared is None else declared)

    @_retried
    def commit(self, result: TrialResult, search: str | None = None) -> None:
        """Store a trial, unless the store already has as much for it."""
        if result.checkpoint is not None:
            self.files.write(_checkpoint_file(result.trial_id), result.checkpoint)
        with self.files.locked():
            if search is not None:
                self._link(search, result.trial_id, result.row["study_id"])
            stored = self._row(result.trial_id)
            # Also for a trial that is stored already, and has run again to keep its model.
            self.keep(result.trial_id, result.files)
            if stored is None or _replaces(result.row, stored):
                for table, rows in result.details.items():
                    self.files.write(f"{table}/{trial_file(result.trial_id)}", to_parquet(rows))
                # Last, because it is what makes the others count.
                self._write_row({**result.row, "search": search})
        if not result.failed and result.checkpoint is None:
            self.drop_checkpoint(result.trial_id)

    @_retried
    def link(self, search: str, trial_id: str, study_id: str | None) -> None:
        """Note that a trial belongs to a search, whichever search ran it."""
        with self.files.locked():
            self._link(search, trial_id, study_id)

    def keep(self, trial_id: str, files: dict[str, bytes]) -> None:
        """Store files of a trial's model or audit, by name."""
        for name, content in files.items():
            self.files.write(f"{MODELS}/{trial_id}/{name}", content)

    @_retried
    def kept(self, trial_id: str, name: str) -> bytes | None:
        """A file of the trial's model or audit. A damaged audit counts as missing, and a damaged model is refused."""
        path = f"{MODELS}/{trial_id}/{name}"
        content = None if path in self._passed_over.to_set_aside else self.files.read(path)
        if content is None or is_whole(name, pa.BufferReader(content)):
            return content
        if name in (AUDIT, SUSPECTS):
            self.reader.report_damage(path)
            return None
        raise InputError(f"{self.address}/{path} is damaged. Run the trial's sweep again, which replaces the model.")

    def with_kept_files(self) -> list[str]:
        """The ids of the trials that have a model or an audit."""
        return self.files.folders(MODELS)

    @_retried
    def save_checkpoint(self, trial_id: str, content: bytes) -> None:
        """Replace an unfinished trial's checkpoint."""
        self.files.write(_checkpoint_file(trial_id), content)

    @_retried
    def checkpoint(self, trial_id: str) -> bytes | None:
        """An unfinished trial's latest checkpoint, if it has one."""
        return self.files.read(_checkpoint_file(trial_id))

    def drop_checkpoint(self, trial_id: str) -> None:
        """Delete a trial's checkpoint, if it has one."""
        self.files.delete(_checkpoint_file(trial_id))

    def checkpointed(self) -> list[str]:
        """The ids of the trials that have a checkpoint."""
        return [entry.base_name.removesuffix(".pt") for entry in self.files.listing(CHECKPOINTS)]

    @_retried
    def rows(self, table: str, trial_id: str) -> list[Row]:
        """One trial's rows in a table of details."""
        return self.reader.details(table, [trial_id]).to_pylist()

    @_retried
    def row(self, trial_id: str) -> Row | None:
        """A trial's row, with every column of the schema and its own settings."""
        return self._row(trial_id)

    def rows_of(self, trial_ids: set[str]) -> list[Row]:
        """The rows of these trials, as far as the store has them."""
        return with_ids(self.table("trials"), trial_ids).to_pylist()

    def ids_with_status(self, *statuses: str) -> set[str]:
        """The ids of the trials that have one of these statuses."""
        trials = self.table("trials")
        return set(trials.filter(pc.field("status").isin(statuses))["trial_id"].to_pylist())

    def table(self, name: str) -> pa.Table:
        """A table's committed rows."""
        if name == "trials":
            trials, lost = self.reader.read(name), self._passed_over.lost_trials
            return trials.filter(~pc.field("trial_id").isin(list(lost))) if lost else trials
        # The trials come first: whatever they include was whole before its details are read.
        if name == "searches":
            committed = self.table("trials")["trial_id"].to_pylist()
        else:
            committed = self.ids_with_status(*COMPLETE)
        return with_ids(self.reader.read(name), committed)

    def _row(self, trial_id: str) -> Row | None:
        found = self.reader.one_file("trials", trial_file(trial_id))
        if found is None:
            return None
        # A merged row also has other trials' own settings, as nulls.
        values = {name: value for name, value in found.to_pylist()[0].items() if value is not None}
        return complete_row(values)

    def _write_row(self, row: Row) -> None:
        own = own_columns(row)
        if own.names:
            self._declare_columns("trials", own)
        table = pa.Table.from_pylist([row], pa.schema([*SCHEMAS["trials"], *own]))
        # Most settings are other methods', and each column in each file slows every reader down.
        used = [name for name in table.column_names if not table[name].null_count]
        self._write_in_place_of_merged_row("trials", trial_file(row["trial_id"]), table.select(used))

    def _link(self, search: str, trial_id: str, study_id: str | None) -> None:
        file_name = link_file(trial_id, search)
        if study_id is None and self.files.exists(f"searches/{file_name}"):
            return
        stored = self.reader.one_file("searches", file_name)
        if stored is None or study_id not in (None, stored["study_id"][0].as_py()):
            link = {"trial_id": trial_id, "search": search, "study_id": study_id}
            self._write_in_place_of_merged_row("searches", file_name, pa.Table.from_pylist([link], SCHEMAS["searches"]))

    def _write_in_place_of_merged_row(self, table: str, file_name: str, row: pa.Table) -> None:
        """The merged row goes first, so that plain pandas never sees both. It is never that of a complete trial."""
        self._drop_merged_rows(table, [file_name])
        self.files.write(f"{table}/{file_name}", to_parquet(row))

    def _drop_merged_rows(self, table: str, file_names: list[str]) -> None:
        merged = self.reader.merged_rows(table)
        if merged and any(name in merged.positions for name in file_names):
            with _REWRITING:
                merged = self.reader.merged_rows(table) or merged
                self.files.write(f"{table}/{MERGED_FILE}", to_parquet(merged.without(file_names)))

    def _find_damage(self, at_a_glance: bool = False) -> Damage:
        damage = find_damage(self.files, self.reader, reads_weights=not at_a_glance)
        if at_a_glance:
            damage.leftovers.clear()
        if self._marker_is_damaged:
            damage.damaged.add(MARKER)
        return damage

    def _restore_tables(self) -> None:
        """Mend what damage, or two sweeps in a bucket without locks, can leave: undeclared columns and double rows."""
        for table in SCHEMAS:
            self._declare_columns(table, self.reader.read(table).schema if table == "trials" else SCHEMAS[table])
        for table in ("trials", "searches"):
            if self.reader.merged_rows(table):
                self._drop_merged_rows(table, [entry.base_name for entry in self.files.listing(table)])

    def _declare_columns(self, table: str, columns: pa.Schema) -> None:
        """Readers take a folder's columns from its first file, so an empty first file holds them all."""
        with _REWRITING:
            declared = self.reader.declared(table)
            stored = self.reader.schema_of_files(table) if declared is None else declared
            needed = common_schema([SCHEMAS[table], stored, columns])
            if declared is None or _types(needed) != _types(declared):
                self.files.write(f"{table}/{COLUMNS_FILE}", to_parquet(needed.empty_table()))

    def _check_format(self) -> bool:
        """Whether there is a store here. Raises if something else is, or a store that this release cannot read."""
        tables = [table for table in SCHEMAS if self.files.exists(table)]
        marker = self.files.read(MARKER)
        if marker is None:
            if self.files.exists(UNFINISHED_MERGE):
                raise InputError(f"A merge into {self.address} has not ended. If it was killed, run it again.")
            if tables:
                raise InputError(
                    f"{self.address} has a {tables[0]} folder but no {MARKER}, so it is not a store. "
                    "Choose another folder."
                )
            return False
        try:
            version = int(json.loads(marker)["format"])
        except (ValueError, KeyError, TypeError):
            if marker and not any(self.files.exists(f"{table}/{COLUMNS_FILE}") for table in tables):
                raise InputError(
                    f"{self.address}/{MARKER} is not the marker of a store. Choose another folder."
                ) from None
            self._marker_is_damaged = True
            return True
        if version > FORMAT_VERSION:
            raise InputError(
                f"{self.address} has format {version}, and this release reads up to {FORMAT_VERSION}. Upgrade earl_ray."
            )
        return True

    @staticmethod
    @contextmanager
    def _explaining_errors(what_failed: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InputError(f"{what_failed}: {error}") from None


def write_marker(files: Files) -> None:
    """Write the file that makes a folder a store, and gives its format."""
    is_merged = any(files.exists(f"{table}/{MERGED_FILE}") for table in SCHEMAS)
    version = FORMAT_VERSION if is_merged else _FORMAT_WITHOUT_MERGED_FILES
    files.write(MARKER, json.dumps({"format": version}).encode())


def complete_row(row: Row) -> Row:
    """The row with every column of the `trials` schema, followed by its own settings."""
    return {name: row.get(name) for name in SCHEMAS["trials"].names} | own_values(row)


def _checkpoint_file(trial_id: str) -> str:
    return f"{CHECKPOINTS}/{trial_id}.pt"


def _types(schema: pa.Schema) -> dict[str, pa.DataType]:
    return {field.name: field.type for field in schema}


def _replaces(new: Row, stored: Row) -> bool:
    """A complete trial is never replaced, and a failure always is.

    A pruned trial gives way to one that came further, and to a failure while its own study trained it further.
    """
    if stored["status"] != "pruned":
        return stored["status"] == "failed"
    if new["status"] == "failed":
        return new["study_id"] is not None and new["study_id"] == stored["study_id"]
    return new["status"] in COMPLETE or len(new.get("val_curve") or []) > len(stored["val_curve"] or [])
