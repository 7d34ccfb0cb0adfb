"""A store's tables as DataFrames."""

from collections.abc import Iterator, Mapping
from os import PathLike, fspath

import pandas as pd

from earl_ray.errors import InputError
from earl_ray.locations import store_location
from earl_ray.results.schema import SCHEMAS
from earl_ray.results.store import Store


class Results(Mapping[str, pd.DataFrame]):
    """The tables by name or as attributes: `results["trials"]` or `results.trials`. Each is read on first use."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._frames: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> pd.DataFrame:
        if name not in SCHEMAS:
            raise KeyError(name)
        if name not in self._frames:
            self._frames[name] = self._store.table(name).to_pandas()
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
        return f"Results({self._store.address!r}: {', '.join(SCHEMAS)})"


def load(store: str | PathLike[str]) -> Results:
    """The tables of a store, without the details of any trial that was cut off while being written."""
    return Results(existing_store(fspath(store)))


def existing_store(location: str) -> Store:
    store = Store(store_location(location))
    if not store.exists:
        raise InputError(f"There is no store at {store.address}. A sweep's default store is results/<name>.")
    return store
