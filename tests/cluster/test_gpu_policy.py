"""What a sweep makes of the probe's findings. The driver and the worker are real, and Ray is left out."""

from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from earl_ray.cluster import gpu_policy, worker
from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.cluster.messages import Attempt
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
    monkeypatch.setattr(worker, "assets_of", lambda claim: None)
    monkeypatch.setattr(worker, "own_resources", lambda: {"CPU": 8, "GPU": 1, "memory": 2**40})
    monkeypatch.setattr(worker, "_OWN_PROFILES", {})

    def begin(trials=16, nodes=1, profile=FOUR, least_cost=0, **resources):
        monkeypatch.setattr(gpu_policy, "LEAST_COST_TO_PROBE", least_cost)
        played, _ = supervise(tmp_path, {"seed": list(range(trials))}, nodes=[Node(8, 1)] * nodes, **resources)
        rooms = []

        def probe(trial, assets, hardware, room):
            rooms.append(room)
            return replace(profile, gpu=hardware.name, trials_per_gpu=profile.trials_per_gpu if room else None)

        def play(outcome=finishes):
            """Run the next trial to this outcome, or lose its worker. Gives its share and whether it had graphs."""
            trial = played.take()
            claim = played.claims[trial.id]
            if not (hardware := worker._as_probed(claim, CPU, claim.demand, played.receive)):
                del played.running[trial.id]
                return "returned"
            played.receive(Attempt(trial.id, b"", "node", "", Path(), hardware.uses_graphs))
            played.step()
            if outcome and (last := outcome(trial)):
                played.finish(last)
            else:
                played.lose(trial)
            return claim.demand.gpus, hardware.uses_graphs

        monkeypatch.setattr(worker, "probe", probe)
        return SimpleNamespace(play=play, rooms=rooms, notes=played.notes, played=played)

    return begin


def test_one_probe_serves_all_later_trials(sweep):
    run = sweep()
    assert [run.play() for _ in range(4)] == ["returned", *[(0.25, True)] * 3]
    assert [room.trials for room in run.rooms] == [8]
    assert sum("up to 4 trials share a GPU, at 3.0 times" in note for note in run.notes()) == 1
    assert [job.demand.gpus for job in run.played.jobs.values()] == [0.25] * 4


@pytest.mark.parametrize(("trials", "gpus", "share"), [(1, 1, 1), (4, 4, 1), (8, 4, 0.5), (16, 4, 0.25)])
def test_trials_are_packed_no_tighter_than_keeps_every_gpu_busy(sweep, trials, gpus, share):
    run = sweep(trials, gpus)
    # Each GPU has been offered a trial by the time of the probe.
    handed_back = 0 if share == 1 else gpus
    assert [run.play() for _ in range(handed_back + 1)] == ["returned"] * handed_back + [(share, True)]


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


def test_running_out_of_memory_raises_the_share_for_later_trials_too(sweep):
    run = sweep()
    assert [run.play(), run.play(runs_out_of_memory)] == ["returned", (0.25, True)]
    # A GPU's worth of trials had been offered before, and one more took the place of the one that ran.
    assert sorted(run.play()[0] for _ in range(10)) == [0.25] * 4 + [0.5] * 6


def test_a_trial_that_runs_out_of_memory_with_a_whole_gpu_drops_graphs(sweep, tmp_path):
    run = sweep(trials=1)
    assert [run.play(runs_out_of_memory) for _ in range(2)] == [(1, True), (1, False)]
    assert table(tmp_path).error.tolist() == ["out of memory"]


def test_a_trial_that_keeps_losing_its_worker_falls_back(sweep):
    run = sweep()
    assert [run.play(None) for _ in range(4)] == ["returned", (0.25, True), (0.25, True), (1, False)]


def test_a_trial_that_packing_made_overdue_runs_again_alone(sweep, tmp_path):
    run = sweep(minutes=1e-12)
    assert [run.play(), run.play(lambda trial: run.played.step())] == ["returned", (0.25, True)]
    assert run.played.killed and run.play() == (1, False)
    assert table(tmp_path).status.tolist() == ["finished"]


def test_several_workers_are_neither_probed_nor_packed():
    policy = gpu_policy.GpuPolicy(Capacity(lambda: [Node(8, 2)], None), Resources(), [], lambda: 100)
    assert policy.order(Mock(), Demand(2, 1, 1), 0) is None
    assert policy.demand(Mock(), Demand(2, 1, 1), 0) == Demand(2, 1, 1)
