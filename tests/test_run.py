"""What `earl-ray run` says of its result, repeating a stored trial, and what `earl_ray.run` leaves alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import earl_ray
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.guessing import chance_level
from tests.support.trials import SMALL, run, table, trial

SET = [f"--set={name}={value}" for name, value in SMALL.items()]


def write_table(path, signal):
    """Nine rows in ten are of one class."""
    labels = np.arange(600) % 10 == 0
    inputs = np.random.default_rng(0).normal(size=(600, 3)) + signal * labels[:, None]
    pd.DataFrame(inputs, columns=list("abc")).assign(label=np.where(labels, "rare", "usual")).to_csv(path, index=False)


def test_the_chance_level_follows_the_classes_their_balance_and_the_test_size():
    assert chance_level([np.arange(400) % 4]) == pytest.approx((25, 25 + 200 * (0.25 * 0.75 / 400) ** 0.5))
    # Naming class 0 is right for 90% of one task and none of the other.
    assert chance_level([np.array([0] * 90 + [1] * 10), np.array([2, 3]), np.array([], int)]).expected == 45
    assert chance_level([np.array([0, 1, 1, 1])] * 2).expected == 75


def test_a_guesser_rarely_beats_the_margin_for_luck():
    tasks = [np.arange(size) % 2 + 2 * task for task, size in enumerate((20, 60, 200))]
    random = np.random.default_rng(0)
    scores = np.mean([(random.integers(6, size=(4000, len(labels))) == labels).mean(1) for labels in tasks], axis=0)
    assert 0.01 < np.mean(100 * scores > chance_level(tasks).with_luck) < 0.05


def test_run_and_sweep_say_which_result_is_no_better_than_guessing(cli):
    Path("search.yaml").write_text(
        "settings: {dataset: custom, method: finetune, tasks: 1, epochs: 10}\ngrid: {data: [noise.csv, signal.csv]}"
    )
    for name, signal in (("noise.csv", 0), ("signal.csv", 8)):
        write_table(name, signal)
        settings = {"dataset": "custom", "data": name, "method": "finetune", "tasks": 1, "epochs": 10}
        printed = cli("run", *(f"--set={key}={value}" for key, value in settings.items()), "--store", "store")[1]
        assert ("no better than guessing: always naming one class gives 90.0" in printed) == (signal == 0)
        assert "Accuracy on the noisy test labels: " in printed and "commonest class gives 90.00%" in printed
    status, printed = cli("sweep", "search.yaml", "--store", "store")
    assert status == 0 and printed.count("no better than guessing") == 1


def test_run_says_when_it_only_reused_a_trial(cli):
    assert ["Nothing was trained" in cli("run", *SET, "--store", "store")[1] for _ in range(2)] == [False, True]


def test_only_the_command_changes_malloc(cli, monkeypatch):
    calls = []
    monkeypatch.setattr("earl_ray.learn.hardware.keep_freed_memory", lambda: calls.append(1))
    earl_ray.run(**SMALL)
    assert not calls
    cli("run", *SET)
    assert calls


@pytest.mark.parametrize(
    "settings", [{"lr": 0.0123456789012}, {"alpha": "auto"}, {"method": "derpp", "class_order": "shuffled", "seed": 3}]
)
def test_a_trial_is_repeated_from_its_row(cli, settings):
    row = earl_ray.run(store="first", **SMALL, **settings)
    status, printed = cli("run", "--from", "first", "--trial", row.trial_id[:6], "--store", "second")
    assert status == 0 and "no exact repeat" not in printed
    assert table("second")[["trial_id", "faa"]].to_numpy().tolist() == [[row.trial_id, row.faa]]
    as_printed = printed.splitlines()[0].partition(": ")[2].split()
    assert "Nothing was trained" in cli("run", *as_printed, "--store", "second")[1]


@pytest.mark.parametrize(
    ("first", "change"),
    [
        ({}, {"method": "er_ace"}),
        ({"noise_rate": None}, {"noise_rate": 0.2}),
        ({"alpha": "auto"}, {"alpha": 0.5}),
    ],
)
def test_a_change_acts_as_it_would_have_in_the_first_command(cli, first, change):
    (store := Store("first")).prepare()
    store.commit(trial(**first).failure("boom"))
    options = [f"--set={name}={value}" for name, value in change.items()]
    assert cli("run", "--from", "first", "--trial", trial(**first).id, *options, "--store", "second")[0] == 0
    assert table("second").trial_id.tolist() == [trial(**change).id]


def test_the_winner_of_a_study_is_trained_again_and_no_other_column_is_taken_for_a_setting(cli):
    finals = [trial(seed=seed) for seed in (1, 0)]
    for each in finals:
        row = each.row("finished", study_id="study", faa=50.0, train_seconds=1.0, threads=1, later_measure=0.5)
        Store("store").prepare()
        Store("store").commit(TrialResult(row), "mine")
    status, printed = cli("audit", "store", "--out", "audit.csv")
    assert status == 0 and f"Trial {finals[1].id} kept no model, so it is trained again" in printed


def test_a_tuning_trial_is_repeated_without_the_test_set(cli):
    (store := Store("first")).prepare()
    store.commit(result := run(validation=0.2))
    printed = cli("run", "--from", "first", "--trial", result.trial_id, "--store", "second")[1]
    assert f"validation FAA {result.row['val_faa']:.2f}" in printed and table("second").faa.isna().all()


def test_a_repeat_finds_moved_data_and_says_what_has_changed(cli):
    write_table("data.csv", 8)
    row = earl_ray.run(store="store", dataset="custom", data="data.csv", tasks=1, epochs=1)
    Path("data.csv").rename("moved.csv")
    command = ["run", "--from", "store", "--trial", row.trial_id, "--set", "data=moved.csv"]
    status, printed = cli(*command)
    assert status == 0 and "no exact repeat" not in printed
    write_table("moved.csv", 7)
    assert "the data changed" in cli(*command)[1]
    Store("store").commit(TrialResult({**trial().row("failed"), "method_revision": "0"}))
    assert "the method's code changed" in cli("run", "--from", "store", "--trial", trial().id)[1]


def test_from_needs_one_trial(cli):
    Store("store").prepare()
    for options in (["--from", "store"], ["--trial", "abc"], ["--from", "store", "--trial", "abc"]):
        assert cli("run", *options)[0] == 2
