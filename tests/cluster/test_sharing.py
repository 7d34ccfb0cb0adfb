"""Sweeps that share a cluster: real drivers, which see each other's mailboxes, without Ray."""

import pytest

from earl_ray.cluster import sharing
from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.cluster.sharing import ClusterShare, Precedence, Standing, even_shares
from earl_ray.errors import InputError
from earl_ray.settings.sections import Resources, parse_section
from tests.cluster.test_driver import finished
from tests.cluster.test_supervision import supervise
from tests.support.trials import table


def standing(wanted=100, cpus=1, gpus=0, held=0, since=0):
    return Standing("other", cpus, gpus, wanted, held, Precedence.NEW, since)


@pytest.mark.parametrize(
    ("sweeps", "cpus", "gpus", "expected"),
    [
        ([standing(), standing()], 8, 0, [4, 4]),
        ([standing(), standing(wanted=1), standing()], 9, 0, [4, 1, 4]),
        ([standing(cpus=4), standing()], 16, 0, [2, 8]),
        ([standing(gpus=1), standing()], 32, 4, [4, 28]),
        ([standing(gpus=1), standing(cpus=0.25, gpus=0.25)], 32, 4, [2, 8]),
        ([standing(since=2), standing(since=1)], 3, 0, [1, 2]),
        ([standing(gpus=1), standing()], 0, 0, [0, 0]),
        # The example in section 4.1 of Ghodsi et al., with GPUs in the place of memory.
        ([standing(cpus=1, gpus=4), standing(cpus=3, gpus=1)], 9, 18, [3, 2]),
    ],
)
def test_shares_are_even_and_leave_nothing_idle(sweeps, cpus, gpus, expected):
    assert even_shares(sweeps, cpus, gpus) == expected


def two_sweeps(folder, cpus):
    """A long sweep that fills the cluster, with its running trials, and a short one that has just come."""
    long, short = (
        supervise(folder / name, {"seed": list(range(trials))}, nodes=[Node(cpus, 0)], name=name)[0]
        for name, trials in (("long", 50), ("short", 3))
    )
    running = list(iter(long.take, None))
    long.neighbours, short.neighbours = [short], [long]
    short.step()
    return long, running, short


def test_a_new_sweep_gets_half_as_trials_end_and_gives_it_back(tmp_path, cli, monkeypatch):
    monkeypatch.setattr("earl_ray.store.activity.BEAT_SECONDS", 0)
    long, running, short = two_sweeps(tmp_path, cpus=4)
    assert (len(running), len(short.jobs)) == (4, 2) and "Sharing the cluster with long." in short.notes()
    assert "waiting for workers that are held by long\n" in cli("status", tmp_path / "short")[1]
    assert long.take() is None and len(long.jobs) == 4 and not long.killed
    for trial in running[:3]:
        long.finish(finished(trial))
    assert long.take() and long.take() is None and len(long.jobs) == 2
    while trial := short.take():
        short.finish(finished(trial))
    assert len(table(tmp_path / "short")) == 3 and short.driver.is_done
    assert long.take() and long.take() and len(long.jobs) == 4
    assert "waiting" not in cli("status", tmp_path / "long")[1]


def test_sweeps_take_turns_on_a_single_worker_and_a_new_one_goes_first(tmp_path, monkeypatch):
    long, (trial,), short = two_sweeps(tmp_path, cpus=1)
    long.finish(finished(trial))
    assert long.take() is None and not long.jobs
    short.finish(finished(short.take()))
    assert long.take() is None
    trial = short.take()
    monkeypatch.setattr(sharing, "TURN_SECONDS", 0)
    short.finish(finished(trial))
    assert short.take() is None and long.take()


@pytest.mark.parametrize(("held", "room"), [(1, 2), (2, 2 + 16)])
def test_a_sweep_asks_an_autoscaler_for_more_only_when_the_others_have_their_shares(held, room):
    share = ClusterShare("own", Capacity(lambda: [Node(4, 0)], lambda demand: True))
    share.update(Demand(1, 1, 0), wanted=100, held=2, others=[standing(held=held)])
    assert share.room == room


def test_concurrent_caps_a_sweep_and_leaves_the_rest_to_others(tmp_path):
    capped, other = (
        supervise(tmp_path / str(cap), {"seed": list(range(20))}, nodes=[Node(8, 0)], concurrent=cap)[0]
        for cap in (2, None)
    )
    capped.neighbours, other.neighbours = [other], [capped]
    assert [len(list(iter(sweep.take, None))) for sweep in (capped, other)] == [2, 6]
    assert "Each trial has 1 CPU, 2 at a time." in capped.notes()


@pytest.mark.parametrize("concurrent", [0, -1, 1.5, True, "all"])
def test_concurrent_must_be_a_positive_whole_number(concurrent):
    with pytest.raises(InputError, match="resources: concurrent"):
        parse_section(Resources, "resources", {"concurrent": concurrent})
