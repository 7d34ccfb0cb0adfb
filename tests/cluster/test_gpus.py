"""A real sweep and `earl-ray check`, on a private Ray with a simulated GPU."""

import json
import os
import re
import sys

import pytest

import earl_ray
from tests.support.gpu import SimulatedGpu, environment_with
from tests.support.processes import started
from tests.support.trials import SMALL, table

pytestmark = pytest.mark.ray

TINY = {**SMALL, "batch_size": 4, "tasks": 2, "train_per_class": 6}
# These trials are too short to be probed otherwise.
DRIVER = """
import sys
from earl_ray import cli
from earl_ray.gpu_probe import profile

profile.LEAST_COST_TO_PROBE = 0
sys.exit(cli.main())
"""


def run_on(gpu, command, search, folder):
    (folder / "search.yaml").write_text(json.dumps(search))
    resources = json.dumps({"CPU": 2, "GPU": 1})
    environment = {**os.environ, **environment_with(gpu, folder), "RAY_OVERRIDE_RESOURCES": resources}
    arguments = [sys.executable, "-c", DRIVER, command, "search.yaml", "--store", "store"]
    with started(arguments, folder / "log", env=environment, cwd=folder) as driver:
        return driver.wait(600), (folder / "log").read_text()


def test_a_sweep_turns_on_graphs_and_packing_and_keeps_its_ids_and_numbers(tmp_path):
    search = {"settings": TINY, "grid": {"seed": [0, 1, 2, 3]}}
    status, log = run_on(SimulatedGpu(idle_seconds=3), "sweep", search, tmp_path)
    assert status == 0 and "steps run as CUDA graphs; up to 2 trials share a GPU" in log, log
    assert log.count("Probing") == 1 and "again" not in log
    trials = table(tmp_path / "store").set_index("seed")
    assert trials.cuda_graphs.tolist() == [True] * 4 and (trials.gpu_share == 0.5).sum() >= 3
    on_cpu = earl_ray.run(**TINY)
    assert trials.loc[0, ["trial_id", "faa", "purity"]].tolist() == [on_cpu.trial_id, on_cpu.faa, on_cpu.purity]


def test_check_reports_a_crashing_probe_and_still_tries_the_rest(tmp_path):
    status, log = run_on(SimulatedGpu("crashes", gib=4), "check", {"settings": TINY}, tmp_path)
    lines = {cells[0]: cells[2:] for line in log.splitlines() if len(cells := re.split(" {2,}", line)) == 4}
    assert status == 0 and log.endswith("No check failed.\n"), log
    assert [lines[name][0] for name in ("store", "data", "GPU", "training")] == ["ok"] * 4
    assert lines["CUDA graphs"] == ["slow", "steps are eager, because the probe crashed (Segmentation fault)"]
    assert lines["packing"] == ["ok", "trials run one at a time"]
    assert lines["two workers"][0] == "slow" and "gloo summed 44 MB" in lines["two workers"][1]
    assert not (tmp_path / "store").exists()
