"""Sweeps that start a Ray of their own."""

import json
import os
import signal
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest

import earl_ray
from tests.support.pause import PausedMethod
from tests.support.processes import family, kill, started, trial_workers, wait_for
from tests.support.tracking import tensorboard_curves
from tests.support.trials import ROOT, SMALL, table

pytestmark = pytest.mark.ray

# Loaded by every Python process of a sweep. It notes the rows of each training pass, and breaks one seed.
# It runs the convnet in doubles: in singles, a rounding error flips a pooling choice, and the runs part ways.
SPY = """
import importlib.abc, importlib.util, os, sys

class Spy(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name != "earl_ray.cluster.worker":
            return None
        sys.meta_path.remove(self)
        from earl_ray.learn.inputs import Images
        from earl_ray.learn.base import Learner
        from earl_ray.architecture import base as architecture
        import torch

        prepare, learn, build = Images.prepare, Learner.learn, architecture.build_classifier

        def built(backbone, *arguments):
            torch.set_default_dtype(torch.float64 if backbone == "convnet" else torch.float32)
            return build(backbone, *arguments)

        def noted(self, pixels, views=None):
            if torch.is_grad_enabled():
                rank = torch.distributed.get_rank() if torch.distributed.is_initialized() else "alone"
                with open(os.path.join(os.environ["SPY"], f"rows-{rank}"), "a") as file:
                    print(len(pixels), file=file)
            return prepare(self, pixels, views).to(torch.get_default_dtype())

        def breaking(self, *arguments):
            group = self.bench.network.process_group
            if self.settings.seed == 13 and group.rank == group.size - 1:
                raise ValueError("unlucky")
            return learn(self, *arguments)

        Images.prepare, Learner.learn, architecture.build_classifier = noted, breaking, built

sys.meta_path.insert(0, Spy())
"""


def command(folder, search, *arguments):
    (folder / "search.yaml").write_text(json.dumps(search))
    return [sys.executable, "-m", "earl_ray.sweep", folder / "search.yaml", "--store", folder / "store", *arguments]


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    (folder / "sitecustomize.py").write_text(SPY)
    # The trial that raises comes last, because new Train workers would have to start after it.
    cases = [{"backbone": "convnet"}, {"backbone": "mlp"}, {"lr": 1e20}, {"backbone": "mlp", "seed": 13}]
    settings = {**SMALL, "tasks": 2, "epochs": 2, "train_per_class": 25, "lr": 0.01, "augment": True}
    arguments = command(
        folder, {"settings": settings, "cases": cases, "grid": {"workers": [1, 2]}, "track": "tensorboard"}
    )
    environment = {**os.environ, "PYTHONPATH": f"{folder}{os.pathsep}{ROOT}", "SPY": str(folder)}
    environment |= {"RAY_TUNE_CALLBACKS": "tests.support.tracking.RecordResults", "TUNE_RESULTS": f"{folder}/told"}
    listeners = set()
    with started(arguments, folder / "log", env=environment) as driver:

        def ended():
            for process in family(driver):
                with suppress(psutil.Error):
                    listeners.update(each.laddr.ip for each in process.net_connections() if each.status == "LISTEN")
            return driver.poll() is not None

        wait_for(ended, 400)
        wait_for(lambda: not family(driver), 30)
    return folder, driver.returncode, (folder / "log").read_text(), listeners


@pytest.mark.parametrize("backbone", ["mlp", "convnet"])
def test_two_train_workers_match_one(swept, backbone):
    store = swept[0] / "store"
    one, two = table(store).query("status == 'finished' and backbone == @backbone").sort_values("workers").trial_id
    for name in ("accuracy", "epochs", "buffer"):
        first, second = (
            table(store, name).query(f"trial_id == '{each}'").select_dtypes("number") for each in (one, two)
        )
        assert len(first)
        np.testing.assert_allclose(first, second, rtol=0, atol={"mlp": 1e-4, "convnet": 1e-9}[backbone])


def test_each_train_worker_does_half_of_a_batch(swept):
    rows = {name: np.loadtxt(swept[0] / f"rows-{name}", int) for name in ("alone", "0", "1")}
    assert rows["0"].sum() + rows["1"].sum() == pytest.approx(rows["alone"].sum(), abs=16)
    assert rows["0"].max() == rows["1"].max() == rows["alone"].max() / 2 == 32


