"""Successive halving and confirming seeds, with trials run in this process."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

import earl_ray
from earl_ray.datasets import assets
from earl_ray.results.importance import importances
from earl_ray.results.studies import find_studies
from earl_ray.settings.tuning import halving_rungs
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.trial.execution import execute
from tests.cluster.test_supervision import drain, rows, supervise
from tests.support.trials import CPU, SMALL, digits, table, winner_of

QUICK = {**SMALL, "epochs": 2, "noise_rate": 0.2}
SPACE = {"lr": {"low": 1e-3, "high": 1, "log": True}, "alpha": [0.5, 0.75]}
DEFAULTS = "lr == 0.1 and alpha == 0.75"
HALVING = {"trials": 10, "prune": "Halving", "space": SPACE}


def study(folder, tune=HALVING, grid=None, dataset=None, spoil=lambda trial: None, **options):
    """Run a sweep as its workers would, from the store's checkpoints. Gives the runs, and how many were announced."""
    supervisor, backlog = supervise(folder, grid or {}, QUICK, tune)

    def run(trial):
        data = assets.TrialAssets(dataset or digits())
        return spoil(trial) or execute(trial, data, CPU, supervisor.checkpoint(trial), supervisor.receive)

    return drain(supervisor, outcome=run, **options), backlog.to_run


@pytest.fixture(scope="module")
def halved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("halving")
    return folder, study(folder)[0]


@pytest.mark.parametrize(
    ("points", "tasks", "fewest", "expected"),
    [
        (12, 5, 1, [(2, 4), (4, 2)]),
        (20, 10, 1, [(2, 7), (4, 3), (8, 1)]),
        (20, 20, 3, [(4, 7), (8, 3)]),
        (20, 2, 1, []),
        (3, 5, 3, []),
    ],
)
def test_a_third_goes_on_to_twice_the_tasks(points, tasks, fewest, expected):
    assert halving_rungs(points, tasks, fewest) == expected


def test_the_best_of_each_rung_go_on_as_if_never_stopped_and_the_winner_is_retrained(halved):
    folder, ran = halved
    curves = {}
    for trial in ran[:10]:
        whole = execute(replace(trial, stop_after=None), assets.TrialAssets(digits()), CPU, None, print)
        curves[trial.id] = whole.details["accuracy"].to_pandas().groupby("after_task").val_accuracy.mean().tolist()
    alive, reached = list(curves), {}
    for tasks, survivors in [(2, 4), (4, 2), (5, 1)]:
        reached |= dict.fromkeys(alive, tasks)
        alive = sorted(alive, key=lambda each, tasks=tasks: -curves[each][tasks - 1])[:survivors]

    trials = table(folder).set_index("trial_id")
    for trial_id, row in trials.query("status == 'pruned'").iterrows():
        assert list(row.val_curve) == pytest.approx(curves[trial_id][: reached[trial_id]]) and row.train_seconds > 0
    winner, final = trials.loc[alive[0]], trials.query("phase == 'final'")
    assert winner.val_faa == pytest.approx(curves[alive[0]][-1]) and final.lr.tolist() == [
        winner_of(trials, DEFAULTS).lr
    ]
    assert trials.status.value_counts().to_dict() == {"pruned": 8, "finished": 3}
    assert not Store(str(folder)).checkpointed()


def test_the_report_names_the_winner_and_draws_the_cuts(halved, cli, tmp_path):
    assert cli("report", halved[0], "--out", tmp_path / "report")[0] == 0
    (chosen,) = tmp_path.glob("report/**/chosen.csv")
    assert f"{halved[1][-1].settings.lr:.10g}" in chosen.read_text()
    assert list(tmp_path.glob("report/**/tuning_curves.*")) and not list(tmp_path.glob("report/**/tuning_history.*"))


def test_a_merged_study_is_replayed_from_its_rows_and_can_be_extended(halved, cli, tmp_path):
    assert cli("merge", halved[0], "--out", tmp_path / "merged")[0] == 0
    assert study(tmp_path / "merged") == ([], 0)
    ran, _ = study(tmp_path / "merged", {**HALVING, "trials": 12})
    assert sum(trial.stop_after == 2 and trial.id not in {each.id for each in halved[1]} for trial in ran) == 2
    trials = table(tmp_path / "merged")
    assert trials.trial_id.is_unique and winner_of(trials, DEFAULTS).lr in set(trials.query("phase == 'final'").lr)


