"""Jobs on a cluster that is already running."""

import json
import os
import re
import shlex
import shutil
import urllib.error
import urllib.request

import pandas as pd
import pyarrow.parquet as pq
import pytest

import earl_ray
from tests.support.docs import follow
from tests.support.processes import started, trial_workers, wait_for
from tests.support.trials import SMALL, table, winner_of
from tests.test_data import images, write_idx

pytestmark = pytest.mark.ray

SWEEP = ["python", "-m", "earl_ray.sweep"]
FEW = ["searches/buffer_sizes.yaml", "--set", "epochs=2", "--set", "seed=0", "--set", "buffer_size=50"]
GATED = """
import pathlib, time
import torch
from earl_ray import recipe

def gated_loss(logits, labels, *, gate: int = 0):
    folder = pathlib.Path({folder!r})
    while not (folder / f"{{gate}}.open").exists():
        (folder / f"{{gate}}.waiting").touch()
        time.sleep(0.1)
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")

method = recipe("er", stream_loss=gated_loss)
"""


def test_the_typed_command_leaves_a_store_that_pandas_reads(cluster):
    job = cluster.run("ray", "job", "submit", "--", *SWEEP, "searches/buffer_sizes.yaml")
    store = cluster.checkout / "results" / "buffer_sizes"
    assert job.returncode == 0, job.stdout
    assert re.search(rf"earl +200 +3 +\d+\.\d\d ± .*\n\nStore: {store}\n", job.stdout)
    faa = pd.read_parquet(store / "trials").groupby("method").faa.agg(["mean", "count"])
    assert faa["count"].tolist() == [9, 9] and faa["mean"].earl >= faa["mean"].er_ace + 8


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on the PATH")
def test_the_tutorial_goes_from_a_grid_to_a_paper(cluster):
    printed = follow("docs/tutorials/grid.md", cluster.checkout, cluster.environment)
    assert "12 trials, 12 to run" in printed and (cluster.checkout / "paper.pdf").exists()
    assert "EARL (ours)" in (cluster.checkout / "results/first_grid/report/tables/faa.tex").read_text()


def test_the_tutorial_sweeps_a_users_loss_and_tunes_a_users_backbone(cluster):
    follow("docs/tutorials/own-method.md", cluster.checkout, cluster.environment)
    store = cluster.checkout / "results" / "own_parts"
    trials = table(store)
    tried, final = trials[trials.phase == "search"], trials[trials.phase == "final"]
    assert tried.groupby("q").width.nunique().to_dict() == {0.1: 4, 0.4: 4, 0.7: 4}
    winners = pd.DataFrame([winner_of(study, "width == 64") for _, study in tried.groupby("q")])
    assert set(zip(final.q, final.width, strict=True)) == set(zip(winners.q, winners.width, strict=True))
    assert (store / "report/figures/faa_by_q.png").exists()
    plotted = earl_ray.plots(earl_ray.load(store))["faa_by_q"].axes[0].lines[0]
    assert plotted.get_ydata() == pytest.approx(final.groupby("q").faa.mean().to_numpy())


def test_with_a_working_dir_the_store_goes_to_the_heads_home_and_results_are_not_uploaded(cluster):
    for folder in ("results", "data"):
        (cluster.checkout / folder).mkdir(exist_ok=True)
        (cluster.checkout / folder / "stays-here").write_text("large")
    job = cluster.run("ray", "job", "submit", "--working-dir", ".", "--", *SWEEP, *FEW)
    store = cluster.home / "earl_ray" / "results" / "buffer_sizes"
    assert job.returncode == 0 and f"Store: {store}\n" in job.stdout, job.stdout
    assert table(store).status.tolist() == ["finished"] * 2
    uploaded = {path.name for path in cluster.home.glob("ray/session_latest/runtime_resources/working_dir_files/**/*")}
    assert "buffer_sizes.yaml" in uploaded and "stays-here" not in uploaded


def test_a_store_on_s3_is_read_by_pandas_and_no_credential_is_kept_or_shown(cluster, s3, cli):
    uri = s3.uri("results/sweep")
    secrets = json.dumps({"env_vars": {"AWS_ACCESS_KEY_ID": s3.key, "AWS_SECRET_ACCESS_KEY": s3.secret}})
    # Ray 2.55 would pass the URI's & to the head's shell without quotes.
    command = shlex.join([*SWEEP, *FEW, "--store", re.sub("//.*@", "//", uri)])
    job = cluster.run("ray", "job", "submit", "--runtime-env-json", secrets, "--", "bash", "-c", command)
    assert job.returncode == 0 and "Store: s3://results/sweep?" in job.stdout, job.stdout
    trials = pd.read_parquet("results/sweep/trials", filesystem=s3.filesystem())
    assert trials.status.tolist() == ["finished"] * 2
    assert len(pq.read_table("results/sweep/accuracy", filesystem=s3.filesystem())) == 30

    again = cli("sweep", cluster.checkout / FEW[0], *FEW[1:], "--store", uri)
    refused = cli("sweep", cluster.checkout / FEW[0], "--store", s3.uri("results/sweep", secret="wrong-secret-key"))
    assert (again[0], refused[0]) == (0, 2) and "2 trials, 0 to run" in again[1]
    earl_ray.run(store=uri, **SMALL)
    shown = [job.stdout, again[1], refused[1], cli("status", uri)[1], earl_ray.load(uri).trials.to_string()]
    assert len(earl_ray.load(uri).trials) == 3
    assert [text for text in shown if "secret-key" in text or s3.key in text] == []


