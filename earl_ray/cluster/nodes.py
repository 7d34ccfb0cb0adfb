"""Asking Ray which nodes there are, and its autoscaler which there could be.

Ray has no call for an autoscaler's node types. So a request is put to it for real, and its answer is read from
the state behind `ray status`.
"""

import time
from typing import Any

import ray
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.experimental.internal_kv import internal_kv_get_gcs_client
from ray.util.placement_group import placement_group, remove_placement_group

from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.errors import SweepError

_ANSWER_SECONDS, _SETTLING_SECONDS, _LEAVING_SECONDS = 300, 60, 20


def read_capacity() -> Capacity:
    # Only nodes that an autoscaler manages have an instance id.
    managed = any(node.instance_id for node in _status().cluster_resource_state.node_states)
    return Capacity(_running_nodes, _can_grow_to if managed and is_autoscaler_v2() else None)


def _running_nodes() -> list[Node]:
    resources = (node["Resources"] for node in ray.nodes() if node["Alive"])
    return [Node(each.get("CPU", 0), each.get("GPU", 0)) for each in resources]


def _can_grow_to(demand: Demand) -> bool:
    """If it can, the autoscaler has begun to start the nodes that the sweep is about to need."""
    group = placement_group([demand.bundle] * demand.workers)
    began, asked_in = time.monotonic(), None

    def among(requests: Any) -> bool:
        return any(group.id.hex() in request.details for request in requests)

    try:
        while not group.wait(0.25):
            status = _status()
            cluster, autoscaler = status.cluster_resource_state, status.autoscaling_state
            if asked_in is None and among(cluster.pending_gang_resource_requests):
                asked_in = cluster.cluster_resource_state_version
            if asked_in is not None and autoscaler.last_seen_cluster_resource_state_version > asked_in:
                if not among(autoscaler.infeasible_gang_resource_requests):
                    return True
                if time.monotonic() - began > _SETTLING_SECONDS or not _may_be_leaving(demand):
                    return False
            if time.monotonic() - began > _ANSWER_SECONDS:
                raise SweepError(f"The autoscaler has not answered in {_ANSWER_SECONDS} seconds. See ray status.")
        return True
    finally:
        remove_placement_group(group)


def _may_be_leaving(demand: Demand) -> bool:
    """A node on its way out still counts against the autoscaler's limit, which then refuses what it soon allows."""
    return any(
        not node.is_head_node
        and all(node.resources_total.get(name, 0) >= amount for name, amount in demand.bundle.items())
        and (node.state == node.ALIVE or time.time() - node.end_time_ms / 1000 < _LEAVING_SECONDS)
        for node in internal_kv_get_gcs_client().get_all_node_info(timeout=60).values()
    )


def _status() -> Any:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=60))
