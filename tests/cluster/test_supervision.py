"""The driver's decisions, with trials run in this process or played by hand."""

from dataclasses import replace

import pytest

from earl_ray.cluster.capacity import Capacity, Demand, Node
from earl_ray.datasets import assets
from earl_ray.errors import InputError, SweepError
from earl_ray.settings.search import Search
from earl_ray.settings.sections import Resources
from earl_ray.settings.tuning import parse_tuning
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps import planning
from earl_ray.sweeps.backlog import find_backlog
from earl_ray.sweeps.study import RunningStudy
from earl_ray.trial.training import Training
from tests.support.driver import PlayedSweep
from tests.support.trials import CPU, SMALL, TIMINGS, digits, finish, table, winner_of


def supervise(folder, grid, settings=SMALL, tune=None, nodes=None, display=None, name="test", **resources):
    search = Search(name, settings, grid, tuning=tune and parse_tuning(tune, folder))
    plan = planning.make_plan(search := replace(search, resources=Resources(**resources)))
    (store := Store(str(folder))).prepare()
    studies = [RunningStudy(each, store) for each in plan.studies]
    backlog = find_backlog(plan, store)
    return PlayedSweep(search, store, backlog, studies, nodes, display), backlog


def drain(supervisor, dataset=None, at_most=1000, newest_first=False, outcome=None):
    """Hand out all that is ready, end one of those, and repeat. Gives the trials that ran."""
    out, ran = [], []
    while len(ran) < at_most:
        while len(out) < 3 and (trial := supervisor.take()):
            out.append(trial)
        if not out:
            break
        ran.append(trial := out.pop(-1 if newest_first else 0))
        supervisor.finish(
            (outcome and outcome(trial)) or finish(Training(trial, assets.TrialAssets(dataset or digits()), CPU))
        )
    return ran


TUNE = {"trials": 12, "prune": True, "space": {"lr": {"low": 1e-3, "high": 1, "log": True}, "alpha": [0.5, 0.75]}}
QUICK = {**SMALL, "train_per_class": 100, "noise_rate": 0.2}


def rows(folder):
    return table(folder).drop(columns=list(TIMINGS), errors="ignore")


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    supervisor, backlog = supervise(folder, {"seed": [0, 1]}, QUICK, TUNE)
    assert (backlog.total, backlog.to_run) == (14, 14)
    return folder, drain(supervisor)


def test_the_best_point_on_held_out_data_is_retrained_for_each_seed(studied):
    trials = table(studied[0])
    search, final = trials.query("phase == 'search'"), trials.query("phase == 'final'")
    best = winner_of(search, "lr == 0.1 and alpha == 0.75")
    assert len(search) == 12 and set(search.seed) == {0} and search.faa.isna().all()
    assert sorted(final.seed) == [0, 1] and set(zip(final.lr, final.alpha, strict=True)) == {(best.lr, best.alpha)}
    assert final.faa.notna().all() and trials.study_id.nunique(dropna=False) == 1
    samples = table(studied[0], "tasks").groupby("trial_id").samples.sum()
    assert samples[best.trial_id] + best.val_samples == 1000
    assert samples[best.trial_id] == pytest.approx(800, abs=4) and set(samples[final.trial_id]) == {1000}


def test_a_trial_is_pruned_below_the_median_of_earlier_ones_at_the_same_task(studied):
    folder, ran = studied
    status = table(folder).set_index("trial_id").status
    curves = table(folder, "accuracy").groupby(["trial_id", "after_task"]).val_accuracy.mean().unstack()
    assert "pruned" in set(status) and not set(status.index[status == "pruned"]) & set(curves.index)
    for position, trial in enumerate(ran[:12]):
        earlier = [each.id for each in ran[: position - position % 4] if status[each.id] == "finished"]
        assert trial.pruning_thresholds == pytest.approx(
            tuple(curves.loc[earlier].median()) if len(earlier) >= 4 else ()
        )
        whole = (
            finish(Training(replace(trial, pruning_thresholds=()), assets.TrialAssets(digits()), CPU))
            .details["accuracy"]
            .to_pandas()
        )
        curve = whole.groupby("after_task").val_accuracy.mean()[:-1]
        assert (status[trial.id] == "pruned") == any(
            value < floor for value, floor in zip(curve, trial.pruning_thresholds, strict=False)
        )


def test_an_interrupted_study_resumes_to_the_same_rows_in_whatever_order_trials_end(studied, tmp_path):
    for done, at_most in ((0, 3), (3, 6), (9, 4), (13, 1), (14, 0)):
        supervisor, backlog = supervise(tmp_path, {"seed": [0, 1]}, QUICK, TUNE)
        assert backlog.to_run == 14 - done
        assert len(drain(supervisor, at_most=at_most or 1000, newest_first=True)) == at_most
    assert rows(tmp_path).equals(rows(studied[0]))


