"""Ray Tune as the scheduler of a sweep's jobs."""

import logging
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import remove_placement_group

from earl_ray.cluster import private
from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.jobs import Jobs
from earl_ray.cluster.reporting import reporting_to_tune
from earl_ray.cluster.startup import prepare_process
from earl_ray.gpu_probe.profile import MOST_PER_GPU
from earl_ray.trial.plan import Trial

# The least that Ray can reserve. It only ties a Tune trial to a node.
_TOKEN_AMOUNT = 0.0001
# Tune's own default for a grid. Each pending trial has a placement group, which slows Ray's scheduler.
_MOST_PENDING_TRIALS = 200
# Finding orphans reads Ray's whole table of placement groups, so it is not done on every step.
_FREE_ORPHANS_SECONDS = 2
# Enough of an error's last line to tell its cause.
_CAUSE_LETTERS = 1000


def run_jobs(jobs: Jobs, demand: Demand, scratch: Path, label: Callable[[Trial], str]) -> None:
    """Run all the trials that have the demand's number of workers. Tune names its trials by their `label`."""
    alone = demand.workers == 1
    # Train workers lie outside their Tune trial, which therefore takes no CPU: if it held one, it could starve
    # its own workers. It stays on the driver's node, which the autoscaler never removes.
    beside_driver = tune.PlacementGroupFactory(
        [{f"node:{ray.util.get_node_ip_address()}": _TOKEN_AMOUNT}],
        # Several nodes can share an address.
        bundle_label_selector=[{"ray.io/node-id": ray.get_runtime_context().get_node_id()}],
    )

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["demand"].bundle]) if alone else beside_driver

    def suggest() -> dict[str, Any] | str | None:
        concurrency = jobs.capacity.concurrency(demand)
        # Tune keeps a finished actor for reuse only if another trial is waiting for it.
        if jobs.load(demand) >= (2 * concurrency if alone else concurrency):
            return None
        number = jobs.open_next(demand, concurrency)
        if number is None:
            # A job that is still out may lead to more.
            return None if jobs.out else Searcher.FINISHED
        first, *others = jobs.out[number].remaining.values()
        name = label(first) + (f" and {len(others)} more" if others else "")
        return {"job": number, "demand": jobs.out[number].demand, "name": name}

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    most_at_once = jobs.capacity.concurrency(demand) * (MOST_PER_GPU if jobs.gpu_policy.may_pack(demand) else 1)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(min(most_at_once, _MOST_PENDING_TRIALS))
    tuner = tune.Tuner(
        tune.with_resources(_trainable(jobs.mailbox, str(scratch)), resources),
        tune_config=tune.TuneConfig(
            search_alg=_JobSource(suggest),
            scheduler=_OldestFirst(),
            num_samples=-1,
            reuse_actors=alone,
            trial_name_creator=lambda trial: trial.config["name"],
            trial_dirname_creator=lambda trial: f"job-{trial.config['job']}",
        ),
        run_config=tune.RunConfig(
            name=f"workers-{demand.workers}",
            storage_path=str(scratch),
            verbose=0,
            callbacks=[_Watcher(jobs, frees_orphans=not alone)],
        ),
    )
    private.fit_without_counting_callbacks(tuner)


def _trainable(mailbox: Any, scratch: str) -> Callable[[dict[str, Any]], None]:
    # Ray's dashboard shows this function's name for each of Tune's actors.
    def earl_ray_trial(config: dict[str, Any]) -> None:
        job, demand = config["job"], config["demand"]
        with reporting_to_tune(mailbox, job):
            # Imported where they run: the driver needs neither torch nor Train.
            if demand.workers == 1:
                prepare_process()
                from earl_ray.cluster.worker import work_alone

                work_alone(mailbox, job, demand)
            else:
                from earl_ray.cluster.train import work_on_train

                work_on_train(mailbox, job, demand, scratch, config["name"])

    return earl_ray_trial


class _OldestFirst(FIFOScheduler):
    """Starts jobs in the order of their numbers. Tune's scheduler looks through all past trials on every step."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        pending = private.pending_tune_trials(tune_controller)
        return min(pending, key=lambda trial: trial.config["job"], default=None)


class _NotSaved:
    """Tune pickles its searcher and callbacks for a restore that is never used: the store says what is left."""

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _JobSource(_NotSaved, Searcher):
    """Hands out jobs as Tune has room, so that retries and studies can add to them."""

    def __init__(self, suggest: Callable[[], dict[str, Any] | str | None]) -> None:
        super().__init__()
        self._suggest = suggest

    def suggest(self, trial_id: str) -> Any:
        return self._suggest()

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """Left to the watcher, which is also given the error."""


class _Watcher(_NotSaved, tune.Callback):
    """Does its work at a step's end, because Tune swallows exceptions from the other calls."""

    def __init__(self, jobs: Jobs, frees_orphans: bool) -> None:
        self._jobs, self._frees_orphans = jobs, frees_orphans
        self._freed_at = 0.0

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._jobs.poll()
        if self._frees_orphans and time.monotonic() - self._freed_at >= _FREE_ORPHANS_SECONDS:
            self._freed_at = time.monotonic()
            # The Train workers' placement group outlives a lost Tune actor, and the next job would wait for its
            # resources for ever. Train's own cleaner needs the dashboard, and ends at its first error.
            for group in private.orphaned_placement_groups():
                remove_placement_group(group)

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._jobs.note_end(trial.config["job"], "")

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        lines = str(trial.get_error() or "").strip().splitlines()
        self._jobs.note_end(trial.config["job"], lines[-1][:_CAUSE_LETTERS] if lines else "")
