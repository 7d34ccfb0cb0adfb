"""What a cluster has or can get, and what a trial should ask of it."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from earl_ray.errors import InputError
from earl_ray.spec.sections import Resources

_UNBOUNDED = 10_000


class NodeKind(NamedTuple):
    cpus: float
    gpus: float
    nodes: int


@dataclass(frozen=True)
class Demand:
    """Of each worker."""

    cpus: float
    gpus: float

    def __str__(self) -> str:
        return f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU" if self.gpus else "")

    def with_more_gpu(self) -> "Demand":
        return replace(self, gpus=min(1.0, 2 * self.gpus))


@dataclass(frozen=True)
class Capacity:
    running: list[NodeKind]
    # What the autoscaler may start, the running nodes included. Empty on a fixed cluster.
    on_offer: list[NodeKind]

    def slots(self, demand: Demand) -> int:
        """How many such workers the cluster can hold at once, fully grown."""

        def fit(kind: NodeKind) -> int:
            by_cpu = int(kind.cpus / demand.cpus + 1e-9)
            # A share cannot span two GPUs.
            return min(by_cpu, int(kind.gpus) * int(1 / demand.gpus + 1e-9)) if demand.gpus else by_cpu

        return max(sum(fit(kind) * kind.nodes for kind in kinds) for kinds in (self.running, self.on_offer))

    def demand(self, resources: Resources, workers: int) -> Demand:
        """A CPU and, if the cluster has or can get any, a GPU. Workers share them where there are too few."""
        all_gpus = self.slots(Demand(cpus=0.01, gpus=1))
        gpus = resources.gpus
        if gpus is None:
            gpus = _share(math.ceil(workers / all_gpus)) if all_gpus else 0.0
        # GPU shares may leave more workers to a node than it has CPUs. On CPUs alone that only oversubscribes.
        wanted = max(workers, self.slots(Demand(0.01, gpus)) if gpus else 1)
        options = [Demand(cpus, gpus) for cpus in ([resources.cpus] if resources.cpus else map(_share, range(1, 101)))]
        chosen = next((option for option in options if self.slots(option) >= wanted), options[-1])
        if self.slots(chosen) < workers:
            nodes = ", ".join(
                f"{kind.nodes} x ({kind.cpus:g} CPUs, {kind.gpus:g} GPUs)" for kind in self.on_offer or self.running
            )
            raise InputError(
                f"resources: no nodes can hold a trial of {workers} x ({resources.cpus or 1:g} CPUs, {gpus:g} GPUs). "
                f"The cluster has at most {nodes}. Lower resources or workers."
            )
        return chosen


def _share(among: int) -> float:
    return math.floor(10_000 / among) / 10_000


def read_capacity() -> Capacity:
    import ray
    from ray._private.state import state

    running = [_kind(node["Resources"], 1) for node in ray.nodes() if node["Alive"]]
    # Ray has no public call for the node types of its autoscaler. A test under the real autoscaler covers this one.
    config = state.get_cluster_config()
    groups = config.node_group_configs if config else []
    on_offer = [
        _kind(dict(group.resources), group.max_count if group.max_count >= 0 else _UNBOUNDED) for group in groups
    ]
    return Capacity(running, on_offer)


def _kind(resources: dict[str, float], nodes: int) -> NodeKind:
    return NodeKind(resources.get("CPU", 0), resources.get("GPU", 0), nodes)
