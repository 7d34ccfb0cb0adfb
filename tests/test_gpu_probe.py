"""Every outcome of the probe, on a simulated GPU."""

import ctypes
import threading
from contextlib import closing

import pytest
import torch

import earl_ray
from earl_ray.errors import describe
from earl_ray.gpu_probe import measure
from earl_ray.gpu_probe.measure import Room
from earl_ray.gpu_probe.process import Isolated, ProbeFailed
from earl_ray.gpu_probe.profile import trial_kind
from earl_ray.gpu_probe.short_trial import ShortTrial
from earl_ray.settings.search import Search
from earl_ray.sweeps.planning import make_plan
from tests.support.gpu import GIB, SimulatedGpu
from tests.support.trials import CPU, ROOT, SMALL, start, trial

TINY = {**SMALL, "batch_size": 4, "tasks": 2, "train_per_class": 6}
ROOMY = Room(trials=8, host_bytes=2**50)


@pytest.fixture
def started(monkeypatch):
    """The probe's processes, as objects in this one, which saves importing torch for each."""
    everyone = []

    class InThisProcess:
        is_closed = False

        def __init__(self, patience_seconds):
            everyone.append(self)

        def call(self, what, *arguments):
            try:
                if isinstance(what, str):
                    return getattr(self.served, what)(*arguments)
                self.served = what(*arguments)
            except Exception as error:
                raise ProbeFailed(describe(error)) from error

        def close(self):
            self.is_closed = True

    monkeypatch.setattr(measure, "Isolated", InThisProcess)
    monkeypatch.setattr(measure, "TIMING_SECONDS", 0)
    monkeypatch.delenv("EARL_RAY_CUDA_GRAPHS", raising=False)
    yield everyone
    assert all(each.is_closed for each in everyone)


def probed(room=None, **settings):
    plan = make_plan(Search("test", {**TINY, **settings}, folder=ROOT / "searches"))
    return measure.probe(plan.trials[0], plan.loader.gather(plan.trials[0].settings)[1], CPU, room)


def test_graphs_are_turned_on_where_they_equal_eager_steps(started, monkeypatch):
    gpu = SimulatedGpu().install(monkeypatch.setattr)
    # The trial itself would diverge, and others of its kind would not.
    profile = probed(lr=1e20)
    assert (profile.cuda_graphs, profile.reason, profile.trials_per_gpu) == (True, None, None) and gpu.replays > 10


@pytest.mark.parametrize(
    ("fault", "reason"), [("refuses", "not permitted when stream is capturing"), ("is_wrong", "did not equal eager")]
)
def test_faulty_graphs_stay_off_and_packing_is_measured_in_a_new_process(started, monkeypatch, fault, reason):
    SimulatedGpu(fault).install(monkeypatch.setattr)
    profile = probed(ROOMY._replace(trials=1))
    assert not profile.cuda_graphs and profile.is_fault and reason in profile.summary(trial())
    assert (profile.peak_bytes, profile.trials_per_gpu, len(started)) == (3 * GIB, 1, 2)


@pytest.mark.parametrize(
    ("variable", "settings", "reason"),
    [
        ("0", {}, "EARL_RAY_CUDA_GRAPHS is 0"),
        ("1", {"method": "own_method:robust_earl"}, None),
        ("", {"method": "own_method:robust_earl"}, "your own method"),
        ("", {"method": "gdumb"}, "no step that recurs"),
    ],
)
def test_graphs_follow_the_users_choice_and_are_off_where_nothing_shows_them_right(
    started, monkeypatch, variable, settings, reason
):
    gpu = SimulatedGpu().install(monkeypatch.setattr)
    monkeypatch.setenv("EARL_RAY_CUDA_GRAPHS", variable)
    profile = probed(**settings)
    assert (profile.cuda_graphs, profile.is_fault, gpu.replays) == (reason is None, False, 0)
    assert reason is None or reason in profile.reason


@pytest.mark.parametrize(
    ("gib", "room", "throughput", "expected", "processes"),
    [
        (80, ROOMY, {1: 1, 2: 1.9, 4: 3, 8: 4}, 8, 8),
        (80, ROOMY, {1: 1, 2: 1.9, 4: 2}, 2, 4),
        (80, ROOMY, {1: 1, 2: 1.1}, 1, 2),
        # A trial takes 3 GiB, and four of them would leave no margin.
        (14, ROOMY, {1: 1, 2: 2}, 2, 2),
        (80, ROOMY._replace(trials=3), {1: 1, 2: 2}, 2, 2),
        (80, ROOMY._replace(host_bytes=1), {}, 1, 1),
    ],
)
def test_trials_are_packed_while_they_fit_and_gain(started, monkeypatch, gib, room, throughput, expected, processes):
    SimulatedGpu(gib=gib).install(monkeypatch.setattr)
    monkeypatch.setenv("EARL_RAY_CUDA_GRAPHS", "0")
    # Memory is all that is read of a warm-up here, so one training serves all copies.
    trained = start(**TINY)
    monkeypatch.setattr(ShortTrial, "train", lambda short, cuda_graphs: trained)
    monkeypatch.setattr(measure._ShortTrials, "throughput", lambda trials, count: throughput[count])
    profile = probed(room)
    assert (profile.trials_per_gpu, profile.packing_fault, len(started)) == (expected, None, processes)


