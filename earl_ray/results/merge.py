"""Writing the trials of several stores as one new store, with one file for each table."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import pyarrow as pa
import pyarrow.parquet as pq

from earl_ray.errors import InputError, SweepError
from earl_ray.locations import without_credentials
from earl_ray.results.load import Results
from earl_ray.store.column_types import common_schema, conform, own_setting_names
from earl_ray.store.files import Files
from earl_ray.store.layout import COLUMNS_FILE, MARKER, MERGED_FILE, MODELS, UNFINISHED_MERGE
from earl_ray.store.model_files import CARD
from earl_ray.store.schema import DETAIL_TABLES, OPTIONAL_TABLES, SCHEMAS
from earl_ray.store.store import write_marker
from earl_ray.store.tables import to_parquet

# A merge holds this many trials' details in memory, and a reader of one trial decodes as many.
_TRIALS_PER_ROW_GROUP = 32


def merge(results: Results, location: str) -> str:
    """Write these trials, with their details, searches and kept models, as a new store. Returns its address.

    The store's marker is written last, so a merge that is cut off leaves nothing that opens as a store.
    """
    files, trials = Files(location), results.arrow_table("trials").sort_by("trial_id")
    for store in results.stores:
        if files.path("").startswith(store.files.path("")) and files.filesystem == store.files.filesystem:
            raise InputError(f"--out: {store.address} is never changed by a merge. Choose a folder outside it.")
    with _new_store(files):
        _copy_models(results, files)
        for table in (*DETAIL_TABLES, *OPTIONAL_TABLES):
            _write_details(results, table, files)
        _write_table(_links(results), "searches", files)
        _write_table(_without_unused_settings(trials), "trials", files)
    return files.address


@contextmanager
def _new_store(files: Files) -> Iterator[None]:
    """Claim an empty place. It becomes a store at the end, or is emptied again after an error."""
    try:
        # Before the lock too, because locking makes a file.
        _check_is_free(files)
        with files.locked():
            _check_is_free(files)
            try:
                files.write(UNFINISHED_MERGE, b"A merge into this folder has not ended. If it died, run it again.\n")
                _clear(files)
                yield
                write_marker(files)
            except BaseException:
                with suppress(OSError):
                    _clear(files)
                    files.delete(UNFINISHED_MERGE)
                raise
            files.delete(UNFINISHED_MERGE)
    except OSError as error:
        raise SweepError(without_credentials(f"Nothing was merged into {files.address}: {error}")) from None


def _check_is_free(files: Files) -> None:
    try:
        names = set(files.names()) - {".lock"}
    except OSError as error:
        raise InputError(without_credentials(f"--out: cannot use {files.address}: {error}")) from None
    if names and (MARKER in names or UNFINISHED_MERGE not in names):
        raise InputError(f"--out: {files.address} is not empty. Choose a new folder: nothing is ever overwritten.")


def _clear(files: Files) -> None:
    files.delete(MARKER)
    for folder in (*SCHEMAS, MODELS):
        files.delete_folder(folder)


def _copy_models(results: Results, files: Files) -> None:
    """A trial's kept files come from one store: one with its model if any has it, and by preference its row's."""
    holders = [(store, set(store.with_kept_files())) for store in results.stores]
    for trial_id, home in results.homes.items():
        if not (stores := [store for store, trial_ids in holders if trial_id in trial_ids]):
            continue
        source = max(stores, key=lambda store: (store.kept(trial_id, CARD) is not None, store is home))
        for entry in source.files.listing(f"{MODELS}/{trial_id}"):
            if (content := source.kept(trial_id, entry.base_name)) is not None:
                files.write(f"{MODELS}/{trial_id}/{entry.base_name}", content)


def _write_details(results: Results, table: str, files: Files) -> None:
    declared = (store.reader.declared(table) for store in results.stores)
    schema = common_schema([SCHEMAS[table], *(each for each in declared if each is not None)])
    with (
        files.writing(f"{table}/{MERGED_FILE}") as path,
        # The ids' statistics let a reader of one trial skip the other row groups.
        pq.ParquetWriter(path, schema, write_statistics=["trial_id"], write_page_checksum=True) as writer,
    ):
        for trial_ids in _batches(sorted(results.homes)):
            rows = pa.concat_tables(conform(part, schema) for part in _details_of(results, table, trial_ids))
            # The sort is stable, so each trial's rows keep their order.
            writer.write_table(rows.sort_by("trial_id"))
    files.write(f"{table}/{COLUMNS_FILE}", to_parquet(schema.empty_table()))


def _batches(trial_ids: list[str]) -> Iterator[list[str]]:
    for start in range(0, len(trial_ids), _TRIALS_PER_ROW_GROUP):
        yield trial_ids[start : start + _TRIALS_PER_ROW_GROUP]


def _details_of(results: Results, table: str, trial_ids: list[str]) -> Iterator[pa.Table]:
    for store in results.stores:
        yield store.reader.details(table, [trial_id for trial_id in trial_ids if results.homes[trial_id] is store])


def _write_table(rows: pa.Table, table: str, files: Files) -> None:
    files.write(f"{table}/{MERGED_FILE}", to_parquet(rows))
    files.write(f"{table}/{COLUMNS_FILE}", to_parquet(rows.schema.empty_table()))


def _links(results: Results) -> pa.Table:
    """One row for each trial and search. Where the stores differ, one that names a study is kept."""
    links = results.arrow_table("searches")
    others = [name for name in links.column_names if name not in ("trial_id", "search")]
    merged = links.group_by(["trial_id", "search"], use_threads=False).aggregate([(name, "first") for name in others])
    return conform(merged.rename_columns({f"{name}_first": name for name in others}), links.schema)


def _without_unused_settings(trials: pa.Table) -> pa.Table:
    """Drop the own settings of trials that were left out, so that their names are free for another type."""
    needed = {*SCHEMAS["trials"].names, *own_setting_names(trials)}
    return trials.select(
        [name for name in trials.column_names if name in needed or trials[name].null_count < len(trials)]
    )
