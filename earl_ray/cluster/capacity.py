"""What a trial should ask of a cluster, given what that has or can get."""

import math
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from earl_ray.errors import InputError
from earl_ray.settings.sections import Resources

# Trials kept waiting for an autoscaler to see. As they get nodes, more take their place.
_WAITING_FOR_NODES = 16
# The list of nodes is read again after this long. The driver asks many times a second.
_NODES_FRESH_SECONDS = 2
# Ray counts resources in steps of 1/10,000.
_RAY_RESOURCE_STEPS = 10_000
# Added before rounding down, because 0.3 / 0.1 is just below 3.
_ROUNDING_SLACK = 1e-9


class Node(NamedTuple):
    """The CPUs and GPUs that one node offers."""

    cpus: float
    gpus: float


@dataclass(frozen=True)
class Demand:
    """What one trial reserves: these CPUs and GPUs for each of its workers."""

    workers: int
    cpus: float
    gpus: float

    def __str__(self) -> str:
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers of {each}"

    @property
    def bundle(self) -> dict[str, float]:
        """One worker's part, as Ray takes it."""
        return {"CPU": self.cpus, **({"GPU": self.gpus} if self.gpus else {})}


class Capacity:
    """The nodes that a cluster has, and those that its autoscaler could add."""

    def __init__(
        self, read_nodes: Callable[[], list[Node]], can_grow_to: Callable[[Demand], bool | None] | None
    ) -> None:
        """`can_grow_to` is None on a fixed cluster. It answers None if it cannot find out."""
        self._read_nodes, self._can_grow_to = read_nodes, can_grow_to
        self._nodes, self._read_at = read_nodes(), time.monotonic()
        self._answers: dict[Demand, bool | None] = {}

    @property
    def can_grow(self) -> bool:
        """Whether an autoscaler adds nodes on request."""
        return self._can_grow_to is not None

    @property
    def cpus(self) -> float:
        """How many CPUs the running nodes have."""
        return sum(node.cpus for node in self._nodes)

    @property
    def gpus(self) -> float:
        """How many GPUs the running nodes have."""
        return sum(node.gpus for node in self._nodes)

    def demand(self, resources: Resources, workers: int) -> Demand:
        """What a trial with this many workers reserves. Raises InputError if no nodes could hold it."""
        self._nodes = self._read_nodes()
        for option in self._options(resources, workers):
            if self._can_hold(option):
                return option
        # No running node can hold any. If an autoscaler might bring one, the sweep waits for it.
        for option in self._options(resources, workers):
            if self._answers.get(option, False) is None:
                return option
        nodes = ", ".join(
            f"{count} x ({node.cpus:g} CPUs, {node.gpus:g} GPUs)" for node, count in Counter(self._nodes).items()
        )
        growth = ", and its autoscaler offers none that would do" if self.can_grow else ""
        raise InputError(
            f"resources: no nodes can hold a trial of {option}. The cluster has {nodes}{growth}. "
            "Lower resources or workers."
        )

    def holds_best_demand(self, resources: Resources, workers: int) -> bool:
        """Whether more nodes would change nothing in what `demand` returns."""
        self._refresh_nodes()
        return self._fitting(next(self._options(resources, workers))) > 0

    def with_more_gpu(self, demand: Demand) -> Demand | None:
        """Twice the share, if there is more to have."""
        larger = Demand(demand.workers, demand.cpus, min(1.0, 2 * demand.gpus))
        return larger if larger != demand and self._can_hold(larger) else None

    def concurrency(self, demand: Demand) -> int:
        """How many such trials to have out at once: those that fit now, and some for an autoscaler to see."""
        self._refresh_nodes()
        return max(1, self._fitting(demand) + self.waiting_for_nodes(demand))

    def waiting_for_nodes(self, demand: Demand) -> int:
        """How many such trials to keep waiting, so that an autoscaler adds nodes for them."""
        # A job that waits for Train workers already holds two large processes on the driver's node, so only one waits.
        return (_WAITING_FOR_NODES if demand.workers == 1 else 1) if self.can_grow else 0

    def _refresh_nodes(self) -> None:
        if time.monotonic() - self._read_at > _NODES_FRESH_SECONDS:
            self._nodes, self._read_at = self._read_nodes(), time.monotonic()

    def _options(self, resources: Resources, workers: int) -> Iterator[Demand]:
        """Best first: a GPU for each worker, shared GPUs, a CPU for each, shared CPUs."""
        gpu_options = [resources.gpus or 0.0]
        if resources.gpus is None:
            gpu_options = [1.0, _share(math.ceil(workers / max(1, self.gpus))), 0.0]
        for gpus in gpu_options:
            # A worker's share of a CPU follows its share of a GPU, so that the CPUs never leave a GPU half empty.
            yield Demand(workers, resources.cpus or gpus or 1.0, gpus)
        all_cpus = sum(int(node.cpus) for node in self._nodes)
        if resources.cpus is None and not gpus and 0 < all_cpus < workers:
            yield Demand(workers, _share(math.ceil(workers / all_cpus)), 0.0)

    def _can_hold(self, demand: Demand) -> bool:
        if self._fitting(demand):
            return True
        if self._can_grow_to and demand not in self._answers:
            self._answers[demand] = self._can_grow_to(demand)
        return bool(self._answers.get(demand))

    def _fitting(self, demand: Demand) -> int:
        def workers_on(node: Node) -> int:
            by_cpu = int(node.cpus / demand.cpus + _ROUNDING_SLACK)
            if not demand.gpus:
                return by_cpu
            # A share cannot span two GPUs.
            return min(by_cpu, int(node.gpus) * int(1 / demand.gpus + _ROUNDING_SLACK))

        return sum(map(workers_on, self._nodes)) // demand.workers


def _share(among: int) -> float:
    return math.floor(_RAY_RESOURCE_STEPS / among) / _RAY_RESOURCE_STEPS
