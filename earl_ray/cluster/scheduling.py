"""Ray Tune as the scheduler of a sweep's jobs."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.jobs import Jobs
from earl_ray.cluster.orphans import Orphans


def run_jobs(jobs: Jobs, demand: Demand, scratch: Path) -> None:
    """Run all the trials that have the demand's number of workers."""
    alone = demand.workers == 1
    # A team's workers lie outside its Tune trial, which therefore takes no CPU: if it held one, it could starve
    # its own workers. It stays on the driver's node, which the autoscaler never removes.
    beside_driver = tune.PlacementGroupFactory(
        [{f"node:{ray.util.get_node_ip_address()}": 0.0001}],
        # Several nodes can share an address.
        bundle_label_selector=[{"ray.io/node-id": ray.get_runtime_context().get_node_id()}],
    )

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["demand"].bundle]) if alone else beside_driver

    def suggest() -> dict[str, Any] | str | None:
        lanes = jobs.capacity.lanes(demand)
        # Tune keeps a finished actor for reuse only if another trial is waiting for it.
        if len(jobs.out) >= (2 * lanes if alone else lanes):
            return None
        number = jobs.open_next(demand, lanes)
        if number is None:
            # A job that is still out may lead to more.
            return None if jobs.out else Searcher.FINISHED
        return {"job": number, "demand": jobs.out[number].demand}

    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(min(jobs.capacity.lanes(demand), 200))
    tuner = tune.Tuner(
        tune.with_resources(_trainable(jobs.mailbox, str(scratch)), resources),
        tune_config=tune.TuneConfig(
            search_alg=_JobSource(suggest), scheduler=_OldestFirst(), num_samples=-1, reuse_actors=alone
        ),
        run_config=tune.RunConfig(
            name=f"workers-{demand.workers}",
            storage_path=str(scratch),
            verbose=0,
            callbacks=[_Watcher(jobs, None if alone else Orphans())],
        ),
    )
    tuner.fit()


def _trainable(mailbox: Any, scratch: str) -> Callable[[dict[str, Any]], None]:
    def trial(config: dict[str, Any]) -> None:
        job, demand = config["job"], config["demand"]
        # Imported where they run: the driver needs neither torch nor Train.
        if demand.workers == 1:
            from earl_ray.cluster.worker import work_alone

            work_alone(mailbox, job, demand)
        else:
            from earl_ray.cluster.train import work_as_team

            work_as_team(mailbox, job, demand, scratch)

    return trial


class _OldestFirst(FIFOScheduler):
    """Tune's own looks through every trial that ever ran, on every step."""

    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        pending = (trial for trial in tune_controller.get_live_trials() if trial.status == "PENDING")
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

    def __init__(self, jobs: Jobs, orphans: Orphans | None) -> None:
        self._jobs, self._orphans = jobs, orphans

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._jobs.poll()
        if self._orphans:
            self._orphans.free()

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self._jobs.note_end(trial.config["job"], "")

    def on_trial_error(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        lines = str(trial.get_error() or "").strip().splitlines()
        self._jobs.note_end(trial.config["job"], lines[-1][:1000] if lines else "")