def test_a_trial_that_raises_or_diverges_becomes_a_row_and_the_rest_go_on(swept):
    folder, status, log, _ = swept
    trials = table(folder / "store")
    assert status == 1
    assert trials.status.value_counts().to_dict() == {"finished": 4, "failed": 2, "diverged": 2}
    assert set(trials.query("status == 'failed'").error) == {"ValueError: unlucky"}
    assert set(table(folder / "store", "tasks").trial_id) <= set(trials.query("status == 'finished'").trial_id)
    assert log.endswith(f"Store: {folder / 'store'}\n")
    assert [word for word in ("Traceback", "INFO", "WARNING", "pid=", "\x1b", "Configuration for") if word in log] == []


def test_tune_and_tensorboard_hear_from_single_and_train_workers_alike(swept):
    reports = [json.loads(line) for line in (swept[0] / "told").read_text().splitlines()]
    curves = {name[-20:]: own for name, own in tensorboard_curves(swept[0] / "store" / "tensorboard").items()}
    for row in table(swept[0] / "store").query("status == 'finished'").itertuples():
        last = [report for report in reports if report["trial"] == row.trial_id][-1]
        assert last["accuracy/mean"] == pytest.approx(row.faa) and f"workers={row.workers}" in last["name"]
        assert curves[row.trial_id]["accuracy/mean"][-1] == (4, pytest.approx(row.faa))
        assert [step for step, _ in curves[row.trial_id]["epochs/loss_clean"]] == [1, 2, 3, 4]


def test_a_private_ray_listens_on_loopback_only(swept):
    assert swept[3] and swept[3] <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def test_only_what_failed_is_left_to_run_and_a_stored_trial_is_reused_without_ray(swept, cli, monkeypatch):
    folder = swept[0]
    arguments = ["sweep", folder / "search.yaml", "--store", folder / "store"]
    assert cli(*arguments, "--dry-run")[1].endswith("8 trials, 2 to run\n")
    monkeypatch.setattr("earl_ray.sweeps.runner.connected", None)
    (folder / "other.yaml").write_text((folder / "search.yaml").read_text())
    status, output = cli("sweep", folder / "other.yaml", *arguments[2:], "--set", "seed=0")
    assert status == 0 and "6 trials, 0 to run" in output
    assert table(folder / "store", "searches").search.value_counts().to_dict() == {"search": 8, "other": 6}


def test_a_sweeps_trial_equals_a_single_run(swept):
    stored = table(swept[0] / "store").query("status == 'finished' and backbone == 'mlp' and workers == 1").iloc[0]
    alone = earl_ray.run(**{name: stored[name] for name in (*SMALL, "tasks", "lr", "augment")})
    assert (alone.trial_id, alone.faa, alone.purity) == (stored.trial_id, stored.faa, stored.purity)


def test_ctrl_c_keeps_what_finished_and_status_shows_what_runs(tmp_path, cli):
    search = {"settings": {"noise_rate": 0.4}, "grid": {"seed": list(range(100))}}
    with started(command(tmp_path, search), tmp_path / "log") as driver:
        wait_for(lambda: "FAA" in (tmp_path / "log").read_text())
        wait_for(lambda: "method=earl seed=" in cli("status", tmp_path / "store")[1])
        server = next(process for process in family(driver) if process.name() == "gcs_server").environ()
        # That file is what keeps Ray from probing cloud metadata addresses.
        assert server["HOME"] != os.environ["HOME"] and Path(server["HOME"], "ray_bootstrap_config.yaml").exists()
        assert (server["RAY_AUTH_MODE"], server["RAY_USAGE_STATS_ENABLED"]) == ("token", "0")
        assert {worker.nice() for worker in trial_workers(driver)} == {os.nice(0)}
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.wait(60) == 130
        wait_for(lambda: not family(driver), 30)
    log = (tmp_path / "log").read_text()
    assert "Interrupted" in log and "Traceback" not in log
    assert table(tmp_path / "store").status.tolist() == ["finished"] * log.count("FAA")
    assert " 0 running" in cli("status", tmp_path / "store")[1]


def test_train_workers_whose_tune_actor_is_killed_give_their_cpus_back(tmp_path):
    method = PausedMethod(tmp_path)
    search = {"settings": {**SMALL, "method": method.name, "workers": 2}}
    with started(command(tmp_path, search), tmp_path / "log") as driver:
        method.await_workers(2, driver, tmp_path / "log")
        kill([process for process in trial_workers(driver) if "ImplicitFunc" in process.cmdline()[0]])
        wait_for(lambda: "its worker was lost" in (tmp_path / "log").read_text())
        method.resume()
        assert driver.wait(300) == 0
