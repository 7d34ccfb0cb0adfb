"""The actor through which workers get their trials and send back results, so that nodes need no shared disk."""

from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from earl_ray.gpu_probe.profile import GpuProfile
from earl_ray.store.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Encoding, Notice, OutOfMemory, Printed, Progress
from earl_ray.trial.plan import Trial


class ProbeOrder(NamedTuple):
    """Tells a worker to probe its GPU before a trial, unless that kind of GPU has a profile for this kind of trial."""

    kind: str
    # By the GPU's name.
    profiles: dict[str, GpuProfile]
    # Up to this many trials are timed side by side.
    most_per_gpu: int


class Claim(NamedTuple):
    """A trial, with all that a worker needs to run it."""

    trial: Trial
    assets: ray.ObjectRef
    data_server: Any
    driver_node: str
    checkpoint: bytes | None
    probe_order: ProbeOrder | None = None
    # It has failed with CUDA graphs or beside other trials, so it now runs without either.
    is_fallback: bool = False


class Probed(NamedTuple):
    """What a worker's probe has found."""

    trial_id: str
    profile: GpuProfile
    # The worker leaves the trial undone, so that it can be started again with a smaller share of the GPU.
    returns_trial: bool


class Attempt(NamedTuple):
    """A worker has taken up a trial. With this the driver can end the worker, and fetch what it printed last."""

    trial_id: str
    # The handle, pickled. Reading one imports Tune or Train, which would hold the mailbox up for a second.
    actor: bytes
    node_id: str
    output_name: str
    output_file: Path
    cuda_graphs: bool = False


class Halt(NamedTuple):
    """A worker's node cannot train as asked, so the sweep must stop."""

    reason: str


class PickledResult(NamedTuple):
    """A `TrialResult` on its way. Ray would import pandas into the mailbox for its tables, and pack them slowly."""

    content: bytes


Message = Probed | Attempt | Progress | Encoding | Notice | Checkpoint | Printed | OutOfMemory | TrialResult | Halt


class Mailbox:
    """Holds each job's trials until a worker claims them, and the workers' messages until the driver collects them."""

    def __init__(self) -> None:
        self._jobs: dict[int, deque[Claim]] = {}
        self._messages: list[tuple[int, Message | PickledResult]] = []
        # By job and trial id: the latest value of each measure that Tune has not been told of.
        self._latest: dict[int, dict[str, dict[str, Any]]] = {}

    def open(self, job: int, claims: list[Claim]) -> None:
        """Offer a job's trials."""
        self._jobs[job], self._latest[job] = deque(claims), {}

    def claim(self, job: int) -> Claim | None:
        """The job's next trial, or None if it has no more."""
        return self._jobs[job].popleft() if self._jobs.get(job) else None

    def post(self, job: int, message: Message | PickledResult) -> None:
        """Leave a message for the driver."""
        self._messages.append((job, message))
        if isinstance(message, Progress) and message.points and job in self._latest:
            latest = self._latest[job].setdefault(message.trial_id, {"earl_ray_trial_id": message.trial_id})
            for point in message.points:
                latest.update(point.values, epochs_done=point.step)

    def take_latest(self, job: int) -> list[dict[str, Any]]:
        """The latest measures of each of the job's trials that has posted any since the last call."""
        latest = self._latest.get(job, {})
        return [latest.pop(trial_id) for trial_id in list(latest)]

    def collect(self, ended_jobs: list[int]) -> list[tuple[int, Message | PickledResult]]:
        """Take all messages, each with its job's number, and withdraw the trials of the jobs that have ended."""
        for job in ended_jobs:
            del self._jobs[job], self._latest[job]
        messages, self._messages = self._messages, []
        return messages


def start_beside_driver(actor: type) -> Any:
    """Start an actor on the driver's node, which outlives the workers' nodes."""
    return on_node(actor, ray.get_runtime_context().get_node_id()).remote()


def on_node(actor_or_function: Any, node_id: str, **options: Any) -> Any:
    """Its remote form, bound to one node. It takes no CPU, so it does not wait for the trials there."""
    strategy = NodeAffinitySchedulingStrategy(node_id, soft=False)
    return ray.remote(actor_or_function).options(num_cpus=0, scheduling_strategy=strategy, **options)
