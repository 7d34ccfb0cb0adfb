"""Freeing the resources of a Ray Train team whose Tune actor was lost.

The team's placement group outlives it, and the next team would wait for those resources for ever. Train has a
cleaner for this, but it needs the dashboard and ends at its first error.
"""

import time

import ray
from ray._private.state import state
from ray.core.generated.gcs_pb2 import PlacementGroupTableData  # type: ignore[attr-defined]
from ray.util.placement_group import PlacementGroup, remove_placement_group

_EVERY_SECONDS = 2


class Orphans:
    def __init__(self) -> None:
        self._job, self._freed_at = ray.get_runtime_context().get_job_id(), 0.0

    def free(self) -> None:
        if time.monotonic() - self._freed_at < _EVERY_SECONDS:
            return
        self._freed_at = time.monotonic()
        # The public table leaves out who made a group.
        for entry in state._connect_and_get_accessor().get_placement_group_table():
            group = PlacementGroupTableData.FromString(entry)
            # Tune's own groups are made by the driver, which is no actor.
            by_actor = group.creator_actor_id and not ray.ActorID(group.creator_actor_id).is_nil()
            is_ours = group.creator_job_id.hex() == self._job and group.state != PlacementGroupTableData.REMOVED
            if is_ours and by_actor and group.creator_actor_dead:
                remove_placement_group(PlacementGroup(ray.PlacementGroupID(group.placement_group_id)))
