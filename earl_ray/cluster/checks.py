"""The driver's side of `earl-ray check`: one node of each kind, and then two Train workers."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import ray
from ray.util.queue import Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from earl_ray.cluster.actors import on_node
from earl_ray.cluster.capacity import Demand
from earl_ray.cluster.data_server import SharedAssets
from earl_ray.cluster.findings import Finding
from earl_ray.cluster.messages import Claim
from earl_ray.cluster.startup import prepare_process
from earl_ray.datasets.assets import AssetLoader
from earl_ray.trial.plan import Trial
from earl_ray.version import __version__

# Enough for a cloud to start a machine, and then for the probe.
_PATIENCE_MINUTES = 20
# Ray names the model of a node's GPUs in a resource that starts like this.
_GPU_MODEL = "accelerator_type:"


def check_nodes(trial: Trial, loader: AssetLoader, demand: Demand) -> Iterator[Finding]:
    """Try the trial on one running node of each kind that could take it, or else on one that the autoscaler adds."""
    claim = SharedAssets(loader).added_to(Claim(trial, demand))
    # Without `max_calls` the process would keep its hold on the GPU.
    task = ray.remote(num_cpus=demand.cpus, num_gpus=demand.gpus, max_calls=1, max_retries=0)(_on_a_node)
    calls = {}
    for kind, node in _one_node_of_each_kind().items():
        if all(node["Resources"].get(name, 0) >= amount for name, amount in demand.bundle.items()):
            there = task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False))
            calls[f"{node['NodeManagerHostname']} ({kind})"] = there.remote(claim, demand, __version__)
        else:
            yield Finding("training", node["NodeManagerHostname"], "skipped", f"with {kind}, it takes no trial")
    for where, call in (calls or {"a new node": task.remote(claim, demand, __version__)}).items():
        yield from _outcome("training", where, call)


def check_two_workers(demand: Demand, scratch: Path) -> list[Finding]:
    """Start Train workers as a sweep does, and let them exchange a tensor."""
    task = on_node(_on_train, ray.get_runtime_context().get_node_id(), max_retries=0)
    return _outcome("two workers", "cluster", task.remote(demand, str(scratch)))


def _one_node_of_each_kind() -> dict[str, dict[str, Any]]:
    def kind(resources: dict[str, float]) -> str:
        models = [name.removeprefix(_GPU_MODEL) for name in resources if name.startswith(_GPU_MODEL)]
        return " ".join([f"{resources.get('CPU', 0):g} CPUs and {resources.get('GPU', 0):g}", *models, "GPUs"])

    return {kind(node["Resources"]): node for node in ray.nodes() if node["Alive"]}


def _outcome(check: str, where: str, call: ray.ObjectRef) -> list[Finding]:
    try:
        return ray.get(call, timeout=60 * _PATIENCE_MINUTES)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(call, force=True)
        details = f"no answer in {_PATIENCE_MINUTES} minutes. It hangs, or other jobs hold its resources"
        return [Finding(check, where, "FAILED", details)]
    except ray.exceptions.RayError as error:
        return [Finding.of_error(check, where, error)]


def _on_a_node(claim: Claim, demand: Demand, drivers_version: str) -> list[Finding]:
    prepare_process()
    from earl_ray.cluster.node_check import check_this_node

    return list(check_this_node(claim, demand, drivers_version))


def _on_train(demand: Demand, scratch: str) -> list[Finding]:
    from earl_ray.cluster.train import run_on_train

    # Train returns what a loop returns only in later releases of Ray.
    findings = Queue(actor_options={"num_cpus": 0})

    def loop() -> None:
        from earl_ray.cluster.node_check import check_exchange

        try:
            findings.put(check_exchange(demand))
        except Exception as error:
            findings.put(Finding.of_error("two workers", "cluster", error))

    run_on_train(loop, demand, scratch)
    of_workers = findings.get_nowait_batch(demand.workers)
    return [max(of_workers, key=lambda finding: finding.result == "FAILED")]
