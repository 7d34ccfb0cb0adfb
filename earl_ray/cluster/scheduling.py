"""The adapter between a sweep's driver and Ray. It passes messages to the driver, and has Tune run its jobs."""

import itertools
import logging
import os
import pickle
import time
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import ray
from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher
from ray.util.placement_group import remove_placement_group

from earl_ray.cluster import private
from earl_ray.cluster.actors import on_node
from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.capture import take_leftover
from earl_ray.cluster.data_server import SharedAssets
from earl_ray.cluster.messages import Attempt, JobEnded, Message, Orders
from earl_ray.cluster.neighbours import Neighbours
from earl_ray.cluster.reporting import reporting_to_tune
from earl_ray.cluster.sharing import Standing
from earl_ray.cluster.startup import prepare_process
from earl_ray.trial.messages import Printed

# The least time between two steps of the driver. Tune's loop turns at least every 0.1 seconds, and often much faster.
STEP_SECONDS = 0.08
# The least that Ray can reserve. It only ties a Tune trial to a node.
_TOKEN_AMOUNT = 0.0001
# Tune's own default for a grid. Each pending trial has a placement group, which slows Ray's scheduler.
_MOST_PENDING_TRIALS = 200
# Finding orphans reads Ray's whole table of placement groups, so it is not done on every step.
_FREE_ORPHANS_SECONDS = 2
# Reading a dead worker's output needs a new process on its node. A node that takes longer is likely gone.
_LEFTOVER_SECONDS = 15
# Enough of an error's last line to tell its cause.
_CAUSE_LETTERS = 1000
# The job's number for a message that comes after its job has ended.
_NO_JOB = -1


class StateMachine(Protocol):
    """A sweep's driver, as the adapter sees it."""

    @property
    def is_done(self) -> bool:
        """Whether all trials are stored, and all jobs have ended."""

    def step(self, messages: Sequence[tuple[int, Message]], others: Sequence[Standing]) -> Orders:
        """Take the jobs' messages and the other sweeps' standings, and say what to do. An exception ends the sweep."""


def run_on_tune(driver: StateMachine, neighbours: Neighbours, assets: SharedAssets, scratch: Path) -> None:
    """Step the driver and carry out its orders, until it is done."""
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(_MOST_PENDING_TRIALS)
    adapter, runs = _Adapter(driver, neighbours, assets), itertools.count()
    while not driver.is_done or adapter.leftovers:
        adapter.step()
        # Tune runs only while there are jobs. Without a trial it would block, and not free its last one's resources.
        if adapter.to_start:
            _tuner(adapter, neighbours.mailbox, scratch, f"run-{next(runs)}").fit()
        else:
            time.sleep(STEP_SECONDS)


class _Leftover(NamedTuple):
    """A dead worker's last output, on its way from its node."""

    attempt: Attempt
    output: ray.ObjectRef
    deadline: float


class _Adapter:
    """Does the driver's talking to the mailbox, to Tune and to the workers' nodes."""

    def __init__(self, driver: StateMachine, neighbours: Neighbours, assets: SharedAssets) -> None:
        self._driver, self._neighbours, self._assets = driver, neighbours, assets
        self._mailbox = neighbours.mailbox
        # A job is in one of these from the driver's order until Tune has ended it.
        self.to_start: dict[int, Demand] = {}
        self.in_tune: dict[int, Any] = {}
        self.controller: Any = None
        self.leftovers: deque[_Leftover] = deque()
        self._ended: dict[int, str] = {}
        self._stepped_at = self._freed_at = 0.0
        self._has_used_train = False

    def step(self) -> None:
        """One step of the driver, unless it has only just had one."""
        if time.monotonic() - self._stepped_at < STEP_SECONDS:
            return
        self._stepped_at = time.monotonic()
        for number, trial in list(self.in_tune.items()):
            if trial.is_finished():
                self._ended[number] = _cause(self.in_tune.pop(number))
        ended, self._ended = self._ended, {}
        messages = ray.get(self._mailbox.collect.remote(list(ended)))
        for number, cause in ended.items():
            self._assets.release(number)
            messages.append((number, JobEnded(cause)))
        self._carry_out(self._driver.step([*messages, *self._arrived_leftovers()], self._neighbours.standings()))
        self._free_orphans()

    def next_config(self) -> dict[str, Any] | str | None:
        """What Tune's searcher suggests: the next job to start, None for now, or that this run of Tune is over."""
        if self.to_start:
            number = next(iter(self.to_start))
            demand = self.to_start.pop(number)
            self._has_used_train |= demand.workers > 1
            return {"job": number, "demand": demand, "jobs": len(self.in_tune) + len(self.to_start) + 1}
        return Searcher.FINISHED if all(trial.is_finished() for trial in self.in_tune.values()) else None

    def _carry_out(self, orders: Orders) -> None:
        offers, retries = (list(map(self._assets.added_to, claims)) for claims in (orders.offers, orders.retries))
        for number in ray.get(self._mailbox.follow.remote(replace(orders, offers=offers, retries=retries))):
            if self.to_start.pop(number, None):
                self._ended[number] = ""
            else:
                self.controller.stop_trial(self.in_tune[number])
        self.to_start |= orders.start
        for attempt in orders.kill:
            # From outside, because a hung worker may never run Python again. Tune then ends the job.
            ray.kill(pickle.loads(attempt.actor))
        for attempt in orders.clear_up:
            if attempt.train_group:
                remove_placement_group(attempt.train_group)
            output = on_node(take_leftover, attempt.node_id).remote(attempt.output_file)
            self.leftovers.append(_Leftover(attempt, output, time.monotonic() + _LEFTOVER_SECONDS))

    def _arrived_leftovers(self) -> list[tuple[int, Message]]:
        arrived: list[tuple[int, Message]] = []
        while self.leftovers:
            attempt, output, deadline = self.leftovers[0]
            if not ray.wait([output], timeout=0)[0] and time.monotonic() < deadline:
                break
            self.leftovers.popleft()
            # If the node is gone, the store has what the worker sent while it ran.
            with suppress(ray.exceptions.RayError):
                if content := ray.get(output, timeout=0):
                    arrived.append((_NO_JOB, Printed(attempt.trial_id, attempt.output_name, content)))
        return arrived

    def _free_orphans(self) -> None:
        # The placement group of Train workers outlives its job. If the job ends before it has begun a trial, only Ray
        # knows the group. Train's own cleaner needs the dashboard, and misses a group that is still pending.
        if self._has_used_train and time.monotonic() - self._freed_at >= _FREE_ORPHANS_SECONDS:
            self._freed_at = time.monotonic()
            for group in private.orphaned_placement_groups():
                remove_placement_group(group)


