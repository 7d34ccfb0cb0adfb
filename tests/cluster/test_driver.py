"""The driver's jobs, its mailbox and its calls of the store, without Ray."""

import threading
import time
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace

import pytest

from earl_ray.cluster import jobs, mailbox
from earl_ray.cluster.capacity import Demand, Node
from earl_ray.cluster.messages import Halt, Orders
from earl_ray.errors import Interrupted, SweepError
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.store_calls import StoreCalls
from earl_ray.trial.messages import Checkpoint, CurvePoint, OutOfMemory, Progress
from tests.cluster.test_supervision import QUICK, drain, supervise
from tests.support.trials import table
from tests.support.trials import trial as planned


def finished(trial):
    return TrialResult(trial.row("finished", val_faa=trial.settings.lr))


def test_the_longest_trials_start_first_and_those_on_train_last(tmp_path):
    sweep, _ = supervise(tmp_path, {"epochs": [1, 3, 2], "workers": [1, 2]})
    ran = drain(sweep, outcome=finished)
    assert [(trial.settings.workers, trial.settings.epochs) for trial in ran] == [
        (workers, epochs) for workers in (1, 2) for epochs in (3, 2, 1)
    ]
    assert [demand.workers for demand in sweep.started] == [1, 1, 1, 2] and sweep.driver.is_done


def test_a_studys_workers_wait_for_its_next_wave_but_not_for_ever(tmp_path, monkeypatch):
    sweep, _ = supervise(tmp_path, {}, QUICK, {"trials": 6, "parallel": 2, "space": {"lr": {"low": 0.01, "high": 1}}})
    for _ in range(2):
        for trial in [sweep.take(), sweep.take()]:
            sweep.finish(finished(trial))
            assert len(sweep.jobs) == len(sweep.started) == 2
    quick, _ = sweep.take(), sweep.take()
    sweep.finish(finished(quick))
    assert sweep.take() is None and len(sweep.jobs) == 2
    monkeypatch.setattr(jobs, "SPARE_SECONDS", 0)
    assert sweep.take() is None and len(sweep.jobs) == 1


def test_a_job_that_never_gets_its_resources_is_cancelled(tmp_path):
    sweep, _ = supervise(tmp_path, {"seed": [0, 1, 2]})
    for _ in range(3):
        sweep.finish(finished(sweep.take()))
    assert len(sweep.started) == 3 and list(sweep.jobs) == [0]
    assert sweep.take() is None and sweep.driver.is_done


def test_a_trial_out_of_gpu_memory_is_retried_with_twice_the_share(tmp_path):
    sweep, shares = supervise(tmp_path, {}, nodes=[Node(4, 1)], gpus=0.25)[0], []
    while trial := sweep.take():
        shares.append(sweep.claims[trial.id].demand.gpus)
        sweep.finish(OutOfMemory(trial.id, "out of memory"))
    assert shares == [0.25, 0.5, 1] and table(tmp_path).error.tolist() == ["out of memory"]


def test_a_lost_trial_resumes_from_its_checkpoint_until_it_stops_gaining(tmp_path):
    sweep, _ = supervise(tmp_path, {})
    for gained in range(8):
        trial = sweep.take()
        assert sweep.checkpoint(trial) == (bytes([gained - 1]) if gained else None)
        sweep.receive(Checkpoint(trial.id, bytes([gained])))
        sweep.lose(trial)
    for _ in range(4):
        sweep.lose(sweep.take())
    assert sweep.take() is None
    assert table(tmp_path).error.tolist() == ["Its worker was lost 5 times in a row. killed"]


def test_an_error_of_the_trials_own_is_not_retried(tmp_path):
    sweep, _ = supervise(tmp_path, {})
    assert len(drain(sweep, outcome=lambda trial: trial.failure("a bug"))) == 1


def test_workers_that_cannot_start_stop_the_sweep_and_fail_no_trial(tmp_path):
    sweep, _ = supervise(tmp_path, {"seed": [0, 1]}, nodes=[Node(1, 0)])
    with pytest.raises(SweepError, match=r"5 workers in a row failed to start\. No module named 'torch'"):
        for _ in range(6):
            sweep.step()
            sweep.end(*sweep.jobs, "No module named 'torch'")
    assert table(tmp_path).empty


@pytest.fixture
def stalled(tmp_path, monkeypatch):
    """Three running trials, and a store that saves no checkpoint until `gate` is set."""
    sweep, gate = supervise(tmp_path, {"seed": list(range(5))})[0], threading.Event()
    trials, save = [sweep.take() for _ in range(3)], sweep.store.save_checkpoint
    monkeypatch.setattr(sweep.store, "save_checkpoint", lambda *arguments: gate.wait(60) and save(*arguments))
    yield SimpleNamespace(sweep=sweep, gate=gate, trials=trials)
    gate.set()


def test_the_driver_goes_on_while_the_store_stalls_and_counts_only_what_is_stored(stalled, tmp_path):
    sweep, (trial, *_) = stalled.sweep, stalled.trials
    sweep.receive(Checkpoint(trial.id, b"old"))
    sweep.receive(finished(trial))
    sweep.step(waits=False)
    assert table(tmp_path).empty and not sweep.display.trial_ended.called
    stalled.gate.set()
    sweep.step()
    assert table(tmp_path).trial_id.tolist() == [trial.id] and sweep.display.trial_ended.called
    assert sweep.store.checkpointed() == []


