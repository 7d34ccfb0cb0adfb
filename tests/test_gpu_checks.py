"""The GPU checks are rarely run, so their command is kept working here, on a simulated GPU and a tiny network."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.gpu import SimulatedGpu, environment_with
from tests.support.trials import ROOT
from tests.test_data import images, write_parquet

SMALL = ["backbone=linear", "epochs=2", "batch_size=8", "tasks=2", "train_per_class=1", "random_features=32"]


@pytest.mark.slow
def test_without_ray_optuna_and_duckdb_the_checks_tell_a_gpus_wrong_graphs_from_what_works(tmp_path):
    (data := tmp_path / "cifar100").mkdir()
    write_parquet(data, images(100, (32, 32, 3)), "fine_label")
    gpu = environment_with(SimulatedGpu("is_wrong", gib=4), tmp_path, without=("ray", "optuna", "duckdb"))
    expected = {"graphs": "FAILED", "sync": "passed", "ridge": "passed", "hf": "passed"}
    command = [sys.executable, "-m", "analysis.gpu_checks", *expected, "--data", data]
    command += [f"--set={each}" for each in SMALL]
    run = subprocess.run(command, cwd=ROOT, env=os.environ | gpu, capture_output=True, text=True)
    verdicts = dict(re.findall(r"^(\w+): (passed|FAILED)", run.stdout, re.MULTILINE))
    assert (run.returncode, verdicts) == (1, expected), run.stdout + run.stderr[-2000:]
    assert "{'earl': 'model." in run.stdout