def _cause(tune_trial: Any) -> str:
    lines = str(tune_trial.get_error() or "").strip().splitlines()
    return lines[-1][:_CAUSE_LETTERS] if lines else ""


def _tuner(adapter: _Adapter, mailbox: Any, scratch: Path, name: str) -> tune.Tuner:
    # Train workers lie outside their Tune trial, which therefore takes no CPU: if it held one, it could starve
    # its own workers. It stays on the driver's node, which the autoscaler never removes.
    beside_driver = tune.PlacementGroupFactory(
        [{f"node:{ray.util.get_node_ip_address()}": _TOKEN_AMOUNT}],
        # Several nodes can share an address.
        bundle_label_selector=[{"ray.io/node-id": ray.get_runtime_context().get_node_id()}],
    )

    def resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
        demand = config["demand"]
        return tune.PlacementGroupFactory([demand.bundle]) if demand.workers == 1 else beside_driver

    def job_name(trial: Any) -> str:
        return f"job-{trial.config['job']}"

    return tune.Tuner(
        tune.with_resources(_trainable(mailbox, str(scratch)), resources),
        tune_config=tune.TuneConfig(
            search_alg=_JobSource(adapter),
            scheduler=_Stepper(adapter),
            num_samples=-1,
            # A job that ends must give its resources back.
            reuse_actors=False,
            trial_name_creator=job_name,
            trial_dirname_creator=job_name,
        ),
        # No callback, because Tune would spend seconds on importing MLflow and W&B to see whether it is theirs.
        run_config=tune.RunConfig(name=name, storage_path=str(scratch), verbose=0),
    )


def _trainable(mailbox: Any, scratch: str) -> Callable[[dict[str, Any]], None]:
    # Ray's dashboard shows this function's name for each of Tune's actors.
    def earl_ray_trial(config: dict[str, Any]) -> None:
        job, demand = config["job"], config["demand"]
        with reporting_to_tune(mailbox, job, config["jobs"]):
            # Imported where they run: the driver needs neither torch nor Train.
            if demand.workers == 1:
                prepare_process()
                from earl_ray.cluster.worker import work_alone

                work_alone(mailbox, job, demand)
            else:
                from earl_ray.cluster.train import work_on_train

                work_on_train(mailbox, job, demand, scratch)

    return earl_ray_trial


class _PartOfTune:
    """Tune pickles its searcher and scheduler for a restore that is never used: the store says what is left."""

    def __init__(self, adapter: _Adapter) -> None:
        super().__init__()
        self._adapter = adapter

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _JobSource(_PartOfTune, Searcher):
    """Hands Tune the jobs that the driver has ordered."""

    def suggest(self, trial_id: str) -> Any:
        return self._adapter.next_config()

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        """The adapter sees for itself that a trial has ended."""


class _Stepper(_PartOfTune, FIFOScheduler):
    """Steps the driver from within Tune's loop."""

    def on_trial_add(self, tune_controller: Any, trial: Any) -> None:
        self._adapter.controller = tune_controller
        self._adapter.in_tune[trial.config["job"]] = trial

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Tune calls this on every turn of its loop. Given no choice, it starts all pending trials, oldest first."""
        self._adapter.step()
