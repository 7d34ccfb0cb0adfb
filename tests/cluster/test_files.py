"""The files in clusters/, checked offline."""

import json
import subprocess
import tomllib
from dataclasses import asdict
from unittest.mock import Mock

import kubernetes_validate
import pytest
import yaml
from packaging.requirements import Requirement

from earl_ray.cluster.connection import OLDEST_RAY
from earl_ray.locations import store_location
from tests.support.processes import wait_for
from tests.support.trials import ROOT

CLUSTERS = ROOT / "clusters"


@pytest.mark.parametrize("name", ["aws", "gcp", "ssh"])
def test_a_launcher_file_meets_rays_schema_and_is_closed_to_the_world(name, monkeypatch):
    pytest.importorskip("ray", minversion="2.61", reason="the files are for the release that they install")
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((CLUSTERS / f"{name}.yaml").read_text()))
    validate_config(config)
    head = config["head_start_ray_commands"][-1]
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in head and "EARL_RAY_STORES=" in head
    if name != "ssh":
        gpu = config["available_node_types"]["gpu"]
        assert gpu["min_workers"] == 0 and gpu["resources"]["GPU"] == 1 and "spot" in str(gpu["node_config"]).lower()


@pytest.mark.parametrize("name", ["aws", "gcp", "ssh"])
def test_a_launcher_file_mounts_what_an_install_needs_and_no_environment_data_or_results(name):
    mounts = yaml.safe_load((CLUSTERS / f"{name}.yaml").read_text())["file_mounts"]
    assert all(remote == f"~/project/{local}" and (ROOT / local).exists() for remote, local in mounts.items())
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = ["pyproject.toml", "clusters/install.sh", project["project"]["readme"]]
    needed += project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]

    def is_mounted(path):
        return any((ROOT / path).is_relative_to(ROOT / local) for local in mounts.values())

    assert all(map(is_mounted, needed)) and not any(map(is_mounted, [".venv", "data", "results", ".git"]))


def test_the_ssh_cluster_starts_every_machine_and_a_sweep_sees_them_starting(monkeypatch, tmp_path):
    """Ray's own autoscaler and provider. Its node updaters are off, so nothing is contacted."""
    from ray.autoscaler._private.autoscaler import StandardAutoscaler
    from ray.autoscaler._private.load_metrics import LoadMetrics
    from ray.autoscaler._private.local.node_provider import record_local_head_state_if_needed
    from ray.autoscaler._private.util import prepare_config

    from earl_ray.cluster import private

    monkeypatch.chdir(ROOT)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    config = yaml.safe_load((CLUSTERS / "ssh.yaml").read_text())
    assert "RAY_enable_autoscaler_v2=0" in config["head_start_ray_commands"][-1]
    machines = ["127.0.0.1", "127.0.0.2", "127.0.0.3", "127.0.0.4"]
    config["provider"] |= {"head_ip": machines[0], "worker_ips": machines[1:], "disable_node_updaters": True}
    config = prepare_config({**config, "file_mounts": {}, "auth": {"ssh_user": "nobody"}})
    autoscaler = StandardAutoscaler(lambda: config, LoadMetrics(), Mock(), process_runner=Mock(), update_interval_s=0)
    record_local_head_state_if_needed(autoscaler.provider)

    def all_are_started():
        autoscaler.update()
        return sorted(autoscaler.non_terminated_nodes.all_node_ids) == machines

    wait_for(all_are_started, 30)
    report = json.dumps({"autoscaler_report": asdict(autoscaler.summary())})
    monkeypatch.setattr("ray.experimental.internal_kv._internal_kv_get", lambda key: report)
    assert private.nodes_starting() >= 3


def test_the_image_has_what_torch_needs_on_a_gpu_node():
    dockerfile = (CLUSTERS / "Dockerfile").read_text()
    assert " gcc libc6-dev " in dockerfile and "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in dockerfile


@pytest.mark.parametrize("name", ["clusters/Dockerfile", "docs/clusters.md"])
def test_the_image_is_built_for_the_nodes_processor_and_not_the_laptops(name):
    commands = [line for line in (ROOT / name).read_text().splitlines() if "docker build " in line]
    assert commands and all("--platform linux/amd64" in command for command in commands)


@pytest.mark.parametrize(
    ("package", "refused", "allowed"),
    [
        ("scikit-learn", "1.5.2", "1.6.0"),
        ("timm", "1.0.28", "1.0.29"),
        ("transformers", "4.57.0", "5.0.0"),
        ("pillow", "11.2.1", "11.3.0"),
        ("ray", "2.54.1", "{}.{}.0".format(*OLDEST_RAY)),
        ("ray", "3.0.0", "2.99.0"),
    ],
)
def test_releases_that_do_not_work_cannot_be_installed(package, refused, allowed):
    requirements = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    (versions,) = (each.specifier for each in requirements if each.name == package)
    assert allowed in versions and refused not in versions


def test_the_kuberay_manifest_is_one_that_ray_and_kubernetes_accept():
    from ray.autoscaler._private.kuberay.autoscaling_config import _derive_autoscaling_config_from_ray_cr

    claim, cluster = yaml.safe_load_all((CLUSTERS / "kuberay.yaml").read_text())
    spec = cluster["spec"]
    templates = [group["template"] for group in (spec["headGroupSpec"], *spec["workerGroupSpecs"])]
    pods = [{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "pod"}, **template} for template in templates]
    for resource in (claim, *pods):
        kubernetes_validate.validate(resource, kubernetes_validate.utils.latest_version(), strict=True)
    cluster["metadata"]["namespace"] = "default"
    gpu = _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]["gpu"]
    assert (gpu["min_workers"], gpu["resources"]["GPU"]) == (0, 1)
    assert (spec["authOptions"], spec["headGroupSpec"]["serviceType"]) == ({"mode": "token"}, "ClusterIP")


@pytest.mark.parametrize("script", sorted(CLUSTERS.glob("*.sh")), ids=lambda path: path.name)
def test_a_script_parses_and_gives_ray_start_only_its_own_options(script):
    from ray.scripts.scripts import start

    subprocess.run(["bash", "-n", script], check=True)
    known = {name for parameter in start.params for name in parameter.opts}
    for line in script.read_text().splitlines():
        words = line.partition("ray start")[2] or line.partition("node_options=")[2]
        assert {word.strip('("').partition("=")[0] for word in words.split() if "--" in word} <= known


@pytest.mark.parametrize(
    ("root", "given", "expected"),
    [
        ("s3://bucket/stores/?region=eu", "./results/a b", "s3://bucket/stores/results/a%20b?region=eu"),
        ("s3://bucket/stores", "/disk/a", "/disk/a"),
        ("/volume", "results/a", "/volume/results/a"),
        ("/volume", "gs://bucket/a", "gs://bucket/a"),
    ],
)
def test_a_cluster_decides_where_relative_stores_go(monkeypatch, root, given, expected):
    monkeypatch.setenv("EARL_RAY_STORES", root)
    assert store_location(given) == expected
