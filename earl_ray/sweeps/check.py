"""Whether this machine, or the cluster, can train as a search asks."""

import platform
import uuid
from collections.abc import Iterator
from pathlib import Path

from earl_ray.cluster.connection import connected
from earl_ray.cluster.findings import Finding
from earl_ray.errors import InputError, SweepError
from earl_ray.plurals import counted
from earl_ray.settings.search import Search
from earl_ray.store.files import Files
from earl_ray.store.store import Store
from earl_ray.sweeps.planning import Plan, make_plan
from earl_ray.trial.plan import Trial

# Without a search, a GPU is tried with the papers' network and input size, on data that needs no download.
_LIKE_THE_PAPERS = {"backbone": "resnet18", "image_size": 32, "augment": True, "noise_rate": 0.4}
_DRIVER = "driver"


def run_checks(search: Search, store: str, is_example: bool) -> Iterator[Finding]:
    """Check the store, the data and the nodes. `is_example` says that the user chose no settings."""
    yield Finding("system", _DRIVER, "ok", platform.platform())
    yield _check_store(store)
    try:
        plan = make_plan(search)
        yield Finding("data", _DRIVER, "ok", f"{', '.join(sorted(_datasets(plan)))} can be read")
    except InputError as error:
        yield Finding.of_error("data", _DRIVER, error)
        # The nodes can still be checked.
        plan, is_example = make_plan(Search("check")), True
    try:
        with connected() as scratch:
            yield from _check_cluster(search, plan, is_example, scratch)
    except (InputError, SweepError) as error:
        yield Finding.of_error("Ray", "cluster", error)


def _check_store(location: str) -> Finding:
    """It leaves nothing behind, and makes no folder."""
    try:
        store = Store(location)
        files, name, content = store.files, f".check-{uuid.uuid4().hex}", b"earl-ray check"
        if files.is_local:
            folder = Path(store.address)
            files = Files(str(next(each for each in (folder, *folder.parents) if each.exists())))
        files.write(name, content)
        try:
            if files.read(name) != content:
                raise OSError("a file that was written could not be read back")
        finally:
            files.delete(name)
    except (InputError, OSError) as error:
        return Finding.of_error("store", _DRIVER, error)
    return Finding("store", _DRIVER, "ok", f"{store.address} can be written and read")


def _check_cluster(search: Search, plan: Plan, is_example: bool, scratch: Path) -> Iterator[Finding]:
    from earl_ray.cluster.checks import check_nodes, check_two_workers
    from earl_ray.cluster.nodes import read_capacity

    capacity, resources = read_capacity(), search.resources
    most_workers = max(trial.settings.workers for trial in _trials(plan))
    alone, largest = capacity.demand(resources, 1), capacity.demand(resources, most_workers)
    growth = ", and an autoscaler" if capacity.can_grow else ""
    yield Finding("Ray", "cluster", "ok", f"{counted(int(capacity.gpus), 'GPU')}{growth}. A trial has {largest}")

    if is_example and alone.gpus:
        plan = make_plan(Search("check", _LIKE_THE_PAPERS))
    trial = max(_trials(plan), key=lambda trial: trial.cost)
    yield from check_nodes(trial, plan.loader, alone)
    try:
        pair = capacity.demand(resources, 2)
    except InputError:
        yield Finding("two workers", "cluster", "skipped", "the cluster cannot hold two workers with these resources")
    else:
        yield from check_two_workers(pair, scratch)


def _trials(plan: Plan) -> list[Trial]:
    return [*plan.trials, *(study.example for study in plan.studies)]


def _datasets(plan: Plan) -> set[str]:
    return {trial.settings.dataset for trial in _trials(plan)}
