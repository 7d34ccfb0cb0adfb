"""Getting a new worker process ready for its first trial."""

from functools import cache

from earl_ray.importing import import_quickly


@cache
def prepare_process() -> None:
    """Import torch and all else that a trial needs, and tune the process for training."""
    import_quickly("earl_ray.cluster.worker")
    import_quickly("earl_ray.learn.hardware").keep_freed_memory()
