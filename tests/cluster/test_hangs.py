"""Real sweeps whose workers print, hang or have a useless GPU."""

import os
import sys

import pytest
import torch

from tests.cluster.test_private import command
from tests.support.processes import family, started, wait_for
from tests.support.trials import SMALL, table

pytestmark = pytest.mark.ray

METHODS = """
import ctypes, os, sys
import torch
from earl_ray import recipe

def talking_loss(logits, labels):
    print("a line on stdout")
    print("a line on stderr", file=sys.stderr)
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")

def hanging_loss(logits, labels):
    print("hanging in process", os.getpid())
    # This keeps the interpreter's lock, so no other Python code of the worker runs again.
    ctypes.PyDLL(None).sleep(3600)

talks = recipe("er", stream_loss=talking_loss)
hangs = recipe("er", stream_loss=hanging_loss)
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """Gives the store, the log, and the processes that were still alive when the last trial had been stored."""
    folder = tmp_path_factory.mktemp("hangs")
    (folder / "mine.py").write_text(METHODS)
    # Far too long for a socket's path.
    (temporary := folder / ("t" * 100)).mkdir()
    search = {
        "settings": {**SMALL, "tasks": 2},
        # The trial with more epochs starts first, so Train workers start only once. That they start at all shows that
        # the sweep goes on after the hang with one worker.
        "cases": [{"method": "mine:hangs", "epochs": 1}, {"method": "mine:talks", "epochs": 2}],
        "grid": {"workers": [1, 2]},
        "resources": {"minutes": 0.2},
    }
    environment = {**os.environ, "TMPDIR": str(temporary)}
    with started(command(folder, search), folder / "log", env=environment) as driver:
        wait_for(lambda: len(list(folder.glob("store/trials/trial-*"))) == 4 or driver.poll() is not None, 400)
        alive = {process.pid for process in family(driver)}
        assert driver.wait(60) == 1, (folder / "log").read_text()
    assert list(temporary.glob("ray/session_*/logs/raylet.out")), (folder / "log").read_text()
    return folder / "store", (folder / "log").read_text(), alive


def printed(store, method, workers):
    (trial_id,) = table(store).query("method == @method and workers == @workers").trial_id
    return [path.read_text() for path in store.glob(f"logs/{trial_id}-*.txt")]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_hung_trial_is_stored_as_failed_its_workers_are_ended_and_the_sweep_goes_on(swept, workers):
    store, log, alive = swept
    trials = table(store).query("workers == @workers").set_index("method")
    assert trials.status.to_dict() == {"mine:hangs": "failed", "mine:talks": "finished"}, log
    assert "resources: {minutes: 0.2}" in trials.error["mine:hangs"]
    hung = {int(text.split()[-1]) for text in printed(store, "mine:hangs", workers)}
    assert len(hung) == workers and not hung & alive
    assert "Traceback" not in log and "worker was lost" not in log


@pytest.mark.parametrize("workers", [1, 2])
def test_what_each_worker_prints_is_in_the_store_and_the_sweep_says_where(swept, workers):
    store, log, _ = swept
    texts = printed(store, "mine:talks", workers)
    assert len(texts) == workers and all(text.startswith("a line on stdout\na line on stderr\n") for text in texts)
    assert log.count(f"{store}/logs") == 1 and "a line on" not in log


@pytest.mark.skipif(torch.cuda.is_available() or sys.platform == "darwin", reason="needs Linux without a GPU")
def test_a_gpu_that_torch_cannot_use_stops_the_sweep(tmp_path):
    environment = {**os.environ, "RAY_OVERRIDE_RESOURCES": '{"GPU": 1}'}
    with started(command(tmp_path, {"settings": SMALL}), tmp_path / "log", env=environment) as driver:
        assert driver.wait(200) == 1
    log = (tmp_path / "log").read_text()
    assert "torch cannot use the GPU" in log and "resources: {gpus: 0}" in log and "Traceback" not in log
    assert table(tmp_path / "store").empty
