"""What a sweep makes of the probe's findings. The driver and the worker are real, and Ray is left out."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from earl_ray.cluster import gpu_policy, worker
from earl_ray.cluster import jobs as jobs_module
from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.cluster.mailbox import Attempt, Mailbox
from earl_ray.datasets.assets import AssetLoader
from earl_ray.gpu_probe.profile import GpuProfile
from earl_ray.settings.sections import Resources
from earl_ray.store.schema import TrialResult
from earl_ray.trial.messages import OutOfMemory
from tests.cluster.test_supervision import supervise
from tests.support.gpu import SimulatedGpu
from tests.support.trials import CPU, table

FOUR = GpuProfile("Simulated GPU", True, trials_per_gpu=4, packing_gain=3)


def finishes(trial):
    return TrialResult(trial.row("finished"))


def fails(trial):
    return trial.failure("an illegal memory access")


def runs_out_of_memory(trial):
    return OutOfMemory(trial.id, "out of memory")


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    SimulatedGpu().install(monkeypatch.setattr)
    mailbox = Mailbox()
    actor = Mock(open=Mock(remote=mailbox.open), collect=Mock(remote=mailbox.collect))
    monkeypatch.setattr(jobs_module, "ray", Mock(get=lambda value: value))
    monkeypatch.setattr(jobs_module, "start_beside_driver", lambda kind: actor)
    monkeypatch.setattr(jobs_module.Jobs, "_fetch_last_output", lambda self, attempts: None)
    monkeypatch.setattr(worker, "assets_of", lambda claim: None)
    monkeypatch.setattr(worker, "own_resources", lambda: {"CPU": 8, "GPU": 1, "memory": 2**40})
    monkeypatch.setattr(worker, "_OWN_PROFILES", {})

    def begin(trials=16, nodes=1, profile=FOUR, least_cost=0, **resources):
        monkeypatch.setattr(gpu_policy, "LEAST_COST_TO_PROBE", least_cost)
        supervisor, backlog = supervise(tmp_path, {"seed": list(range(trials))})
        capacity, rooms = Capacity(lambda: [Node(8, 1)] * nodes, None), []
        policy = gpu_policy.GpuPolicy(capacity, Resources(**resources), backlog.trials, supervisor.queue.count_waiting)
        jobs = jobs_module.Jobs(supervisor, AssetLoader(), capacity, None, policy)
        asked = capacity.demand(Resources(**resources), 1)

        def probe(trial, assets, hardware, room):
            rooms.append(room)
            return replace(profile, gpu=hardware.name, trials_per_gpu=profile.trials_per_gpu if room else None)

        def play(outcome=finishes, number=None):
            """Run a job to this outcome, or lose its worker. Gives its share and whether it ran with graphs."""
            number = jobs.open_next(asked, 1) if number is None else number
            claim, demand = mailbox.claim(number), jobs.out[number].demand
            hardware = worker._as_probed(claim, CPU, demand, lambda message: mailbox.post(number, message))
            if hardware:
                mailbox.post(number, Attempt(claim.trial.id, b"", "node", "", Path(), hardware.uses_graphs))
            if hardware and outcome:
                mailbox.post(number, outcome(claim.trial))
            jobs.note_end(number, "")
            jobs.poll()
            return (demand.gpus, hardware.uses_graphs) if hardware else "returned"

        def notes():
            return [call.args[0] for call in supervisor._display.note.call_args_list]

        monkeypatch.setattr(worker, "probe", probe)
        return SimpleNamespace(play=play, rooms=rooms, notes=notes, jobs=jobs, asked=asked)

    return begin


def test_one_probe_serves_the_jobs_that_were_waiting_and_all_later_ones(sweep):
    run = sweep()
    first, second = (run.jobs.open_next(run.asked, 1) for _ in range(2))
    assert [run.play(number=first), run.play(number=second)] == ["returned"] * 2
    assert [run.play() for _ in range(3)] == [(0.25, True)] * 3
    assert [room.trials for room in run.rooms] == [8]
    assert sum("up to 4 trials share a GPU, at 3.0 times" in note for note in run.notes()) == 1
    for _ in range(6):
        run.jobs.open_next(run.asked, 1)
    assert run.jobs.load(run.asked) == 1.5


@pytest.mark.parametrize(("trials", "gpus", "share"), [(1, 1, 1), (4, 4, 1), (8, 4, 0.5), (16, 4, 0.25)])
def test_trials_are_packed_no_tighter_than_keeps_every_gpu_busy(sweep, trials, gpus, share):
    run = sweep(trials, gpus)
    assert share == 1 or run.play() == "returned"
    assert run.play() == (share, True)


def test_after_a_failed_probe_trials_run_eagerly_and_alone_and_the_log_says_why(sweep):
    run = sweep(profile=GpuProfile("", False, "the probe crashed", is_fault=True, trials_per_gpu=1))
    assert [run.play(), run.play()] == [(1, False)] * 2 and len(run.rooms) == 1
    assert sum("steps are eager, because the probe crashed" in note for note in run.notes()) == 1


@pytest.mark.parametrize("share", [0.5, 1])
def test_a_share_in_the_search_file_stands(sweep, share):
    run = sweep(gpus=share)
    assert [run.play(), run.play()] == [(share, True)] * 2 and run.rooms == [None]


def test_a_short_sweep_is_not_probed(sweep):
    run = sweep(least_cost=120)
    assert run.play() == (1, False) and not run.rooms


def test_another_kind_of_gpu_gets_a_probe_of_its_own(sweep, monkeypatch):
    run = sweep()
    run.play()
    monkeypatch.setattr("torch.cuda.get_device_name", lambda device: "Other GPU")
    worker._OWN_PROFILES.clear()
    assert [run.play(), run.play()] == [(0.25, True)] * 2 and run.rooms[1:] == [None]


def test_a_failure_counts_only_without_graphs_and_packing(sweep, tmp_path):
    run = sweep()
    assert [run.play(), run.play(fails)] == ["returned", (0.25, True)] and table(tmp_path).empty
    assert "(an illegal memory access), and now runs without CUDA graphs or other trials" in run.notes()[-1]
    assert [run.play(), run.play(fails), run.play(fails)] == [(1, False), (0.25, True), (1, False)]
    assert sorted(table(tmp_path).status) == ["failed", "finished"]


def test_a_divergence_counts_only_without_graphs(sweep, tmp_path):
    def diverges(trial):
        return TrialResult(trial.row("diverged", error="Diverged in task 0"))

    run = sweep(trials=1)
    assert [run.play(diverges), run.play(diverges)] == [(1, True), (1, False)]
    assert table(tmp_path).status.tolist() == ["diverged"]


def test_running_out_of_memory_raises_the_share_for_later_trials_too_and_then_drops_graphs(sweep, tmp_path):
    run = sweep()
    assert [run.play(), run.play(runs_out_of_memory), run.play()] == ["returned", (0.25, True), (0.5, True)]
    assert [run.play(runs_out_of_memory) for _ in range(3)] == [(0.5, True), (1, True), (1, False)]
    assert table(tmp_path).error.dropna().tolist() == ["out of memory"]


def test_a_trial_that_keeps_losing_its_worker_falls_back(sweep):
    run = sweep()
    assert [run.play(None) for _ in range(4)] == ["returned", (0.25, True), (0.25, True), (1, False)]


def test_a_trial_that_packing_made_overdue_runs_again_alone(sweep, tmp_path):
    run = sweep()
    run.play()
    run.jobs._minutes = 1
    number = run.jobs.open_next(run.asked, 1)
    (run.jobs.out[number].overdue,) = run.jobs.out[number].remaining
    assert [run.play(None, number), run.play()] == [(0.25, True), (1, False)]
    assert table(tmp_path).status.tolist() == ["finished"]


def test_several_workers_are_neither_probed_nor_packed():
    policy = gpu_policy.GpuPolicy(Capacity(lambda: [Node(8, 2)], None), Resources(), [], lambda: 100)
    assert policy.order(Mock(), Demand(2, 1, 1), 0) is None
    assert policy.demand(Mock(), Demand(2, 1, 1), 0) == Demand(2, 1, 1)
