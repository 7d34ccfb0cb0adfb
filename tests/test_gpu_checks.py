"""The GPU checks are rarely run, so their command is kept working here, on a simulated GPU and a tiny network."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.gpu import SimulatedGpu, environment_with
from tests.support.trials import ROOT
from tests.test_data import images, write_parquet


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar100")
    write_parquet(folder, images(100, (32, 32, 3)), "fine_label")
    return folder


def verdicts(gpu, checks, data, folder):
    environment = {**os.environ, **environment_with(gpu, folder, without=("ray", "optuna", "duckdb"))}
    small = ["backbone=linear", "epochs=2", "batch_size=8", "tasks=2", "train_per_class=1", "random_features=32"]
    command = [
        sys.executable,
        "-m",
        "analysis.gpu_checks",
        *checks,
        "--data",
        data,
        *(f"--set={each}" for each in small),
    ]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    return run.returncode, dict(re.findall(r"^(\w+): (passed|FAILED)", run.stdout, re.M)), run.stdout + run.stderr


def test_a_sound_gpu_passes_without_ray_optuna_and_duckdb(data, tmp_path):
    checks = ["probe", "graphs", "ridge", "hf", "full"]
    # It is too small for a second process, which saves starting one.
    status, found, output = verdicts(SimulatedGpu(gib=4), checks, data, tmp_path)
    assert (status, found) == (0, dict.fromkeys(checks, "passed")), output


def test_a_gpu_with_wrong_graphs_fails_and_the_other_checks_still_run(data, tmp_path):
    status, found, output = verdicts(SimulatedGpu("is_wrong"), ["graphs", "sync"], data, tmp_path)
    assert (status, found) == (1, {"graphs": "FAILED", "sync": "passed"}), output
    assert "'earl': 'model." in output
