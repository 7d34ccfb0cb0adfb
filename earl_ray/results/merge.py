"""Writing the trials of several stores as one new store, with one file for each table."""

from collections.abc import Callable, Iterator
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from earl_ray.errors import InputError
from earl_ray.locations import without_credentials
from earl_ray.results.load import Results
from earl_ray.store.column_types import common_schema, conform, own_setting_names
from earl_ray.store.files import Files
from earl_ray.store.layout import COLUMNS_FILE, MERGED_FILE, MODELS
from earl_ray.store.model_files import CARD
from earl_ray.store.new_store import new_store
from earl_ray.store.requests import attached_file, read_attached, read_requests, request_file
from earl_ray.store.schema import DETAIL_TABLES, OPTIONAL_TABLES, SCHEMAS
from earl_ray.store.tables import to_parquet

# A merge holds this many trials' details in memory, and a reader of one trial decodes as many.
_TRIALS_PER_ROW_GROUP = 32

# How to read each file that is copied, by its name in the store. A damaged one reads as None.
_Copies = dict[str, Callable[[], bytes | None]]


def merge(results: Results, location: str) -> str:
    """Write these trials, with their details, searches, requests and kept models, as a new store. Returns its address.

    The store's marker is written last, so a merge that is cut off leaves nothing that opens as a store.
    """
    files, trials = Files(location), results.arrow_table("trials").sort_by("trial_id")
    for store in results.stores:
        if files.path("").startswith(store.files.path("")) and files.filesystem == store.files.filesystem:
            raise InputError(f"--out: {store.address} is never changed by a merge. Choose a folder outside it.")
    try:
        copies = _kept_files(results) | _request_files(results)
    except OSError as error:
        raise InputError(without_credentials(f"Cannot read the stores to merge: {error}")) from None
    of_tables = [f"{table}/{name}" for table in SCHEMAS for name in (MERGED_FILE, COLUMNS_FILE)]
    with new_store(files, [*copies, *of_tables]):
        for name, read in copies.items():
            if (content := read()) is not None:
                files.write(name, content)
        for table in (*DETAIL_TABLES, *OPTIONAL_TABLES):
            _write_details(results, table, files)
        _write_table(_links(results), "searches", files)
        _write_table(_without_unused_settings(trials), "trials", files)
    return files.address


def _kept_files(results: Results) -> _Copies:
    """The files of the kept models and audits.

    A trial's kept files come from one store: one with its model if any has it, and by preference its row's.
    """
    holders = [(store, set(store.with_kept_files())) for store in results.stores]
    readers: _Copies = {}
    for trial_id, home in results.homes.items():
        if not (stores := [store for store, trial_ids in holders if trial_id in trial_ids]):
            continue
        source = max(stores, key=lambda store: (store.kept(trial_id, CARD) is not None, store is home))
        for entry in source.files.listing(f"{MODELS}/{trial_id}"):
            readers[f"{MODELS}/{trial_id}/{entry.base_name}"] = partial(source.kept, trial_id, entry.base_name)
    return readers


def _request_files(results: Results) -> _Copies:
    """The files of the requests for these trials. Of a request that several stores hold, the latest is taken."""
    sources = [store.files for store in results.stores]
    trial_ids = {row["trial_id"] for row in results.rows}
    members = list(results.searches[["study_id", "trial_id"]].itertuples(index=False, name=None))
    held = [(request, source) for source in sources for request in read_requests(source)]
    readers: _Copies = {}
    for request, source in sorted(held, key=lambda pair: pair[0].asked_at):
        if request.among(trial_ids, members):
            readers[request_file(request)] = partial(source.read, request_file(request))
            readers |= {attached_file(each): partial(read_attached, sources, each) for each in request.attached}
    return readers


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
