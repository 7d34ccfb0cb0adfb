"""`earl-ray check`."""

import sys
from pathlib import Path

from earl_ray.console import text
from earl_ray.locations import store_location
from earl_ray.plurals import counted
from earl_ray.settings.search import Search, parse_overrides, read_search
from earl_ray.sweeps.check import run_checks


def main(search_file: str | None, store: str | None, assignments: list[str]) -> int:
    """Check that a search can run here, and print a table of the findings. The status is 1 if any check failed."""
    search = read_search(Path(search_file)) if search_file else Search("check")
    search = search.overridden(parse_overrides(assignments))
    location = store_location(f"results/{search.name}" if store is None else store)
    print("Checking the store, the data and each kind of node. This can take a few minutes.", file=sys.stderr)
    findings = []
    try:
        for finding in run_checks(search, location, is_example=not (search_file or assignments)):
            findings.append(finding)
    finally:
        # Also after Ctrl-C, because the last line then shows which check hung.
        print(text.table(["check", "where", "result", "details"], findings))
    failures = sum(finding.result == "FAILED" for finding in findings)
    print(f"\n{counted(failures, 'check')} failed." if failures else "\nNo check failed.")
    return int(failures > 0)