def test_a_killed_study_ends_as_an_undisturbed_one_and_survivors_resume(halved, tmp_path):
    ran = []

    def check_checkpoint(trial):
        assert (trial.id in Store(str(tmp_path)).checkpointed()) == bool(trial.tasks_before)

    for at_most in (3, 7, 2, 3, 1, 1):
        ran += study(tmp_path, at_most=at_most, newest_first=True, spoil=check_checkpoint)[0]
    assert Counter(ran) == Counter(halved[1]) and study(tmp_path) == ([], 0)
    assert rows(tmp_path).equals(rows(halved[0]))


def test_shuffled_test_labels_change_no_cut(halved, tmp_path, shuffled):
    study(tmp_path, dataset=shuffled)
    ours, theirs = (table(folder).sort_values(["phase", "lr"], ignore_index=True) for folder in (tmp_path, halved[0]))
    columns = ["phase", "lr", "alpha", "status", "val_faa", "val_curve"]
    assert ours[columns].equals(theirs[columns]) and ours.faa.max() < theirs.faa.max()


def test_the_next_best_takes_the_place_of_survivors_that_fail(halved, tmp_path):
    last_two = halved[1][-3:-1]
    study(tmp_path, spoil=lambda trial: trial in last_two and trial.failure("out of disk"))
    trials = table(tmp_path)
    assert set(trials.query("error == 'out of disk'").trial_id) == {trial.id for trial in last_two}
    pruned = table(halved[0]).query("status == 'pruned'").itertuples()
    next_best = max(pruned, key=lambda row: (len(row.val_curve), row.val_curve[-1]))
    assert trials.query("phase == 'final'").lr.tolist() == [next_best.lr]


def test_studies_that_share_trials_each_get_as_much_of_them_as_they_need(tmp_path):
    tune = {"prune": "halving", "space": {"method": ["finetune", "joint", "er"], "lr": [0.03, 0.1]}}
    study(tmp_path, tune, {"buffer_size": [5, 10]})
    assert study(tmp_path, tune, {"buffer_size": [5, 10]})[0] == []
    trials = table(tmp_path)
    # Its one score is not ranked against the others' after two tasks, which are higher.
    assert set(trials.query("method == 'joint'").status) == {"finished"}
    assert set(trials.query("phase == 'final'").method) == {"joint"}


@pytest.mark.slow
def test_a_method_without_epochs_or_a_buffer_is_tuned_too(tmp_path):
    tune = {"prune": "halving", "space": {"method": ["ridge", "er_ace"], "lr": [1e-4, 1e-3]}}
    study(tmp_path, tune)
    trials = table(tmp_path)
    assert trials.query("phase == 'search'").method.value_counts().to_dict() == {"er_ace": 2, "ridge": 1}
    assert trials.query("phase == 'final'").method.tolist() == ["ridge"]


def scripted(trial):
    """The rate decides and alpha does not. On the first seed alone, rates above 0.3 look best."""
    lr = trial.settings.lr
    score = 50 + np.log(lr) - (10 if lr > 0.3 and trial.settings.seed else 0)
    if trial.stop_after:
        return TrialResult(trial.row("pruned", val_curve=[score] * trial.stop_after))
    return TrialResult(trial.row("finished", val_faa=score))


def test_further_seeds_overrule_a_lucky_first_and_the_report_agrees(tmp_path):
    tune = {"seeds": 2, "space": {"lr": [0.01, 0.1, 0.2, 0.5]}}
    ran, announced = study(tmp_path, tune, spoil=scripted)
    assert [(trial.settings.lr, trial.settings.seed) for trial in ran[4:]] == [(0.5, 1), (0.2, 1), (0.1, 1), (0.2, 0)]
    assert announced == 8 and study(tmp_path, tune, spoil=scripted) == ([], 0)
    (found,) = find_studies(earl_ray.load(tmp_path))
    assert max(found.searched, key=found.standing)["lr"] == 0.2


def test_importance_is_not_blurred_by_the_many_points_that_tie_at_chance(tmp_path):
    def at_chance_unless_fast(trial):
        return scripted(trial) if trial.settings.lr > 0.3 else TrialResult(trial.row("finished", val_faa=10.0))

    space = {"lr": [0.01, 0.02, 0.03, 0.04, 0.5], "alpha": [0.25, 0.5, 0.75]}
    study(tmp_path, {"space": space}, spoil=at_chance_unless_fast)
    assert importances(find_studies(earl_ray.load(tmp_path))[0])["lr"] > 0.8


def test_importance_reads_the_order_of_the_pruned_points(tmp_path):
    study(tmp_path, {**HALVING, "trials": 20, "space": {**SPACE, "alpha": {"low": 0.1, "high": 0.9}}}, spoil=scripted)
    (found,) = find_studies(earl_ray.load(tmp_path))
    assert len(found.scores) == 3 and importances(found)["lr"] > 0.8
