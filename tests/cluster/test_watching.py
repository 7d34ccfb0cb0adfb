"""Time limits, stalled trials, captured output and the causes that a sweep gives, without starting Ray."""

import ast
import errno
import os
import queue
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from platform import python_version
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from earl_ray.cluster import capture, connection, devices
from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.cluster.messages import Attempt, HeldUp
from earl_ray.console.progress import ProgressDisplay
from earl_ray.errors import InputError, SweepError
from earl_ray.settings.search import Search
from earl_ray.settings.sections import Resources, parse_section
from earl_ray.store import activity
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps import planning, runner
from earl_ray.sweeps.backlog import find_backlog
from earl_ray.trial.messages import Progress
from tests.cluster.test_supervision import supervise
from tests.support.trials import ROOT, SMALL, table


@pytest.fixture
def clock(monkeypatch):
    """Time stands still for the driver, until `clock.now` is set."""
    clock = SimpleNamespace(now=1000.0)
    frozen = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: clock.now, perf_counter=time.perf_counter)
    for module in ("sweeps.driver", "cluster.capacity", "sweeps.monitor", "console.progress", "store.activity"):
        monkeypatch.setattr(f"earl_ray.{module}.time", frozen)
    return clock


@pytest.mark.parametrize("minutes", [0, -1, True, "soon", float("inf")])
def test_minutes_must_be_a_positive_number(minutes):
    with pytest.raises(InputError, match="resources: minutes"):
        parse_section(Resources, "resources", {"minutes": minutes})


@pytest.fixture
def limited(tmp_path, clock):
    """Two trials for one job of two Train workers, with a limit of one minute."""
    sweep, _ = supervise(tmp_path, {"seed": [0, 1], "workers": [2]}, minutes=1)

    def take_up():
        trial = sweep.take()
        for rank in (0, 1):
            sweep.receive(Attempt(trial.id, b"", "node", f"worker {rank}", Path()))
        wait(1)
        return trial

    def wait(seconds):
        clock.now += seconds
        sweep.step()
        return [attempt.output_name for attempt in sweep.killed]

    return SimpleNamespace(take_up=take_up, wait=wait, sweep=sweep)


def test_the_limit_counts_no_wait_for_workers_for_earlier_trials_or_for_the_store(limited):
    limited.wait(500)
    first = limited.take_up()
    limited.wait(55)
    limited.sweep.finish(TrialResult(first.row("finished")))
    second = limited.take_up()
    limited.sweep.receive(HeldUp(second.id, 100))
    assert limited.wait(155) == []
    assert limited.wait(10) == limited.wait(10) == ["worker 0", "worker 1"]


def test_an_overdue_trial_is_not_retried_and_its_last_output_is_fetched(limited, tmp_path):
    overdue = limited.take_up()
    limited.wait(61)
    limited.sweep.lose(overdue)
    assert limited.sweep.fetched == limited.sweep.killed != [] and limited.sweep.take() not in (overdue, None)
    assert table(tmp_path).set_index("trial_id").status.to_dict() == {overdue.id: "failed"}


def test_a_result_that_arrives_while_its_worker_is_killed_is_kept(limited, tmp_path):
    late = limited.take_up()
    assert limited.wait(61)
    limited.sweep.receive(TrialResult(late.row("finished")))
    limited.sweep.lose(late)
    assert table(tmp_path).status.tolist() == ["finished"]


def test_status_and_the_log_show_elapsed_time_and_flag_a_trial_that_has_stalled(tmp_path, clock, cli, capsys):
    sweep, _ = supervise(tmp_path / "store", {"seed": [0, 1]}, display=ProgressDisplay(2, 1, ["seed"]))
    store, quick, slow = sweep.store, sweep.take(), sweep.take()
    for second, trial, share in [(0, quick, 0), (0, slow, 0), (5, quick, 0.5), (50, slow, 0.25)]:
        clock.now = 1000 + second
        sweep.receive(Progress(trial.id, share))
        sweep.step()
    # Both have been silent for over a minute, but for the slow trial that is two epochs.
    for second in (150, 155):
        clock.now = 1000 + second
        sweep.step()
    log = capsys.readouterr().out
    assert log.count("no progress") == 1 and f"({quick.id}): running for 0:02:30, no progress for 0:02:25" in log
    status = cli("status", store.address)[1]
    assert "0 of 2 trials have ended in 0:02:35\n" in status
    assert f"{quick.id}  seed=0  running for 0:02:35, no progress for 0:02:30\n" in status
    assert f"{slow.id}  seed=1  running for 0:02:35\n" in status
    clock.now += 60
    sweep.receive(Progress(slow.id, 0.5))
    sweep.step()
    assert "after 0:03:35, 2 running, 1 without progress" in capsys.readouterr().out


