"""`earl-ray status --watch`."""

import time
from types import SimpleNamespace

import pytest

from earl_ray.console import status
from earl_ray.store.activity import Activity, Heartbeat
from earl_ray.store.store import Store
from tests.test_report_cells import row, stored


@pytest.mark.parametrize("is_terminal", [False, True])
def test_watching_shows_the_best_cell_of_each_problem_until_the_sweep_ends(cli, tmp_path, monkeypatch, is_terminal):
    monkeypatch.setattr(status.Console, "is_terminal", is_terminal)
    monkeypatch.setattr(status, "_MOST_CELLS", 2)
    monkeypatch.setattr(Store, "pass_over_damage", lambda store, at_a_glance: [])
    results = stored(tmp_path / "store", [row("er", faa=61), row("er", noise_rate=0.6, faa=31)])
    heartbeat = Heartbeat(results.stores[0].files)
    heartbeat.beat(Activity("mine", 3, 2, {}, time.time(), 1))
    events = [lambda: None, lambda: stored(tmp_path / "store", [row("earl", faa=72)]), heartbeat.stop]
    monkeypatch.setattr(status, "time", SimpleNamespace(sleep=lambda seconds: events.pop(0)()))
    code, printed = cli("status", "store", "--watch")
    _, first, *_, last = screens = printed.split("Store:")
    assert code == 0 and not events and "mine is running" in first and "61.00" in first
    assert "3 finished" in last and "72.00" in last and "31.00" in last and "61.00" not in last
    assert is_terminal or len(screens[1:]) == 3
