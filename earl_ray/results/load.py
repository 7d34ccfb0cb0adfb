"""The tables of one or more stores as DataFrames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from os import PathLike, fspath
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from earl_ray.errors import InputError, suggestion
from earl_ray.locations import store_location
from earl_ray.results.columns import axis_value, stored_value
from earl_ray.results.revisions import REVISION_COLUMNS, code_by_trial, superseded, users_revisions
from earl_ray.store.column_types import concatenate
from earl_ray.store.requests import Request, read_requests
from earl_ray.store.schema import COMPLETE, SCHEMAS, Row
from earl_ray.store.store import Store
from earl_ray.store.tables import with_ids


class Results(Mapping[str, pd.DataFrame]):
    """The tables by name or as attributes: `results["trials"]` or `results.trials`. Each is read on first use."""

    def __init__(self, stores: Sequence[Store], whole: "Results | None" = None) -> None:
        self.stores = stores
        # What `only` chose from. A study's tuned settings show only in all its trials.
        self.whole = self if whole is None else whole
        self.chosen: dict[str, list[Any]] = {}
        self._frames: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in SCHEMAS:
            raise KeyError(name)
        if name not in self._frames:
            self._frames[name] = self.arrow_table(name).to_pandas()
        return self._frames[name]

    def __getattr__(self, name: str) -> pd.DataFrame:
        if name not in SCHEMAS:
            raise AttributeError(f"There is no table {name}. The tables are {', '.join(SCHEMAS)}.")
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(SCHEMAS)

    def __len__(self) -> int:
        return len(SCHEMAS)

    def __repr__(self) -> str:
        return f"Results({', '.join(repr(store.address) for store in self.stores)}: {', '.join(SCHEMAS)})"

    @cached_property
    def rows(self) -> list[Row]:
        """The trials as plain rows, with None for null."""
        return self.arrow_table("trials").to_pylist()

    def only(self, /, **wanted: Any) -> "Results":
        """The trials with these values in columns of `trials`. A list allows several.

        `search` counts reused trials too. `code` is `current`, `latest`, `older` or `newer`.
        """
        chosen = {name: _as_list(values) for name, values in wanted.items()}
        rows, columns = self.rows, [*self.arrow_table("trials").column_names, "code"]
        for name, values in chosen.items():
            if name not in columns:
                raise InputError(f"The trials have no column {name}. {suggestion(name, columns)}")
            if name == "search":
                rows = self._of_searches(rows, values)
            elif name == "code":
                code = code_by_trial(*self.whole._history((self.chosen | chosen).get("search")))
                if set(values).isdisjoint(code.values()):
                    found = ", ".join(sorted(set(code.values()))) or "none"
                    raise InputError(f"No trial has code={','.join(map(str, values))}. The store has: {found}.")
                rows = [row for row in rows if code.get(row["trial_id"]) in values]
            else:
                rows = _matching(rows, name, values)
        if chosen and not rows:
            asked = " and ".join(f"{name}={','.join(map(str, values))}" for name, values in chosen.items())
            raise InputError(f"No trial has {asked}.")
        narrowed = self.with_trials([row["trial_id"] for row in rows])
        narrowed.chosen = self.chosen | chosen
        return narrowed

    @cached_property
    def code(self) -> dict[str, str]:
        """Which code trained each trial, by its id: `current`, `latest`, `older` or `newer`."""
        return code_by_trial(*self.whole._history(self.chosen.get("search")))

    def split_by_code(self) -> tuple["Results", list[Row]]:
        """The trials that tables and figures show, and the rows that they leave out because their code was replaced.

        None is left out if `only` has chosen the code, or single trials.
        """
        if not self.chosen.keys().isdisjoint(["code", "trial_id", *REVISION_COLUMNS.values()]):
            return self, []
        replaced = superseded(*self.whole._history(self.chosen.get("search")))
        left_out = [row for row in self.rows if row["trial_id"] in replaced]
        if not left_out:
            return self, []
        return self.with_trials([row["trial_id"] for row in self.rows if row["trial_id"] not in replaced]), left_out

    @cached_property
    def requests(self) -> list[Request]:
        """What the stores' sweeps and runs asked for, the earliest first."""
        if self.whole is not self:
            return self.whole.requests
        found = (request for store in self.stores for request in read_requests(store.files))
        return sorted(found, key=lambda request: request.asked_at)

    def _history(self, searches: list[str] | None) -> tuple[list[Row], list[Request]]:
        """The rows and the requests that decide which code is the latest: those of these searches, or else all."""
        rows = self.rows if searches is None else self._of_searches(self.rows, searches)
        requests = self.requests if any(map(users_revisions, rows)) else []
        return rows, [request for request in requests if searches is None or request.search in searches]

    def _of_searches(self, rows: list[Row], searches: list[str]) -> list[Row]:
        linked = set(self.searches.trial_id[self.searches.search.isin(searches)])
        return [row for row in rows if row["trial_id"] in linked]

    def with_trials(self, trial_ids: Sequence[str]) -> "Results":
        """The trials with these ids."""
        narrowed = Results(self.stores, self.whole)
        narrowed.chosen = dict(self.chosen)
        narrowed._trials = [with_ids(table, trial_ids) for table in self._trials]
        return narrowed

    def row_with_id(self, start: str) -> Row:
        """The row of the one trial whose id is, or starts with, this text."""
        start = start.strip().lower()
        found = [row for row in self.rows if start and row["trial_id"].startswith(start)]
        if not found:
            raise InputError(f"No trial has the id {start}. The ids are in the trial_id column of the trials table.")
        if len(found) > 1:
            raise InputError(f"{len(found):,} trials have an id that starts with {start}. Give more of it.")
        return found[0]

    def details(self, name: str, trial_ids: Iterable[str]) -> pd.DataFrame:
        """The rows of a few trials in a table of details, such as `accuracy`, without reading the other trials'."""
        positions = {trial_id: position for position, trial_id in enumerate(trial_ids)}
        rows: list[Row] = []
        for store in self.stores:
            own = [trial_id for trial_id in positions if self.homes.get(trial_id) is store]
            try:
                rows += store.reader.details(name, own).to_pylist()
            except (OSError, pa.ArrowException) as error:
                raise InputError(f"Cannot read {store.address}/{name}: {error}") from None
        frame = pd.DataFrame(sorted(rows, key=lambda row: positions[row["trial_id"]]))
        return frame.reindex(columns=list(dict.fromkeys([*SCHEMAS[name].names, *frame.columns])))

    @cached_property
    def _trials(self) -> list[pa.Table]:
        """The rows that count, for each store. A trial that several hold counts in the first where it is complete."""
        tables = [store.table("trials") for store in self.stores]
        homes: dict[str, int] = {}
        for statuses in (COMPLETE, ("pruned",), ("failed",)):
            for index, table in enumerate(tables):
                homes = dict.fromkeys(_ids(table, statuses), index) | homes
        return [
            with_ids(table, (trial_id for trial_id, home in homes.items() if home == index))
            for index, table in enumerate(tables)
        ]

    @cached_property
    def homes(self) -> dict[str, Store]:
        """The store that each complete trial counts in, by trial id."""
        pairs = zip(self.stores, self._trials, strict=True)
        return {trial_id: store for store, trials in pairs for trial_id in _ids(trials, COMPLETE)}

    def arrow_table(self, name: str) -> pa.Table:
        """A table in Arrow's form, read anew."""
        # The trials come first: whatever they include was whole before its details are read.
        trials = self._trials
        if name == "trials":
            return concatenate(trials)
        parts = [store.reader.read(name, _ids(own, COMPLETE)) for store, own in zip(self.stores, trials, strict=True)]
        if name == "searches":
            links = with_ids(concatenate(parts), concatenate(trials)["trial_id"].to_pylist())
            return links.group_by(links.column_names, use_threads=False).aggregate([]) if parts[1:] else links
        return concatenate([with_ids(part, _ids(own, COMPLETE)) for part, own in zip(parts, trials, strict=True)])


def load(store: str | PathLike[str], *more: str | PathLike[str]) -> Results:
    """The tables of one or more stores, without the details of any trial that was cut off while being written."""
    return Results([existing_store(fspath(location)) for location in (store, *more)])


def existing_store(location: str) -> Store:
    """The store at a location that the user named. Raises if there is none."""
    store = Store(store_location(location))
    if not store.exists:
        raise InputError(f"There is no store at {store.address}. A sweep's default store is results/<name>.")
    return store


def _as_list(values: Any) -> list[Any]:
    return list(values) if isinstance(values, list | tuple | set) else [values]


def _matching(rows: list[Row], name: str, values: list[Any]) -> list[Row]:
    def matches(row: Row) -> bool:
        return stored_value(row, name) in values or axis_value(row, name) in values

    # As in the papers' tables, the methods without a buffer or without epochs stand beside those that have them.
    keeps_unused = name in ("buffer_size", "epochs") and any(map(matches, rows))
    return [row for row in rows if matches(row) or (keeps_unused and axis_value(row, name) is None)]


def _ids(trials: pa.Table, statuses: Sequence[str]) -> list[str]:
    return trials["trial_id"].filter(pc.is_in(trials["status"], pa.array(statuses))).to_pylist()