def test_shuffled_test_labels_change_neither_val_faa_nor_the_settings_picked(studied, tmp_path, shuffled):
    drain(supervise(tmp_path, {"seed": [0, 1]}, QUICK, TUNE)[0], shuffled)
    ours, theirs = (
        table(folder).sort_values(["phase", "lr", "seed"], ignore_index=True) for folder in (tmp_path, studied[0])
    )
    columns = ["phase", "lr", "alpha", "status", "val_faa"]
    assert ours[columns].equals(theirs[columns]) and ours.faa.max() < 20 < theirs.faa.min()


def test_a_study_skips_what_its_method_ignores_and_repeats_no_point(tmp_path):
    grid, tune = {"method": ["earl", "er_ace"]}, {"trials": 20, "space": {"alpha": [0.25, 0.5, 0.75]}}
    supervisor, backlog = supervise(tmp_path, grid, QUICK, tune)
    assert len(drain(supervisor)) == backlog.total == 3 + 1 + 1
    assert sorted(table(tmp_path).query("phase == 'search'").alpha) == [0.25, 0.5, 0.75]


def test_a_study_of_choices_alone_uses_its_whole_budget(tmp_path):
    def scored(trial):
        return TrialResult(trial.row("finished", val_faa=-abs(trial.settings.lr - 0.3) - trial.settings.own["alpha"]))

    values = [0.1, 0.2, 0.3, 0.4, 0.5]
    supervisor, _ = supervise(tmp_path, {}, QUICK, {"trials": 25, "space": {"lr": values, "alpha": values}})
    ran = drain(supervisor, outcome=scored)
    assert len({trial.id for trial in ran}) == 26 and (ran[-1].settings.lr, ran[-1].settings.own["alpha"]) == (0.3, 0.1)


def test_an_axis_that_only_some_points_use_still_makes_a_study_each(tmp_path):
    tune = {"space": {"method": ["finetune", "joint", "earl"], "alpha": [0.5, 0.75]}, "prune": True}
    supervisor, backlog = supervise(tmp_path, {"buffer_size": [10, 20]}, QUICK, tune)
    assert list(backlog.study_trials.values()) == [4 + 1] * 2
    drain(supervisor)
    assert sorted(table(tmp_path).query("phase == 'search'").buffer_size.fillna(0)) == [0, 0, 10, 10, 20, 20]


def test_a_trial_that_another_sweep_stored_meanwhile_is_not_run_again(tmp_path):
    (first, _), (second, _) = (supervise(tmp_path, {"seed": [0, 1, 2]}) for _ in range(2))
    assert (len(drain(first, at_most=2)), len(drain(second))) == (2, 1)


def test_a_sweep_stops_when_its_first_trials_all_fail_alike(tmp_path):
    supervisor, _ = supervise(tmp_path, {"seed": list(range(50))}, nodes=[Node(2, 0)])
    with pytest.raises(SweepError, match="all failed alike: no driver"):
        drain(supervisor, outcome=lambda trial: trial.failure(f"no driver for {trial.settings.seed}"))
    assert 5 <= len(table(tmp_path)) <= 7


def test_one_broken_corner_of_a_grid_does_not_stop_the_rest(tmp_path):
    supervisor, _ = supervise(tmp_path, {"epochs": [2, 1], "seed": list(range(10))})
    drain(supervisor, outcome=lambda trial: trial.settings.epochs == 2 and trial.failure("too large"))
    assert table(tmp_path).status.value_counts().to_dict() == {"failed": 10, "finished": 10}


HEAD, GPU_NODE = Node(4, 0), Node(4, 1)


def offering(gpus):
    return lambda demand: demand.workers * demand.gpus <= gpus


@pytest.mark.parametrize(
    ("nodes", "autoscaler", "resources", "expected", "concurrency"),
    [
        ([HEAD], None, {}, Demand(1, 1, 0), 4),
        ([HEAD], None, {"cpus": 2}, Demand(2, 2, 0), 1),
        ([HEAD], None, {}, Demand(8, 0.5, 0), 1),
        ([HEAD], offering(3), {}, Demand(1, 1, 1), 16),
        ([HEAD], offering(0), {}, Demand(1, 1, 0), 20),
        ([HEAD, GPU_NODE], offering(2), {}, Demand(2, 1, 1), 1),
        ([HEAD, GPU_NODE], None, {"gpus": 0}, Demand(1, 1, 0), 8),
        ([GPU_NODE], None, {"gpus": 0.125}, Demand(1, 0.125, 0.125), 8),
        ([GPU_NODE], None, {}, Demand(2, 0.5, 0.5), 1),
    ],
)
def test_demand_follows_what_the_cluster_has_or_can_get(nodes, autoscaler, resources, expected, concurrency):
    capacity = Capacity(lambda: nodes, autoscaler)
    assert (capacity.demand(Resources(**resources), expected.workers), capacity.concurrency(expected)) == (
        expected,
        concurrency,
    )


def test_a_worker_cannot_span_nodes_nor_a_trial_outgrow_the_cluster():
    with pytest.raises(InputError, match="no nodes can hold"):
        Capacity(lambda: [GPU_NODE] * 3, None).demand(Resources(cpus=8), 1)
    assert Capacity(lambda: [GPU_NODE], None).with_more_gpu(Demand(2, 1, 0.5)) is None