def test_a_single_run_shows_its_progress_and_elapsed_time(cli, monkeypatch):
    monkeypatch.setattr("earl_ray.trial.execution.PROGRESS_SECONDS", 0)
    monkeypatch.setattr("earl_ray.console.progress._QUIET_SECONDS", 0)
    status, output = cli("run", "--set", "epochs=1", "--set", "train_per_class=10")
    assert status == 0 and "[0/1] 40% after 0:" in output and "waiting" not in output


def test_an_activity_of_another_release_is_passed_over(tmp_path):
    (store := Store(str(tmp_path))).prepare()
    store.files.write(
        "_sweeps/a.json", b'{"search": "s", "to_run": 1, "ended": 0, "running": {"a": ["b", 0]}, "at": 1}'
    )
    assert activity.running_sweeps(store.files) == []


def test_output_is_captured_from_child_processes_too_and_cut_in_the_middle(tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(capture, "KEPT_AT_EACH_END", 6)
    sent = []
    with capture.captured(tmp_path / "silent", sent.append):
        pass
    with pytest.raises(ValueError, match="a bug"), capture.captured(tmp_path / "loud", sent.append):
        os.write(1, b"first " + b"x" * 2000)
        subprocess.run(["sh", "-c", "echo ' last' >&2"], check=True)
        raise ValueError("a bug")
    os.write(1, b"after")
    assert sent == [b"first \n[2,000 bytes are left out here]\n last\n"]
    assert capfd.readouterr().out == "after" and not list(tmp_path.iterdir())


def test_output_is_sent_while_a_trial_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(capture, "SEND_SECONDS", 0.01)
    sent = queue.Queue()
    with capture.captured(tmp_path / "file", sent.put):
        os.write(1, b"so far")
        assert sent.get(timeout=30) == b"so far"


def test_only_a_failure_of_the_store_is_blamed_on_it(tmp_path, monkeypatch):
    supervisor, _ = supervise(tmp_path, {"seed": [0]})
    trial = supervisor.take()
    monkeypatch.setattr(Store, "commit", Mock(side_effect=OSError("no route")))
    with pytest.raises(SweepError, match=r"the store .* kept failing: no route"):
        supervisor.finish(trial.failure("any"))

    monkeypatch.setattr(connection, "_start_private", Mock(side_effect=OSError(errno.EMFILE, "Too many open files")))
    search, store = Search("test", SMALL), Store(str(tmp_path))
    plan = planning.make_plan(search)
    with pytest.raises(SweepError, match="Too many open files") as raised:
        runner.run_plan(search, plan, find_backlog(plan, store), store, Mock())
    assert "store" not in str(raised.value)


def test_a_full_temporary_disk_is_named_before_ray_starts_and_when_it_fails_later(monkeypatch):
    disk, before = SimpleNamespace(free=0), dict(os.environ)
    monkeypatch.setattr(connection.shutil, "disk_usage", lambda folder: disk)
    monkeypatch.setattr(connection, "_start_private", lambda scratch: None)
    full = f"The disk of {tempfile.gettempdir()}, where Ray keeps its temporary files, is full"
    with pytest.raises(InputError, match=full), connection.connected():
        pass
    disk.free = 10**9
    with pytest.raises(SweepError, match=full), connection.connected():
        disk.free = 0
        raise RuntimeError("any of Ray's parts")
    assert dict(os.environ) == before


def test_a_private_ray_is_ended_also_when_its_disk_is_full(monkeypatch):
    node = Mock()
    node.destroy_external_storage.side_effect = OSError(errno.ENOSPC, "No space left on device")
    monkeypatch.setattr(connection, "_start_private", lambda scratch: None)
    with connection.connected():
        monkeypatch.setattr("ray._private.worker._global_node", node)
    node.destroy_external_storage.assert_called_once()
    node.kill_all_processes.assert_called_once()


@pytest.mark.parametrize(
    ("failing", "error", "mounted", "cure"),
    [
        ("init", "The NVIDIA driver on your system is too old (found version 12040).", False, "driver 580 or later"),
        ("init", "Found no NVIDIA driver on your system.", True, "on the node's LD_LIBRARY_PATH"),
        ("set_device", "CUDA error: no kernel image is available\nmore", False, "V100 is sm_70, .* sm_75, sm_80"),
        ("set_device", "CUDA error: out of memory", False, None),
    ],
)
def test_an_unusable_gpu_is_given_its_cause_and_cure(monkeypatch, tmp_path, failing, error, mounted, cure):
    cuda = Mock(
        get_device_name=lambda device: "V100",
        get_device_capability=lambda device: (7, 0),
        get_arch_list=lambda: ["sm_75", "sm_80"],
    )
    getattr(cuda, failing).side_effect = RuntimeError(error)
    monkeypatch.setattr(devices, "torch", Mock(cuda=cuda, __version__="2.14", version=Mock(cuda="13.0")))
    monkeypatch.setattr(devices, "_GKE_LIBRARIES", tmp_path if mounted else tmp_path / "absent")
    if cure is None:
        assert devices.usable_gpu(lambda: torch.device("cuda", 1)) == torch.device("cuda", 1)
        return
    with pytest.raises(SweepError, match=f"{re.escape(error[:25])}.*{cure}.*gpus: 0"):
        devices.usable_gpu(lambda: torch.device("cuda", 1))


def test_the_gpu_that_ray_sees_in_a_mac_is_not_asked_for(monkeypatch):
    from earl_ray.cluster import nodes

    monkeypatch.setattr(nodes.ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": 8, "GPU": 1}}])
    monkeypatch.setattr(nodes.private, "has_autoscaler_v2", lambda: False)
    for platform, expected in (("darwin", Demand(1, 1, 0)), ("linux", Demand(1, 1, 1))):
        monkeypatch.setattr(nodes, "sys", SimpleNamespace(platform=platform))
        assert nodes.read_capacity().demand(Resources(), 1) == expected


@pytest.mark.parametrize(("resources", "expected"), [({}, Demand(1, 1, 1)), ({"gpus": 0}, Demand(1, 1, 0))])
def test_a_sweep_waits_for_starting_machines_if_they_may_bring_its_gpus(monkeypatch, clock, resources, expected):
    from earl_ray.cluster import nodes

    def nodes_starting():
        clock.now += 10
        return 2

    monkeypatch.setattr(nodes.private, "nodes_starting", nodes_starting)
    monkeypatch.setattr(nodes, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=lambda seconds: None))
    capacity, notes = Capacity(lambda: [Node(4, 0)] + [Node(4, 1)] * (clock.now > 1100), None), []
    nodes.await_starting_nodes(lambda: capacity.holds_best_demand(Resources(**resources), 1), notes.append)
    assert capacity.demand(Resources(**resources), 1) == expected
    assert (clock.now, len(notes)) == ((1110, 1) if expected.gpus else (1000, 0))


def test_one_file_imports_rays_private_modules_and_none_imports_unittest():
    private = re.compile(r"ray\b.*\.(_|v2\b(?!\.api\b)|core\b|experimental\b|autoscaler\b)")
    users, mockers = set(), set()
    for path in (ROOT / "earl_ray").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                users |= {path.name for alias in node.names if private.match(prefix + alias.name)}
                mockers |= {path.name for alias in node.names if (prefix + alias.name).startswith("unittest")}
    assert users == {"private.py"} and not mockers


@pytest.mark.parametrize(("cpus", "expected"), [(4, Demand(1, 1, 0)), (0, Demand(1, 1, 1))])
def test_without_rays_private_api_a_sweep_takes_the_running_nodes_or_waits_for_any(monkeypatch, cpus, expected):
    from earl_ray.cluster import nodes, private

    for module in ("ray.experimental.internal_kv", "ray._private.state", "ray.autoscaler.v2.utils"):
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(nodes.ray, "nodes", lambda: [{"Alive": True, "Resources": {"CPU": cpus}}])
    assert nodes.read_capacity().demand(Resources(), 1) == expected
    assert (private.nodes_starting(), private.orphaned_placement_groups()) == (0, [])
    assert private.AutoscalerRequest(Mock()).verdict() is private.Verdict.UNREADABLE


@pytest.mark.parametrize(
    ("ray_version", "python", "cure"),
    [
        ("2.99.1", python_version(), r"Run: pip install 'ray\[default,train,tune\]==2\.99\.1'$"),
        ("2.99.1", "3.99.0", r"==2\.99\.1' in an environment of Python 3\.99\.0\.$"),
        ("2.9.3", python_version(), r"needs Ray 2\.55 or later, so upgrade Ray on all"),
    ],
)
def test_a_cluster_of_other_versions_is_refused_with_the_cure(monkeypatch, ray_version, python, cure):
    from ray._private.utils import check_version_info

    cluster = {"ray_version": ray_version, "python_version": python}
    monkeypatch.setattr("ray.init", lambda **options: check_version_info(cluster, "node 127.0.0.1"))
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:6379")
    with (
        pytest.raises(InputError, match=f"It runs Ray {ray_version} on Python {python}, .*{cure}"),
        connection.connected(),
    ):
        pass
