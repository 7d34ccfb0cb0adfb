"""Running one trial from Python."""

from os import PathLike, fspath
from pathlib import Path
from typing import Any

import pandas as pd

from earl_ray.locations import store_location
from earl_ray.settings.search import parse_settings
from earl_ray.store.store import Store
from earl_ray.sweeps.single import run_single


def run(*, store: str | PathLike[str] | None = None, **settings: Any) -> pd.Series:
    """Run one trial in this process, and return its row of the `trials` table.

    With a `store`, all the trial's tables are kept there, and a trial that it has already is not run again.
    """
    given = parse_settings(settings, Path.cwd())
    target = None if store is None else Store(store_location(fspath(store)))
    row = run_single(given, target)
    return pd.Series(row, dtype=object, name=row["trial_id"])
