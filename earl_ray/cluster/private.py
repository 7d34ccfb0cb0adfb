"""Every use of Ray's private API, so that a new release of Ray is checked in one place.

pyproject.toml holds Ray to the release series that these calls were tested with.
"""

import json
import time
from enum import Enum
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, utils, worker
from ray._private.ray_constants import DEBUG_AUTOSCALING_STATUS
from ray._private.state import state
from ray.autoscaler.v2.utils import is_autoscaler_v2
from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client
from ray.util.placement_group import PlacementGroup

# Ray's control store answers at once unless the head is down.
_TIMEOUT_SECONDS = 60


class Verdict(Enum):
    """What the autoscaler makes of a request."""

    NOT_SEEN = "not seen"
    ACCEPTED = "accepted"
    REFUSED = "refused"


class AutoscalerRequest:
    """A pending placement group, followed through the state behind `ray status`."""

    def __init__(self, group: PlacementGroup) -> None:
        self._id = group.id.hex()
        self._listed_in_version: int | None = None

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


def has_autoscaler_v2() -> bool:
    """Whether an autoscaler manages the cluster and can be asked what it offers."""
    # Only nodes that an autoscaler manages have an instance id.
    is_managed = any(each.instance_id for each in _cluster_status().cluster_resource_state.node_states)
    return is_managed and is_autoscaler_v2()


def nodes_starting() -> int:
    """How many nodes autoscaler v1 is setting up. It is 0 on a cluster without that autoscaler."""
    report = json.loads(_internal_kv_get(DEBUG_AUTOSCALING_STATUS) or "{}").get("autoscaler_report")
    return len(report["pending_nodes"]) + sum(report["pending_launches"].values()) if report else 0


def recent_worker_nodes(seconds: float) -> list[dict[str, float]]:
    """The resources of each node, the head aside, that is alive or ended within the last `seconds`."""
    nodes = internal_kv_get_gcs_client().get_all_node_info(timeout=_TIMEOUT_SECONDS).values()
    return [
        dict(each.resources_total)
        for each in nodes
        if not each.is_head_node and (each.state == each.ALIVE or time.time() - each.end_time_ms / 1000 < seconds)
    ]


def orphaned_placement_groups() -> list[PlacementGroup]:
    """This Ray job's placement groups that were made by an actor which has since died."""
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


def start_bare_ray(**options: Any) -> None:
    """`ray.init` of a new cluster, without the processes that only serve a dashboard, logs or an autoscaler.

    `include_dashboard=False` still starts them all, and they cost more than the rest of Ray's start.
    """

    class BareNode(node.Node):
        def start_api_server(self, **options: Any) -> None:
            pass

        def start_monitor(self) -> None:
            pass

        def start_log_monitor(self) -> None:
            pass

    # With the second, the node's agent runs as in an installation without ray[default], and collects no metrics.
    with patch.object(node, "Node", BareNode), patch.object(utils, "get_dashboard_dependency_error", ImportError):
        ray.init(address="local", include_dashboard=False, **options)


def shutdown() -> None:
    """`ray.shutdown`, also on a full disk. There it fails to make a folder, before it has ended Ray's processes."""
    try:
        ray.shutdown()
    except OSError:
        head, worker._global_node = worker._global_node, None
        if head is not None:
            head.kill_all_processes(check_alive=False, allow_graceful=True)
        ray.shutdown()


def data_parallel_trainer(*arguments: Any, **options: Any) -> Any:
    """Ray Train's trainer without a framework. Unlike TorchTrainer, it takes a backend of our own.

    It leaves out three helper actors, each a process that takes seconds to start. One serves Ray Data, which trials
    do not use. One frees the workers' placement group, which the sweep does itself. One asks the autoscaler for
    nodes, as that placement group does already.
    """
    from ray.train.v2._internal.callbacks.datasets import DatasetsCallback
    from ray.train.v2._internal.callbacks.placement_group_callback import PlacementGroupCleanerCallback
    from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
    from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

    class WithoutRequests(FixedScalingPolicy):
        def after_controller_start(self, train_run_context: Any) -> None:
            pass

        def _maybe_send_resource_request(self) -> None:
            pass

    class WithoutHelpers(DataParallelTrainer):
        def _initialize_and_run_controller(self, **parts: Any) -> Any:
            needless = DatasetsCallback | PlacementGroupCleanerCallback
            parts["callbacks"] = [each for each in parts["callbacks"] if not isinstance(each, needless)]
            parts["scaling_policy"] = WithoutRequests(parts["scaling_policy"].scaling_config)
            return super()._initialize_and_run_controller(**parts)

    return WithoutHelpers(*arguments, **options)


def free_address() -> str:
    """HOST:PORT of a free port on this node, as other nodes reach it."""
    from ray._common.network_utils import build_address
    from ray.train._internal.utils import get_address_and_port

    return build_address(*get_address_and_port())


def _cluster_status() -> Any:
    return GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status(timeout_s=_TIMEOUT_SECONDS))
