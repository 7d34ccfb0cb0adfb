"""Ray's real autoscaler, with nodes that are processes on this machine and GPUs that exist only in Ray's books."""

import json
import os
from contextlib import suppress

import psutil
import pytest

from earl_ray.locations import cache_folder
from tests.cluster.conftest import local_cluster
from tests.support.files import class_folders
from tests.support.pause import PausedMethod
from tests.support.processes import family, free_port, kill, started, wait_for
from tests.support.trials import ROOT, table

pytestmark = pytest.mark.ray

# Loaded by every process of the cluster. A worker that is given one of its GPUs gets the CPU in its place.
CPU_AS_GPU = """
import sys, types

def usable_gpu(find=None):
    import torch
    return torch.device("cpu")

devices = sys.modules["earl_ray.cluster.devices"] = types.ModuleType("earl_ray.cluster.devices")
devices.usable_gpu = usable_gpu
"""


@pytest.fixture(scope="module")
def growing(tmp_path_factory):
    from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

    port = free_port()
    commands = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")
    config = {
        "cluster_name": "fake",
        "max_workers": 2,
        "idle_timeout_minutes": 0.1,
        "provider": {
            "type": "external",
            "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
            "gcs_address": f"127.0.0.1:{port}",
            "head_node_id": FAKE_HEAD_NODE_ID,
            **dict.fromkeys(
                ("use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check", "launch_multiple"), True
            ),
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            # The head has a CPU, on which a sweep could quietly train.
            "ray.head.default": {"resources": {"CPU": 1}, "node_config": {}, "max_workers": 0},
            "gpu": {
                "resources": {"CPU": 1, "GPU": 1, "object_store_memory": 10**8},
                "node_config": {},
                "min_workers": 0,
                "max_workers": 2,
            },
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{stage}_commands": [] for stage in commands},
    }
    (path := tmp_path_factory.mktemp("autoscaler") / "config.yaml").write_text(json.dumps(config))
    (path.parent / "sitecustomize.py").write_text(CPU_AS_GPU)
    variables = {
        "PYTHONPATH": os.pathsep.join([str(path.parent), str(ROOT)]),
        **dict.fromkeys(("RAY_FAKE_CLUSTER", "RAY_enable_autoscaler_v2", "AUTOSCALER_UPDATE_INTERVAL_S"), "1"),
        **dict.fromkeys(("RAY_CLOUD_INSTANCE_ID", "RAY_OVERRIDE_NODE_ID_FOR_TESTING"), FAKE_HEAD_NODE_ID),
    }
    with local_cluster(
        "--num-cpus=1", "--num-gpus=0", f"--autoscaling-config={path}", port=port, **variables
    ) as cluster:
        cluster.environment = {name: value for name, value in cluster.environment.items() if name not in variables}
        cluster.environment["PYTHONPATH"] = str(ROOT)
        yield cluster


def gpu_nodes(cluster):
    raylets = []
    for process in family(cluster.head):
        with suppress(psutil.Error):
            if process.name() == "raylet" and any("GPU,1" in word for word in process.cmdline()):
                raylets.append(process)
    return raylets


def nodes_of(cluster, actor_class):
    actors = json.loads(cluster.run("ray", "list", "actors", "--format=json").stdout)
    # A refused sweep may end before its mailbox has been given a node.
    return {actor["node_id"] for actor in actors if actor["class_name"] == actor_class and actor["node_id"]}


# This comes first, because a refusal waits for any node that has just left.
def test_more_than_the_autoscaler_offers_is_refused(growing, tmp_path):
    (tmp_path / "search.yaml").write_text("settings: {workers: 3}\nresources: {gpus: 1}")
    sweep = growing.run("python", "-m", "earl_ray.sweep", "search.yaml", cwd=tmp_path, joined=True)
    assert sweep.returncode == 2 and "autoscaler offers none" in sweep.stdout


@pytest.mark.parametrize(("workers", "epochs", "seeds"), [(1, 100, 3), (2, 2, 1)])
def test_a_sweep_grows_the_cluster_survives_a_lost_node_and_releases_the_rest(
    growing, tmp_path, tiny, workers, epochs, seeds
):
    method = PausedMethod(tmp_path)
    search = {
        "settings": {"method": method.name, "noise_rate": 0.4, "workers": workers, "epochs": epochs},
        "grid": {"seed": list(range(seeds))},
    }
    if workers == 1:
        # The new nodes have neither the decoded images, nor the weights, nor the method's source.
        class_folders(tmp_path / "photos", "abcd", each=60)
        own = {"dataset": "custom", "data": "photos", "backbone": tiny("test_efficientnet"), "batch_size": 8}
        search["settings"] |= own
    (tmp_path / "search.yaml").write_text(json.dumps(search))
    store, log = tmp_path / "store", tmp_path / "log"
    assert not gpu_nodes(growing)
    command = ["python", "-m", "earl_ray.sweep", tmp_path / "search.yaml", "--store", store]
    environment = {**growing.environment, "RAY_ADDRESS": growing.address, "EARL_RAY_CACHE": str(tmp_path / "cache")}
    with started(command, log, env=environment) as driver:
        # Each node has one GPU, so each then holds one of the two workers.
        method.await_workers(2, driver, log)
        lost, _ = gpu_nodes(growing)
        kill([lost, *lost.children(recursive=True)])
        method.resume()
        assert driver.wait(300) == 0, log.read_text()
    assert "its worker was lost" in log.read_text()
    assert table(store).status.tolist() == ["finished"] * seeds
    if workers == 1:
        for decoded in (tmp_path / "cache/decoded").glob("*/rows"):
            assert (cache_folder("decoded") / decoded.parent.name / "rows").read_bytes() == decoded.read_bytes()
        assert list(cache_folder("weights").glob("*/model.safetensors")) and table(store).faa_task_il.min() > 90
    else:
        # A controller that is lost with its node cannot withdraw its request for nodes.
        assert nodes_of(growing, "TrainController") == nodes_of(growing, "Mailbox") != set()
    with suppress(TimeoutError):
        wait_for(lambda: not gpu_nodes(growing), 90)
    assert not gpu_nodes(growing), growing.run("ray", "status", "--verbose", joined=True).stdout


def test_a_node_on_its_way_out_does_not_make_train_workers_share_gpus(growing, tmp_path):
    pair = "print('held', ray.util.placement_group([{'GPU': 1}] * 2).wait(120), flush=True)"
    command, log = ["python", "-c", f"import ray, signal; ray.init(); {pair}; signal.pause()"], tmp_path / "log"
    # The nodes are looked up while they are held, because idle ones are released within seconds.
    with started(command, log, env={**growing.environment, "RAY_ADDRESS": growing.address}) as holder:
        wait_for(lambda: "held " in log.read_text() or holder.poll() is not None)
        assert "held True" in log.read_text()
        lost, _ = gpu_nodes(growing)
    kill([lost, *lost.children(recursive=True)])
    wait_for(lambda: not gpu_nodes(growing))
    ask = (
        "from earl_ray.cluster.nodes import read_capacity; from earl_ray.settings.sections import Resources; import ray"
    )
    answer = growing.run(
        "python", "-c", f"{ask}; import ray; ray.init(); print(read_capacity().demand(Resources(), 2))", joined=True
    )
    assert "2 workers of 1 CPU and 1 GPU" in answer.stdout
