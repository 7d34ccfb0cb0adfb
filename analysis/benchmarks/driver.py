"""How many workers one driver keeps busy on a slow store.

The driver, its mailbox, the workers' side of the mailbox and the store are the real ones, and time is real too. A
worker is a thread that sleeps instead of training, and posts the tables of a real trial. The workers and the mailbox
share a second process, which the driver reaches through a pipe. Ray and Tune are left out.
"""

import contextlib
import io
import multiprocessing
import random
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any
from unittest.mock import patch

import psutil

from earl_ray.cluster.capacity import Capacity, Node
from earl_ray.cluster.gpu_policy import GpuPolicy
from earl_ray.cluster.mailbox import ROOM, Mailbox, MailboxClient
from earl_ray.cluster.messages import Claim, Orders
from earl_ray.cluster.scheduling import STEP_SECONDS
from earl_ray.console.progress import ProgressDisplay
from earl_ray.console.text import table
from earl_ray.settings.search import Search
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import find_backlog
from earl_ray.sweeps.driver import Driver
from earl_ray.sweeps.monitor import Monitor
from earl_ray.sweeps.planning import make_plan
from earl_ray.sweeps.trial_queue import TrialQueue
from earl_ray.testing.trials import CPU
from earl_ray.trial.execution import execute
from earl_ray.trial.messages import Checkpoint, CurvePoint, Progress

# A trial reports each second, and has a checkpoint at the end of each of its tasks but the last.
_TRIAL_SECONDS = 20
_TASK_SECONDS = 4
_CHECKPOINT_BYTES = 2**20
# What a write or a deletion takes, and what a read or a look at a file's size takes.
_WRITE_SECONDS = 0.2
_READ_SECONDS = 0.02
# The workers start over the time of one trial. Measuring begins when all have started and have had a result.
_SETTLING_SECONDS = 2 * _TRIAL_SECONDS
_MEASURED_SECONDS = 2 * _TRIAL_SECONDS
_SETTINGS = {"noise_rate": 0.4, "epochs": 4}


def measure(workers: tuple[int, ...] = (256, 512, 768, 1024)) -> str:
    """The share of their time that the workers spend in trials, and what the driver needs for that."""
    plan = make_plan(Search("driver", _SETTINGS))
    result = execute(plan.trials[0], plan.loader.gather(plan.trials[0].settings)[1], CPU, None, lambda message: None)
    columns = ["workers", "busy", "stored a second", "checkpoints kept", "room used", "MB gained", "CPU"]
    return table(columns, [_Simulation(count, result).run() for count in workers])


