"""The actor through which workers get their trials and send back results, so that nodes need no shared disk."""

from collections import deque
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from earl_ray.trial.messages import Message, Progress
from earl_ray.trial.plan import Trial


class Claim(NamedTuple):
    trial: Trial
    materials: ray.ObjectRef
    depot: Any
    driver_node: str
    checkpoint: bytes | None


class Mailbox:
    """A job is the list of trials that one Tune trial runs."""

    def __init__(self) -> None:
        self._jobs: dict[int, deque[Claim]] = {}
        self._messages: list[tuple[int, Message]] = []

    def open(self, job: int, claims: list[Claim]) -> None:
        self._jobs[job] = deque(claims)

    def claim(self, job: int) -> Claim | None:
        if not self._jobs.get(job):
            return None
        claim = self._jobs[job].popleft()
        self.post(job, Progress(claim.trial.id, 0))
        return claim

    def post(self, job: int, message: Message) -> None:
        self._messages.append((job, message))

    def collect(self, ended_jobs: list[int]) -> list[tuple[int, Message]]:
        for job in ended_jobs:
            del self._jobs[job]
        messages, self._messages = self._messages, []
        return messages


def start_beside_driver(actor: type) -> Any:
    """The driver's node outlives the workers' nodes."""
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    return ray.remote(actor).options(num_cpus=0, scheduling_strategy=here).remote()
