"""A sweep's curves, read back from each tracker."""

import json
import os
import struct
import sys
import threading
import time
from collections import defaultdict
from unittest.mock import Mock

import pytest

from earl_ray.store.files import Files
from earl_ray.sweeps import tracking
from earl_ray.sweeps.trackers import TensorBoardTracker
from earl_ray.trial.messages import CurvePoint
from tests.support.files import save
from tests.support.processes import free_port, listens, started, wait_for
from tests.support.tracking import tensorboard_curves
from tests.support.trials import SMALL, table, trial

POINTS = [CurvePoint(step, {"epochs/loss_clean": 1 / step}) for step in (1, 2, 4)]


def track_a_trial_that_resumes(trackers, note=print):
    curves, run = tracking.Tracking(trackers, note), trial()
    curves.add(run, "backbone=../hf:a/b lr=0.1", POINTS[:2])
    curves.add(run, "", POINTS)
    curves.end(run, "", run.row("finished", faa=50.0))
    curves.close()
    return run


def assert_one_whole_curve(folder, run):
    expected = {"epochs/loss_clean": [(1, 1), (2, 0.5), (4, 0.25)], "final/faa": [(4, 50)]}
    assert tensorboard_curves(folder) == {f"backbone=..,hf,a,b,lr=0.1,{run.id}": expected}


def test_a_trial_that_resumes_in_the_same_or_a_later_sweep_has_each_point_once(place, tmp_path, tmp_path_factory):
    def track():
        scratch = tmp_path_factory.mktemp("sweep")
        return track_a_trial_that_resumes({"tensorboard": TensorBoardTracker("s", Files(str(place)), scratch)})

    track()
    (first,) = place.names()
    place.write(notes := first.rpartition("/")[0] + "/notes.txt", b"the user's")
    run = track()
    assert place.read(notes) == b"the user's"
    for name, content in place.contents().items():
        save(tmp_path / "copy" / name, content)
    assert_one_whole_curve(tmp_path / "copy" / "tensorboard" / "s", run)


def test_a_tracker_that_fails_or_hangs_is_named_once_and_holds_up_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(tracking, "PATIENCE_SECONDS", 0.5)
    notes, released = [], threading.Event()
    trackers = {
        "mlflow": Mock(log=Mock(side_effect=OSError("http://me:secret@server is down"))),
        "wandb": Mock(start=lambda run: released.wait(60)),
        "tensorboard": TensorBoardTracker("s", Files(f"{tmp_path}/store"), tmp_path),
    }
    began = time.monotonic()
    run = track_a_trial_that_resumes(trackers, notes.append)
    assert time.monotonic() - began < 30
    released.set()
    assert_one_whole_curve(tmp_path / "store" / "tensorboard" / "s", run)
    assert [note.split()[0] for note in sorted(notes)] == ["mlflow", "wandb"] and "secret" not in "".join(notes)