def test_data_reaches_the_workers_through_ray_and_tuning_runs(cluster, tmp_path):
    write_idx(tmp_path, images(10, (28, 28, 1)))
    search = {
        "settings": {"dataset": "fashion_mnist", "data": ".", "epochs": 2},
        "grid": {"seed": [0, 1]},
        "tune": {"trials": 5, "space": {"lr": {"low": 0.01, "high": 0.1}}},
    }
    (tmp_path / "search.yaml").write_text(json.dumps(search))
    # The driver's files and cache are gone before any worker starts.
    driver = """
import pathlib, shutil, sys
from earl_ray.cli import main
from earl_ray.sweeps import runner

def connected(connect=runner.connected):
    for path in pathlib.Path().glob("*.gz"):
        path.unlink()
    shutil.rmtree("cache")
    return connect()

runner.connected = connected
sys.exit(main(["sweep", "search.yaml"]))
"""
    sweep = cluster.run("env", "EARL_RAY_CACHE=cache", "python", "-c", driver, cwd=tmp_path, joined=True)
    assert sweep.returncode == 0 and re.search(r"method +lr +seeds", sweep.stdout), sweep.stdout
    assert table(tmp_path / "results" / "search").phase.value_counts().to_dict() == {"search": 5, "final": 2}


def test_a_request_that_no_node_can_meet_is_refused(cluster, tmp_path):
    (tmp_path / "search.yaml").write_text("resources: {gpus: 1}")
    sweep = cluster.run(*SWEEP, "search.yaml", cwd=tmp_path, joined=True)
    assert sweep.returncode == 2 and "1 x (2 CPUs, 0 GPUs)" in sweep.stdout


def test_ray_job_stop_keeps_what_finished(cluster):
    store = cluster.home / "stopped"
    cluster.run(
        "ray",
        "job",
        "submit",
        "--no-wait",
        "--submission-id=long",
        "--",
        *SWEEP,
        "searches/noise_rates.yaml",
        "--store",
        store,
    )
    wait_for(lambda: list(store.glob("trials/trial-*")))
    assert {worker.nice() for worker in trial_workers(cluster.head)} == {os.nice(0)}
    assert cluster.run("ray", "job", "stop", "long").returncode == 0
    log = cluster.run("ray", "job", "logs", "long").stdout
    assert 1 <= log.count("FAA") == len(table(store).query("status == 'finished'")) < 30
    assert "Traceback" not in log


def test_a_short_job_ends_while_a_long_one_runs(cluster, tmp_path, cli):
    """Each of the long job's trials waits for a file of its own, so the test decides when it ends."""
    (tmp_path / "gated.py").write_text(GATED.format(folder=str(tmp_path)))
    searches = {
        "long": {"settings": {**SMALL, "method": "gated:method"}, "grid": {"gate": list(range(4))}},
        "short": {"settings": SMALL, "grid": {"seed": [0, 1, 2]}},
    }

    def submit(name):
        (path := tmp_path / f"{name}.yaml").write_text(json.dumps(searches[name]))
        command = ["ray", "job", "submit", "--", *SWEEP, path, "--store", tmp_path / name]
        # The variable is for Ray's client, which would hold back the log that it follows.
        return started(command, tmp_path / f"{name}.log", env={**cluster.environment, "PYTHONUNBUFFERED": "1"})

    def waiting():
        assert long.poll() is None, (tmp_path / "long.log").read_text()
        return sorted(path.stem for path in tmp_path.glob("*.waiting"))

    with submit("long") as long:
        wait_for(lambda: len(waiting()) == 2)
        with submit("short") as short:
            # The job's log must show this while the sweep still runs.
            wait_for(lambda: "Sharing the cluster with short." in (tmp_path / "long.log").read_text())
            wait_for(lambda: "waiting for workers that are held by long" in cli("status", tmp_path / "short")[1])
            (tmp_path / f"{waiting()[0]}.open").touch()
            assert short.wait(300) == 0, (tmp_path / "short.log").read_text()
        assert table(tmp_path / "short").status.tolist() == ["finished"] * 3 and len(table(tmp_path / "long")) == 1
        # The long job takes the worker back.
        wait_for(lambda: len(waiting()) == 3)
        for gate in range(4):
            (tmp_path / f"{gate}.open").touch()
        assert long.wait(300) == 0
    assert table(tmp_path / "long").status.tolist() == ["finished"] * 4
    assert "again" not in (tmp_path / "long.log").read_text()


def test_the_cluster_asks_for_its_token(cluster):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"{cluster.environment['RAY_API_SERVER_ADDRESS']}/api/jobs/"
        )
