"""`earl-ray report`."""

import gc
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from earl_ray.console.options import narrowed, parse_assignments, typed
from earl_ray.errors import InputError
from earl_ray.locations import is_uri
from earl_ray.report.page import write_report
from earl_ray.report.published import paper_values
from earl_ray.results.grid import omission
from earl_ray.results.load import load

# New objects between two collections, where Python's default is 700 or 2,000.
_COLLECTION_THRESHOLD = 200_000
# Rendering a figure takes about twice as long as making it, so more processes would only wait.
_MOST_PROCESSES = 4


def main(
    stores: list[str],
    out: str | None,
    measure: str,
    only: list[str],
    baseline: list[str],
    rename: list[tuple[str, str]],
) -> int:
    """Write the report of these stores, and print where its page is."""
    wanted, against = parse_assignments("--only", only), parse_assignments("--baseline", baseline)
    if several := [name for name, values in against.items() if len(values) > 1]:
        raise InputError(f"--baseline {several[0]} has several values. Give one.")
    results = load(*stores)
    if out is None:
        address = results.stores[0].address
        out = "report" if stores[1:] or is_uri(address) else f"{address}/report"
    chosen = narrowed(results, wanted)
    with _rare_garbage_collection():
        page = write_report(
            chosen,
            out,
            measure=measure,
            baseline={name: value for name, (value,) in typed(against, results).items()},
            published=paper_values(results),
            rename=dict(rename),
            processes=_rendering_processes(),
        )
    if left_out := omission(chosen.split_by_code()[1]):
        print(left_out)
    print(f"Report: {page}")
    return 0


def _rendering_processes() -> int:
    """One for each core on Linux. Elsewhere a fork is not safe."""
    if sys.platform != "linux":
        return 1
    return min(len(os.sched_getaffinity(0)), _MOST_PROCESSES)


@contextmanager
def _rare_garbage_collection() -> Iterator[None]:
    """Figures are made of many small objects, and looking for garbage among them took a seventh of the time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(_COLLECTION_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
