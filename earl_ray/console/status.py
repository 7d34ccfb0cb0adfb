"""`earl-ray status`."""

from collections import Counter

from earl_ray.console import text
from earl_ray.console.progress import clock, timing
from earl_ray.results.load import existing_store
from earl_ray.store.activity import running_sweeps


def main(store: str) -> int:
    """Print the store's counts, its running trials, the causes of its failures, and any damage."""
    target = existing_store(store)
    sweeps = running_sweeps(target.files)
    damage = target.pass_over_damage(at_a_glance=True)
    rows = target.table("trials").select(["trial_id", "status", "error"]).to_pylist()
    counts = Counter(row["status"] for row in rows)
    running = sum(len(sweep.running) for sweep in sweeps)
    others = [f"{counts[status]} {status}" for status in ("diverged", "pruned") if counts[status]]
    print(f"Store: {target.address}")
    print(", ".join([f"{counts['finished']} finished", f"{running} running", f"{counts['failed']} failed", *others]))
    for sweep in sweeps:
        print(f"{sweep.search} is running: {sweep.ended} of {sweep.to_run} trials have ended in {clock(sweep.seconds)}")
        for trial_id, trial in sweep.running.items():
            print(f"  {trial.share:4.0%}  {trial_id}  {trial.label}  {timing(trial)}")
    for line in [*text.problems(rows), *damage]:
        print(line)
    if damage:
        print("The counts leave out the trials that must run again. The next sweep on this store repairs it.")
    return 0