def test_a_tracker_that_could_not_work_is_refused_before_any_work(cli, tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.setitem(sys.modules, "wandb", None)
    for name, remedy in (("MLflow", "Set MLFLOW_TRACKING_URI"), ("wandb", "pip install 'earl-ray[wandb]'")):
        (tmp_path / "search.yaml").write_text(f"track: {name}")
        status, output = cli("sweep", "search.yaml")
        assert status == 2 and remedy in output and not (tmp_path / "results").exists()


@pytest.fixture
def mlflow_server(tmp_path, monkeypatch):
    port = free_port()
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    options = ["--host=127.0.0.1", f"--port={port}", "--workers=1", f"--backend-store-uri=sqlite:///{tmp_path}/runs.db"]
    environment = {**os.environ, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    log = tmp_path / "mlflow.log"
    with started([sys.executable, "-m", "mlflow", "server", *options], log, cwd=tmp_path, env=environment) as server:
        wait_for(lambda: listens(port) or server.poll() is not None)
        assert server.poll() is None, log.read_text()
        yield f"http://127.0.0.1:{port}"


def log_records(content):
    """The records of a W&B file. After its first 7 bytes it is in LevelDB's log format, with blocks of 32 KiB."""
    position, record = 7, b""
    while position + 7 <= len(content):
        if (left_in_block := -position % 2**15) and left_in_block < 7:
            position += left_in_block
            continue
        _, length, kind = struct.unpack_from("<IHB", content, position)
        record += content[position + 7 : position + 7 + length]
        position += 7 + length
        # A whole record, or its last part.
        if kind in (1, 4):
            yield record
            record = b""


def wandb_curves(folder):
    """For each trial id, each measure's values by step, from the files of W&B's offline mode."""
    from wandb.proto.wandb_internal_pb2 import Record

    curves = defaultdict(lambda: defaultdict(list))
    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        for data in log_records(path.read_bytes()):
            items = Record.FromString(data).history.item
            values = {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}
            for name, value in values.items():
                curves[path.stem.split("-")[1]][name].append((values["_step"], value))
    return curves


@pytest.mark.ray
def test_a_jobs_curves_are_read_back_from_all_three_trackers(cluster, mlflow_server):
    import mlflow

    search = {
        "settings": {**SMALL, "epochs": 2, "tasks": 3},
        "tune": {"prune": "halving", "space": {"lr": [0.03, 0.1]}},
        "track": ["tensorboard", "mlflow", "wandb"],
    }
    (cluster.checkout / "tracked.yaml").write_text(json.dumps(search))
    variables = json.dumps({"env_vars": {"MLFLOW_TRACKING_URI": mlflow_server, "WANDB_MODE": "offline"}})
    sweep = ["python", "-m", "earl_ray.sweep", "tracked.yaml"]
    job = cluster.run("ray", "job", "submit", "--runtime-env-json", variables, "--", *sweep)
    assert job.returncode == 0 and "lack" not in job.stdout, job.stdout

    store = cluster.checkout / "results" / "tracked"
    client = mlflow.MlflowClient(mlflow_server)
    runs = client.search_runs([client.get_experiment_by_name("tracked").experiment_id])
    runs = {run.data.tags["trial_id"]: run for run in runs}
    in_tensorboard = {name[-20:]: own for name, own in tensorboard_curves(store / "tensorboard").items()}
    in_wandb = wandb_curves(store)
    trials = table(store)
    assert sorted(trials.status) == ["finished", "finished", "pruned"]
    for row in trials.itertuples():
        run = runs.pop(row.trial_id)
        assert (run.info.status, run.data.tags["status"]) == ("FINISHED", row.status)
        assert f"lr={row.lr}" in run.info.run_name and run.data.params["lr"] == str(row.lr)
        for name, expected in stored_curves(store, row).items():
            in_mlflow = [(each.step, each.value) for each in client.get_metric_history(run.info.run_id, name)]
            for found in (in_mlflow, in_tensorboard[row.trial_id][name], in_wandb[row.trial_id][name]):
                assert sorted(found) == [(step, pytest.approx(value, rel=1e-6)) for step, value in expected], name
    assert not runs


def stored_curves(store, row):
    """Some of a trial's curves, as the store has them. Each task has two epochs."""
    if row.status == "pruned":
        return {"val_accuracy/mean": list(zip([2, 4], row.val_curve, strict=True))}
    epochs, accuracy, tasks = (
        table(store, name).set_index("trial_id").loc[[row.trial_id]] for name in ("epochs", "accuracy", "tasks")
    )
    kind, final = ("accuracy", "faa") if row.phase == "final" else ("val_accuracy", "val_faa")
    return {
        "epochs/loss_noisy": list(enumerate(epochs.loss_noisy, start=1)),
        "tasks/purity": list(zip([2, 4, 6], tasks.purity, strict=True)),
        f"{kind}/mean": list(zip([2, 4, 6], accuracy.groupby("after_task")[kind].mean(), strict=True)),
        f"{kind}/task_2": [(6, accuracy[kind].iloc[-1])],
        f"final/{final}": [(6, getattr(row, final))],
    }
