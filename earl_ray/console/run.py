"""`earl-ray run`."""

from earl_ray.console import text
from earl_ray.console.progress import ProgressDisplay
from earl_ray.errors import InputError, SweepError, describe
from earl_ray.locations import store_location
from earl_ray.results.store import Store
from earl_ray.service.single import run_single
from earl_ray.spec.search import parse_overrides


def main(assignments: list[str], store: str | None) -> int:
    given = {}
    for name, values in parse_overrides(assignments).items():
        if len(values) > 1:
            raise InputError(f"--set {name} has several values, and run does one trial. Use earl-ray sweep.")
        given[name] = values[0]
    target = None if store is None else Store(store_location(store))
    try:
        with ProgressDisplay(trials=1, cost=1) as display:
            row = run_single(given, target, lambda share: display.advance(0, share), display.note)
    except InputError:
        raise
    except Exception as error:
        raise SweepError(f"The trial failed. {describe(error)}") from None
    where = f"Store: {target.address}" if target else "Not stored. Add --store FOLDER to keep its tables."
    print(text.summary([row]), "", *text.problems([row]), where, sep="\n")
    return 0