def test_a_gpu_that_takes_no_second_process_keeps_its_graphs(started, monkeypatch):
    def reset_peak_memory_stats(device):
        if len(started) > 1:
            raise RuntimeError("CUDA-capable device(s) is/are busy or unavailable")

    SimulatedGpu().install(monkeypatch.setattr)
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", reset_peak_memory_stats)
    profile = probed(ROOMY)
    assert (profile.cuda_graphs, profile.trials_per_gpu) == (True, 1) and "busy or unavailable" in profile.about_packing


@pytest.mark.parametrize("settings", [{"method": "ridge", "random_features": 8}, {"method": "gdumb"}])
def test_a_method_with_a_loop_of_its_own_can_be_timed(started, monkeypatch, settings):
    SimulatedGpu().install(monkeypatch.setattr)
    monkeypatch.setenv("EARL_RAY_CUDA_GRAPHS", "0")
    monkeypatch.setattr(measure, "_LEAST_GAIN", 0)
    profile = probed(ROOMY._replace(trials=2), **settings)
    assert (profile.trials_per_gpu, profile.packing_fault) == (2, None)


def test_a_probe_that_cannot_start_asks_for_eager_steps(monkeypatch):
    SimulatedGpu().install(monkeypatch.setattr)
    monkeypatch.setattr("sys.executable", "/no/such/python")
    profile = probed(ROOMY)
    assert (profile.cuda_graphs, profile.trials_per_gpu) == (False, 1) and "could not run" in profile.reason


@pytest.mark.parametrize(
    ("served", "method", "cause"),
    [
        ((list,), "pop", "raised IndexError: pop from empty list"),
        ((ctypes.CDLL, None), "abort", r"crashed \(Abort"),
        ((threading.Event,), "wait", "no answer in 0.1 seconds"),
    ],
)
def test_an_isolated_process_that_raises_crashes_or_hangs_gives_its_cause(served, method, cause):
    with closing(Isolated(patience_seconds=60)) as process:
        process.call(*served)
        if method == "wait":
            process._patience_seconds = 0.1
        with pytest.raises(ProbeFailed, match=cause):
            process.call(method)


def test_a_kind_of_trial_is_what_shapes_its_step():
    alike = [{}, {"seed": 1}, {"lr": 0.5}, {"alpha": 0.5}, {"epochs": 9}, {"noise": "asymmetric"}, {"buffer_size": 99}]
    others = [{"method": "er"}, {"backbone": "convnet"}, {"batch_size": 8}, {"optimizer": "adam"}, {"augment": True}]
    others += [{"eviction": "rainbow", "rainbow_views": views} for views in (2, 3)]
    assert len({trial_kind(trial(**each)) for each in alike}) == 1
    assert len({trial_kind(trial(**each)) for each in (*alike, *others)}) == 1 + len(others)


@pytest.mark.parametrize("fails_after_the_probe", [False, True])
def test_a_single_run_is_probed_and_falls_back_to_the_same_id_and_numbers(
    started, monkeypatch, cli, fails_after_the_probe
):
    on_cpu = earl_ray.run(**TINY)
    gpu = SimulatedGpu().install(monkeypatch.setattr)

    def probe(*arguments, probe=measure.probe):
        profile = probe(*arguments)
        gpu.fault = "refuses" if fails_after_the_probe else None
        return profile

    monkeypatch.setattr(measure, "probe", probe)
    monkeypatch.setattr("earl_ray.sweeps.single.LEAST_COST_TO_PROBE", 0)
    status, output = cli("run", "--store", "store", *(f"--set={name}={value}" for name, value in TINY.items()))
    row = earl_ray.load("store").trials.iloc[0]
    assert status == 0 and "steps run as CUDA graphs" in output
    assert ("now runs without CUDA graphs" in output) == fails_after_the_probe
    assert (row.cuda_graphs, row.gpu_share) == (not fails_after_the_probe, 1)
    assert (row.trial_id, row.faa, row.purity) == (on_cpu.trial_id, on_cpu.faa, on_cpu.purity)
    assert on_cpu.cuda_graphs is None and on_cpu.gpu_share is None