class _Simulation:
    """A sweep that has more trials than its workers can run in the time of the benchmark."""

    def __init__(self, workers: int, result: TrialResult) -> None:
        self._workers, self._result = workers, result
        # When each of these happened.
        self._checkpoints_kept: list[float] = []
        self._commits: list[float] = []

    def run(self) -> list[Any]:
        """Run the sweep for a while, and return its line of the table."""
        pipe, other_end = multiprocessing.Pipe()
        multiprocessing.get_context("fork").Process(
            target=_Cluster(self._result).serve, args=[other_end], daemon=True
        ).start()
        process, most_unstored, most_memory = psutil.Process(), 0, 0
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.redirect_stdout(io.StringIO()),
            self._driver(self._slow_store(folder)) as driver,
        ):
            memory_before, cpu_before = process.memory_info().rss, time.process_time()
            began = time.monotonic() + _SETTLING_SECONDS
            while time.monotonic() < began + _MEASURED_SECONDS:
                orders = driver.step(pipe.recv())
                most_unstored = max(most_unstored, orders.unstored)
                most_memory = max(most_memory, process.memory_info().rss)
                pipe.send(orders)
            cpu = (time.process_time() - cpu_before) / (_SETTLING_SECONDS + _MEASURED_SECONDS)
            pipe.recv()
            pipe.send(None)
            trained_a_second, checkpoints_made = pipe.recv()

        def a_second(times: list[float]) -> float:
            return sum(began <= each < began + _MEASURED_SECONDS for each in times) / _MEASURED_SECONDS

        return [
            self._workers,
            f"{a_second(trained_a_second) / self._workers:.1%}",
            f"{a_second(self._commits):.1f}",
            f"{a_second(self._checkpoints_kept) / a_second(checkpoints_made):.0%}",
            f"{most_unstored / ROOM:.0%}",
            (most_memory - memory_before) // 2**20,
            f"{cpu:.0%}",
        ]

    def _driver(self, store: Store) -> Driver:
        # Enough that trials are still waiting at the end.
        count = self._workers * (3 + (_SETTLING_SECONDS + _MEASURED_SECONDS) // _TRIAL_SECONDS)
        search = Search("driver", _SETTINGS, {"seed": list(range(count))})
        backlog = find_backlog(make_plan(search), store)
        queue = TrialQueue([replace(trial, cost=_TRIAL_SECONDS) for trial in backlog.trials], [])
        capacity = Capacity(lambda: [Node(self._workers, 0)], None)
        policy = GpuPolicy(capacity, search.resources, backlog.trials, queue.count_waiting)
        monitor = Monitor(search.name, backlog, ProgressDisplay(count, count * _TRIAL_SECONDS, ["seed"]))
        # The driver has as many threads for the store as it has for a bucket.
        with patch.object(store.files, "is_local", False):
            return Driver(search, store, queue, capacity, policy, monitor, has_success=False)

    def _slow_store(self, folder: str) -> Store:
        """A folder that answers as slowly as a bucket, and has no lock, as a bucket has none."""
        (store := Store(folder)).prepare()
        files: Any = store.files
        delays = {"write": _WRITE_SECONDS, "delete": _WRITE_SECONDS, "read": _READ_SECONDS, "info": _READ_SECONDS}
        for name, seconds in delays.items():
            setattr(files, name, _delayed(getattr(files, name), seconds))
        files.locked = contextlib.nullcontext
        for name, times in (("commit", self._commits), ("save_checkpoint", self._checkpoints_kept)):
            setattr(store, name, _counted(getattr(store, name), times))
        return store


class _Cluster:
    """The mailbox and the workers."""

    def __init__(self, result: TrialResult) -> None:
        self._result = result
        # The mailbox is an actor, which runs one call at a time.
        self._mailbox, self._lock = Mailbox(), threading.Lock()
        # When each of these happened.
        self._trained_a_second: list[float] = []
        self._checkpoints_made: list[float] = []

    def serve(self, pipe: Connection) -> None:
        """Exchange messages for orders. When none come, send what the workers have done."""
        pipe.send([])
        orders: Orders | None
        while orders := pipe.recv():
            self._call("follow", orders)
            for number, demand in orders.start.items():
                client = MailboxClient(number, demand, self._call)
                threading.Thread(target=self._work, args=[client], daemon=True).start()
            time.sleep(STEP_SECONDS)
            pipe.send(self._call("collect", []))
        pipe.send((list(self._trained_a_second), list(self._checkpoints_made)))

    def _call(self, method: str, *arguments: Any) -> Any:
        with self._lock:
            return getattr(self._mailbox, method)(*arguments)

    def _work(self, client: MailboxClient) -> None:
        time.sleep(random.Random(client.job).uniform(0, _TRIAL_SECONDS))
        while claim := client.next_claim():
            self._train(client, claim)

    def _train(self, client: MailboxClient, claim: Claim) -> None:
        trial = claim.trial
        for second in range(1, _TRIAL_SECONDS + 1):
            time.sleep(1)
            self._trained_a_second.append(time.monotonic())
            client.post(Progress(trial.id, second / _TRIAL_SECONDS, [CurvePoint(second, {"loss": 1.0})]))
            if second % _TASK_SECONDS == 0 and second < _TRIAL_SECONDS:
                self._checkpoints_made.append(time.monotonic())
                client.post(Checkpoint(trial.id, b"x" * _CHECKPOINT_BYTES))
        client.post(replace(self._result, row={**self._result.row, "trial_id": trial.id}))


def _delayed(function: Callable[..., Any], seconds: float) -> Callable[..., Any]:
    def delayed(*arguments: Any) -> Any:
        time.sleep(seconds)
        return function(*arguments)

    return delayed


def _counted(function: Callable[..., Any], times: list[float]) -> Callable[..., None]:
    def counted(*arguments: Any) -> None:
        function(*arguments)
        times.append(time.monotonic())

    return counted
