"""`earl-ray sweep`."""

import shlex
from pathlib import Path

from earl_ray.console import text
from earl_ray.console.dry_run import listing, resolved_settings, time_needed
from earl_ray.console.progress import ProgressDisplay
from earl_ray.locations import store_location
from earl_ray.results.summary import axes
from earl_ray.settings.search import parse_overrides, read_search
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import find_backlog
from earl_ray.sweeps.estimate import estimate_training
from earl_ray.sweeps.guessing import guessing_remarks
from earl_ray.sweeps.planning import Plan, TunedCombination, make_plan
from earl_ray.sweeps.recording import record_request, record_studies
from earl_ray.sweeps.runner import run_plan
from earl_ray.sweeps.scaling import scaling_remarks
from earl_ray.sweeps.tracking import check_trackers
from earl_ray.sweeps.unused import idle_ablations, unused_remarks

# Plain pandas takes about 2 ms and 200 kB for each file of `trials`, which starts to hurt here.
_MERGE_FROM_FILES = 1000
# The setting that each column of content follows from.
_SOURCES = {
    "data_fingerprint": "data",
    "noise_fingerprint": "noise_file",
    "scenario_fingerprint": "scenario",
    "weights_revision": "backbone",
    "method_revision": "method",
}


def main(search_file: str, store: str | None, assignments: list[str], dry_run: bool, show_settings: bool) -> int:
    """Run the trials of a search that the store lacks, and print the results. A dry run only lists them."""
    dry_run = dry_run or show_settings
    search = read_search(Path(search_file)).overridden(parse_overrides(assignments))
    check_trackers(search.track)
    target = Store(store_location(f"results/{search.name}" if store is None else store))
    plan = make_plan(search, [target], may_download=not dry_run)
    examples = [*plan.trials, *(study.example for study in plan.studies)]
    target.check_settings(trial.row("finished") for trial in examples)
    for note in target.pass_over_damage() if dry_run else target.repair():
        print(note)
    backlog = find_backlog(plan, target)
    tuned = search.tuning.names if search.tuning else []
    ablated = search.tuning.ablated if search.tuning else []
    names = list(dict.fromkeys([*_axes(plan), *tuned, *ablated, "seed"]))
    count = f"{backlog.total} trials, {backlog.to_run} to run"
    for note in [
        *plan.loader.notes,
        *unused_remarks(search, plan.combinations),
        *idle_ablations(search, plan),
        *scaling_remarks(plan.combinations),
    ]:
        print(note)
    if dry_run:
        print(listing(plan, backlog, names))
        if show_settings:
            print("", *resolved_settings(plan, names), "", sep="\n")
        if backlog.to_run:
            print(time_needed(estimate_training(plan, backlog, target), backlog.to_run))
        print(f"Store: {target.address}", count, sep="\n")
        return 0

    print(f"{search.name}: {count}. Store: {target.address}", flush=True)
    target.prepare()
    request = record_request(target, search, plan, trains=backlog.to_run > 0)
    with ProgressDisplay(backlog.to_run, backlog.cost, names) as display:
        trials = run_plan(search, plan, backlog, target, display)
    record_studies(target, request, trials)
    stored = {row["trial_id"]: row for row in target.rows_of({trial.id for trial in trials})}
    rows = [stored[trial.id] for trial in trials if trial.id in stored]
    remarks = [*text.problems(rows), *guessing_remarks(rows, trials, plan.loader)]
    print(
        "", text.summary(rows, tuned), "", *text.ablations(rows, tuned), *remarks, f"Store: {target.address}", sep="\n"
    )
    if len(target.files.listing("trials")) > _MERGE_FROM_FILES:
        command = f"earl-ray merge {shlex.quote(target.address)} --out NEW_STORE"
        print(f"Plain pandas is slow on a store of this many files. For a compact copy, run: {command}")
    return int(any(row["status"] == "failed" for row in rows))


def _axes(plan: Plan) -> list[str]:
    """The settings that tell the plan's trials apart."""

    trials = [*plan.trials, *(study.example for study in plan.studies)]
    rows = [trial.row("finished") for trial in trials]
    for item, _ in plan.awaiting_data:
        settings = item.example if isinstance(item, TunedCombination) else item
        rows.append({**settings.flat(), "own_settings": ",".join(settings.own)})
    return [_SOURCES.get(name, name) for name in axes(rows)]
