"""The files in clusters/, checked offline."""

import subprocess

import kubernetes_validate
import pytest
import yaml

from earl_ray.locations import store_location
from tests.support.trials import ROOT

CLUSTERS = ROOT / "clusters"


@pytest.mark.parametrize("name", ["aws", "gcp", "ssh"])
def test_a_launcher_file_meets_rays_schema_and_is_closed_to_the_world(name, monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    config = prepare_config(yaml.safe_load((CLUSTERS / f"{name}.yaml").read_text()))
    validate_config(config)
    head = config["head_start_ray_commands"][-1]
    assert config["auth_mode"] == "token" and "--dashboard-host=127.0.0.1" in head and "EARL_RAY_STORES=" in head
    if name != "ssh":
        gpu = config["available_node_types"]["gpu"]
        assert gpu["min_workers"] == 0 and gpu["resources"]["GPU"] == 1 and "spot" in str(gpu["node_config"]).lower()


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
