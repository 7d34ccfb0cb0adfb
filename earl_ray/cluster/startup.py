"""Getting a new worker process ready for its first trial."""

import gc
from functools import cache
from importlib import import_module


@cache
def prepare_process() -> None:
    """Import torch and all else that a trial needs, and tune the process for training."""
    # Imports make many objects and no garbage. Searching them for it would take a third of the time.
    gc.disable()
    try:
        import_module("earl_ray.cluster.worker")
    finally:
        # Later collections skip these objects too, which saves a tenth of a second each time.
        gc.freeze()
        gc.enable()
    import_module("earl_ray.learn.hardware").keep_freed_memory()