def test_a_trials_calls_keep_their_order_and_hold_up_no_other_trial(tmp_path):
    calls, gate, settled = StoreCalls(Store(str(tmp_path))), threading.Event(), []
    calls.submit("a", lambda: gate.wait(60) and "checkpoint of a", settled.append, weight=1)
    calls.submit("a", lambda: "result of a", settled.append, weight=2)
    calls.submit("b", lambda: "result of b", settled.append, weight=4)
    assert calls.settle(timeout=60) and not calls.settle(timeout=0) and calls.weight == 3
    gate.set()
    calls.finish()
    assert settled == ["result of b", "checkpoint of a", "result of a"] and calls.weight == 0


def test_commits_side_by_side_lose_no_column_where_the_store_has_no_lock(tmp_path, monkeypatch):
    (store := Store(str(tmp_path))).prepare()
    monkeypatch.setattr(store.files, "locked", nullcontext)
    calls, names = StoreCalls(store), [f"knob{seed}" for seed in range(8)]
    for seed, name in enumerate(names):
        result = TrialResult(planned(seed=seed).row("finished", own_settings=name, **{name: 1}))
        calls.submit(name, partial(store.commit, result))
    calls.finish()
    assert set(names) <= set(store.reader.declared("trials").names)


def test_a_stalled_store_skips_checkpoints_and_then_holds_results_back(stalled, tmp_path, monkeypatch):
    sweep, (first, second, third) = stalled.sweep, stalled.trials
    monkeypatch.setattr(mailbox, "ROOM", 3 * 2**22)
    monkeypatch.setattr(mailbox, "_ROOM_FOR_CHECKPOINTS", 2 * 2**22)
    for content in (b"a", b"b", b"c", b"d"):
        sweep.receive(Checkpoint(first.id, content * 2**22))
        sweep.step(waits=False)
    assert sweep.notes()[-1] == "The store cannot keep up, so some checkpoints are skipped."
    sweep.receive(TrialResult(finished(second).row, files={"large": bytes(2**22)}))
    pauses = []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            stalled.gate.set()
        sweep.step(waits=stalled.gate.is_set())

    monkeypatch.setattr(mailbox, "time", SimpleNamespace(sleep=pause, monotonic=time.monotonic))
    sweep.finish(finished(third))
    assert len(pauses) == 3 and set(table(tmp_path).trial_id) == {second.id, third.id}
    assert sweep.store.checkpoint(first.id) == b"b" * 2**22


def test_a_trial_that_has_long_had_no_checkpoint_is_not_skipped_again(tmp_path, monkeypatch):
    monkeypatch.setattr(mailbox, "_ROOM_FOR_CHECKPOINTS", 0)
    sweep, _ = supervise(tmp_path, {})
    trial = sweep.take()
    for patience, expected in ((300, None), (0, b"state")):
        monkeypatch.setattr(mailbox, "_LONGEST_UNSAVED_SECONDS", patience)
        sweep.receive(Checkpoint(trial.id, b"state"))
        sweep.step()
        assert sweep.store.checkpoint(trial.id) == expected


def test_room_that_a_lost_worker_had_reserved_is_free_again():
    box = mailbox.Mailbox()
    assert box.reserve(0, 10, limit=10) and not box.reserve(1, 10, limit=10)
    box.collect([0])
    box.follow(Orders())
    assert box.reserve(0, 10, limit=10) and box.reserve(1, 10, limit=10)


def test_progress_does_not_pile_up_and_loses_no_point(tmp_path):
    sweep, _ = supervise(tmp_path, {})
    trial = sweep.take()
    sweep.step()
    for epoch in range(1, 101):
        sweep.receive(Progress(trial.id, epoch / 100, [CurvePoint(epoch, {"loss": 1.0})]))
    ((_, progress),) = sweep.mailbox.collect([])
    assert progress.share == 1 and [point.step for point in progress.points] == list(range(1, 101))


@pytest.mark.parametrize("error", [Interrupted, SweepError])
def test_a_sweep_that_stops_first_stores_what_has_come_in(stalled, tmp_path, error):
    sweep, (first, second, _) = stalled.sweep, stalled.trials
    sweep.receive(Checkpoint(first.id, b"so far"))
    sweep.step(waits=False)
    if error is Interrupted:
        sweep.driver.interrupt()
    else:
        sweep.jobs[0].post(Halt("a useless GPU"))
    sweep.receive(finished(second))
    stalled.gate.set()
    with pytest.raises(error):
        sweep.step(waits=False)
    assert table(tmp_path).trial_id.tolist() == [second.id] and sweep.store.checkpoint(first.id) == b"so far"


def test_jobs_of_a_packed_share_fill_the_room_of_whole_gpus():
    roster, orders, quarter = jobs.Jobs(lambda demand: demand.gpus), Orders(), Demand(1, 0.25, 0.25)
    roster.adjust([Demand(1, 1, 1), *[quarter] * 9], room=2, keeps_spares=False, now=0, orders=orders)
    assert orders.quotas == {Demand(1, 1, 1): 1, quarter: 4} and len(orders.start) == 5
