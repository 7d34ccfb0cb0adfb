"""Running a plan's backlog on a cluster."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from earl_ray.cluster.connection import connected
from earl_ray.cluster.gpu_policy import GpuPolicy
from earl_ray.settings.search import Search
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import Backlog
from earl_ray.sweeps.driver import Driver
from earl_ray.sweeps.monitor import Display, Monitor
from earl_ray.sweeps.outage import stopping_on_outage
from earl_ray.sweeps.planning import Plan
from earl_ray.sweeps.study import RunningStudy
from earl_ray.sweeps.tracking import tracked
from earl_ray.sweeps.trial_queue import TrialQueue
from earl_ray.trial.plan import Trial


def run_plan(search: Search, plan: Plan, backlog: Backlog, store: Store, display: Display) -> list[Trial]:
    """Run what is missing, and return all the search's trials: the plan's, then its studies'."""
    store.prepare()
    reused = [trial for trial in plan.trials if trial.id in backlog.complete]
    with stopping_on_outage(store):
        for trial in reused:
            store.link(search.name, trial.id, None)
        for trial_id in backlog.complete.intersection(store.checkpointed()):
            store.drop_checkpoint(trial_id)
    if not backlog.trials and not plan.studies:
        return plan.trials
    handed_out = _run_backlog(search, plan, backlog, store, display, has_success=bool(reused))
    return [*plan.trials, *(trial for trial in handed_out if trial.study_id)]


def _run_backlog(
    search: Search, plan: Plan, backlog: Backlog, store: Store, display: Display, has_success: bool
) -> list[Trial]:
    with connected() as scratch, tracked(search.track, search.name, store.files, scratch, display.note) as tracking:
        from earl_ray.cluster.data_server import SharedAssets
        from earl_ray.cluster.neighbours import Neighbours
        from earl_ray.cluster.nodes import await_starting_nodes, read_capacity

        neighbours = Neighbours()
        queue = TrialQueue(backlog.trials, [RunningStudy(study, store) for study in plan.studies])
        capacity, most_workers = read_capacity(), queue.worker_counts()[-1]
        if not capacity.can_grow:
            await_starting_nodes(lambda: capacity.holds_best_demand(search.resources, most_workers), display.note)
        of_studies = [each for study in plan.studies for each in [study.example] * backlog.study_trials[study.id]]
        policy = GpuPolicy(capacity, search.resources, backlog.trials + of_studies, queue.count_waiting)
        monitor = Monitor(search.name, backlog, display, tracking)
        with Driver(search, store, queue, capacity, policy, monitor, has_success) as driver:
            # Only now, so that Tune is imported while the mailbox's process starts.
            from earl_ray.cluster.scheduling import run_on_tune

            with _on_stop_signal(driver.interrupt):
                run_on_tune(driver, neighbours, SharedAssets(plan.loader), scratch)
    return list(driver.trials.values())


@contextmanager
def _on_stop_signal(action: Callable[[], None]) -> Iterator[None]:
    """Let Ctrl-C and `ray job stop` wait until what has finished is stored. A second signal does not wait."""

    def handle(number: int, frame: object) -> None:
        action()
        signal.signal(number, signal.default_int_handler)

    before = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
