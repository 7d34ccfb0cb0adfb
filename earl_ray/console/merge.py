"""`earl-ray merge`."""

from earl_ray.console.options import narrowed, parse_assignments
from earl_ray.console.output import terminate_as_interrupt
from earl_ray.errors import InputError
from earl_ray.locations import store_location
from earl_ray.plurals import counted
from earl_ray.results.load import load
from earl_ray.results.merge import merge


def main(stores: list[str], out: str, only: list[str], without: list[str]) -> int:
    """Write the chosen trials of these stores as one new, compact store."""
    wanted, target = parse_assignments("--only", only), store_location(out)
    results = load(*stores)
    for store in results.stores:
        for note in store.pass_over_damage():
            print(f"Left out of {store.address}. {note}")
    unwanted = {results.row_with_id(start)["trial_id"] for start in without}
    results = narrowed(results, wanted)
    trial_ids = [row["trial_id"] for row in results.rows if row["trial_id"] not in unwanted]
    if not trial_ids:
        raise InputError("There is no trial to merge.")
    with terminate_as_interrupt():
        address = merge(results.with_trials(trial_ids), target)
    print(f"Merged {counted(len(trial_ids), 'trial')} into {address}")
    return 0
