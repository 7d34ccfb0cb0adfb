"""What Ray tells only through its private API. Any release may change these calls, so none may end a sweep.

Each function imports what it needs by itself, and gives a harmless answer if that or anything else fails.
"""

import functools
import json
import logging
import time
from collections.abc import Callable
from enum import Enum
from typing import Any, ParamSpec, TypeVar

import ray
from ray.util.placement_group import PlacementGroup

# Ray's control store answers at once unless the head is down.
_TIMEOUT_SECONDS = 60

Arguments = ParamSpec("Arguments")
Answered = TypeVar("Answered")


def _or_else(fallback: Any) -> Callable[[Callable[Arguments, Answered]], Callable[Arguments, Answered]]:
    """Make a function return `fallback` in place of any error."""

    def decorate(function: Callable[Arguments, Answered]) -> Callable[Arguments, Answered]:
        @functools.wraps(function)
        def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answered:
            try:
                return function(*arguments, **options)
            except Exception:
                logging.getLogger("earl_ray").debug("Ray %s did not answer.", ray.__version__, exc_info=True)
                return fallback

        return guarded

    return decorate


class Verdict(Enum):
    """What the autoscaler makes of a request."""

    NOT_SEEN = "not seen"
    ACCEPTED = "accepted"
    REFUSED = "refused"
    UNREADABLE = "unreadable"


class AutoscalerRequest:
    """A pending placement group, followed through the state behind `ray status`."""

    def __init__(self, group: PlacementGroup) -> None:
        self._id = group.id.hex()
        self._listed_in_version: int | None = None

    @_or_else(Verdict.UNREADABLE)
    def verdict(self) -> Verdict:
        """The autoscaler's answer, once it has read a version of the cluster's state that lists the request."""
        status = _cluster_status()
        cluster, autoscaler = status.cluster_resource_state, status.autoscaling_state
        if self._listed_in_version is None and self._is_among(cluster.pending_gang_resource_requests):
            self._listed_in_version = cluster.cluster_resource_state_version
        if self._listed_in_version is None:
            return Verdict.NOT_SEEN
        if autoscaler.last_seen_cluster_resource_state_version <= self._listed_in_version:
            return Verdict.NOT_SEEN
        return Verdict.REFUSED if self._is_among(autoscaler.infeasible_gang_resource_requests) else Verdict.ACCEPTED

    def _is_among(self, requests: Any) -> bool:
        return any(self._id in request.details for request in requests)


@_or_else(None)
def has_autoscaler_v2() -> bool | None:
    """Whether an autoscaler manages the cluster and can be asked what it offers. None if Ray does not tell."""
    from ray.autoscaler.v2.utils import is_autoscaler_v2

    # Only nodes that an autoscaler manages have an instance id.
    is_managed = any(each.instance_id for each in _cluster_status().cluster_resource_state.node_states)
    return is_managed and is_autoscaler_v2()


@_or_else(0)
def nodes_starting() -> int:
    """How many nodes autoscaler v1 is setting up. It is 0 on a cluster without that autoscaler."""
    from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
    from ray.experimental.internal_kv import _internal_kv_get

    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    return len(report["pending_nodes"]) + sum(report["pending_launches"].values()) if report else 0


@_or_else([])
def recent_worker_nodes(seconds: float) -> list[dict[str, float]]:
    """The resources of each node, the head aside, that is alive or ended within the last `seconds`."""
    nodes = _control_store().get_all_node_info(timeout=_TIMEOUT_SECONDS).values()
    return [
        dict(each.resources_total)
        for each in nodes
        if not each.is_head_node and (each.state == each.ALIVE or time.time() - each.end_time_ms / 1000 < seconds)
    ]


@_or_else([])
def orphaned_placement_groups() -> list[PlacementGroup]:
    """This Ray job's placement groups that were made by an actor which has since died."""
    from ray._private.state import state
    from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]

    job_id = ray.get_runtime_context().get_job_id()
    orphans = []
    # The public table leaves out who made a group.
    for entry in state._connect_and_get_accessor().get_placement_group_table():
        group = PlacementGroupTableData.FromString(entry)
        # Tune's own groups are made by the driver, which is no actor.
        by_actor = group.creator_actor_id and not ray.ActorID(group.creator_actor_id).is_nil()
        is_ours = group.creator_job_id.hex() == job_id and group.state != PlacementGroupTableData.REMOVED
        if is_ours and by_actor and group.creator_actor_dead:
            orphans.append(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
    return orphans


@_or_else(None)
def end_own_processes() -> None:
    """Finish a `ray.shutdown` that has failed before it ended Ray's processes. They end with this process anyway."""
    from ray._private import worker

    head, worker._global_node = worker._global_node, None
    if head is not None:
        head.kill_all_processes(check_alive=False, allow_graceful=True)
    ray.shutdown()


def _control_store() -> Any:
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    return internal_kv_get_gcs_client()


def _cluster_status() -> Any:
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]

    return GetClusterStatusReply.FromString(_control_store().get_cluster_status(timeout_s=_TIMEOUT_SECONDS))
