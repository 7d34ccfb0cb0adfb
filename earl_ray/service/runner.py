"""Running a plan's backlog on a cluster."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from earl_ray.cluster.connection import connected
from earl_ray.errors import SweepError
from earl_ray.locations import without_credentials
from earl_ray.results.store import Store
from earl_ray.service.backlog import Backlog
from earl_ray.service.planning import Plan
from earl_ray.service.study import Study
from earl_ray.service.supervisor import Display, SweepSupervisor
from earl_ray.spec.search import Search
from earl_ray.trial.plan import Trial


def run_plan(search: Search, plan: Plan, backlog: Backlog, store: Store, display: Display) -> list[Trial]:
    """Run what is missing, and return all the search's trials: the plan's, then its studies'."""
    store.prepare()
    try:
        reused = [trial for trial in plan.trials if trial.id in backlog.complete]
        for trial in reused:
            store.link(search.name, trial.id, None)
        for trial_id in backlog.complete.intersection(store.checkpointed()):
            store.drop_checkpoint(trial_id)
        met = (
            _run_backlog(search, plan, backlog, store, display, bool(reused)) if backlog.trials or plan.studies else []
        )
    except OSError as error:
        raise SweepError(
            without_credentials(f"Stopped, because the store {store.address} kept failing: {error}")
        ) from None
    return [*plan.trials, *(trial for trial in met if trial.study_id)]


def _run_backlog(
    search: Search, plan: Plan, backlog: Backlog, store: Store, display: Display, has_success: bool
) -> list[Trial]:
    with connected() as scratch:
        from earl_ray.cluster.jobs import Jobs
        from earl_ray.cluster.nodes import read_capacity
        from earl_ray.cluster.sampler import OptunaSampler
        from earl_ray.cluster.scheduling import run_jobs

        studies = [
            Study(each, OptunaSampler(each.cell.tuning.space, each.cell.seeds[0]), store) for each in plan.studies
        ]
        supervisor = SweepSupervisor(search.name, store, backlog, studies, display, has_success)
        capacity = read_capacity()
        demands = [capacity.demand(search.resources, workers) for workers in supervisor.agenda.worker_counts()]
        jobs = Jobs(supervisor, plan.supplies, capacity)

        def interrupt() -> None:
            supervisor.interrupted = True

        try:
            with _on_stop_signal(interrupt):
                for demand in demands:
                    pace = (
                        "on as many nodes as the autoscaler gives"
                        if capacity.can_grow
                        else f"{capacity.lanes(demand)} at a time"
                    )
                    display.note(f"Each trial has {demand}, {pace}.")
                    run_jobs(jobs, demand, scratch)
        finally:
            supervisor.heartbeat.stop()
    return list(supervisor.trials.values())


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
