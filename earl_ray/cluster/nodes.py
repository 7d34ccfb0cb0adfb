"""Asking Ray which nodes there are, and its autoscaler which there could be.

Ray has no call for an autoscaler's node types. So a request is put to it for real, and its answer is read.
"""

import sys
import time
from collections.abc import Callable

import ray
from ray.util.placement_group import placement_group, remove_placement_group

from earl_ray.cluster import private
from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.errors import SweepError
from earl_ray.plurals import counted

_POLL_SECONDS = 0.25
# An autoscaler answers within one round of 5 seconds, unless its cloud is slow. After this long it is taken for dead.
_ANSWER_SECONDS = 300
# The autoscaler goes on counting a node for a few rounds after the node has ended.
_LEAVING_SECONDS = 20
# How long a refusal is doubted while a node may be leaving. It covers Ray's wait before it calls a node dead.
_SETTLING_SECONDS = 60
# A new machine installs torch before it joins. Ray gives up on one that it cannot reach after this long too.
_STARTING_SECONDS = 900


def read_capacity() -> Capacity:
    """The capacity of the cluster that this process is connected to."""
    if (has_autoscaler := private.has_autoscaler_v2()) is None:
        return Capacity(_running_nodes, lambda demand: None)
    return Capacity(_running_nodes, _can_grow_to if has_autoscaler else None)


def await_starting_nodes(is_needless: Callable[[], bool], note: Callable[[str], None]) -> None:
    """Wait for the machines of a fixed cluster that are still being set up, until they would change nothing.

    A sweep sizes its requests once. Sized by the head alone, it would leave the GPUs of the other machines idle.
    """
    if is_needless() or not (starting := private.nodes_starting()):
        return
    note(
        f"Waiting up to {_STARTING_SECONDS // 60} minutes for {counted(starting, 'node')} that the cluster is still "
        "setting up. With resources: {gpus: 0}, a sweep starts at once on the CPUs that are there."
    )
    deadline = time.monotonic() + _STARTING_SECONDS
    while private.nodes_starting() and not is_needless() and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)


def own_resources() -> dict[str, float]:
    """All that this process's node offers, by Ray's names."""
    node_id = ray.get_runtime_context().get_node_id()
    return next(node["Resources"] for node in ray.nodes() if node["NodeID"] == node_id)


def _running_nodes() -> list[Node]:
    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    # Ray counts Apple silicon as a GPU, but trials train on CUDA or on the CPU.
    has_cuda = sys.platform != "darwin"
    return [Node(each.get("CPU", 0), each.get("GPU", 0) if has_cuda else 0) for each in resources]


def _can_grow_to(demand: Demand) -> bool | None:
    """If it can, the autoscaler has begun to start the nodes. None means that its answer cannot be read."""
    group = placement_group([demand.bundle] * demand.workers)
    request, began = private.AutoscalerRequest(group), time.monotonic()
    try:
        while not group.wait(_POLL_SECONDS):
            verdict, waited = request.verdict(), time.monotonic() - began
            if verdict is private.Verdict.UNREADABLE:
                return None
            if verdict is private.Verdict.ACCEPTED:
                return True
            if verdict is private.Verdict.REFUSED and (waited > _SETTLING_SECONDS or not _may_be_leaving(demand)):
                return False
            if waited > _ANSWER_SECONDS:
                raise SweepError(f"The autoscaler has not answered in {_ANSWER_SECONDS} seconds. See ray status.")
        return True
    finally:
        remove_placement_group(group)


def _may_be_leaving(demand: Demand) -> bool:
    """A node on its way out still counts against the autoscaler's limit, which then refuses what it soon allows."""
    return any(
        all(resources.get(name, 0) >= amount for name, amount in demand.bundle.items())
        for resources in private.recent_worker_nodes(_LEAVING_SECONDS)
    )
