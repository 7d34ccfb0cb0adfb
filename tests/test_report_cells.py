"""What is pooled, and what is compared."""

import math

import pyarrow as pa
import pytest

import earl_ray
from earl_ray.results.summary import axes, pool_seeds
from earl_ray.settings.identity import digest
from earl_ray.settings.resolve import resolve
from earl_ray.settings.trial import BUILT_IN_SETTINGS, PATH_SETTINGS
from earl_ray.store.schema import SCHEMAS, TrialResult
from earl_ray.store.store import Store

OUTCOMES = ("faa", "val_faa", "purity", "status", "error", "study_id")


def row(method="earl", columns=None, **given):
    """A trial's row without training. `columns` are set as they are."""
    outcome = {name: given.pop(name) for name in OUTCOMES if name in given}
    made = {**resolve({"method": method, "noise_rate": 0.4, **given}).flat(), "phase": "final", **(columns or {})}
    if "val_faa" in outcome:
        made |= {"phase": "search", "validation": 0.2}
    return {"trial_id": digest(made), "status": "finished", "study_id": None, "faa": 50.0, **made, **outcome}


def stored(path, rows, search="mine", details=None):
    store = Store(str(path))
    store.prepare()
    for each in rows:
        tables = {
            name: pa.Table.from_pylist([{"trial_id": each["trial_id"], **line} for line in lines])
            for name, lines in (details or {}).items()
        }
        store.commit(TrialResult(each, tables), search)
    return earl_ray.load(path)


def seeds(accuracies, method="earl", **given):
    return [row(method, seed=seed, faa=faa, **given) for seed, faa in enumerate(accuracies)]


def test_any_setting_fingerprint_or_revision_keeps_trials_apart_and_shows_as_an_axis():
    others = ["data_fingerprint", "noise_fingerprint", "weights_revision", "method_revision", "phase", "validation"]
    for name in [*BUILT_IN_SETTINGS, *others]:
        cells = pool_seeds([row(), {**row(), name: "other"}])
        is_apart = name not in ("seed", "save_model", *PATH_SETTINGS)
        assert len(cells) == len({cell.key(cell.settings) for cell in cells}) == 1 + is_apart, name


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([row(), row("er_ace"), row("finetune")], []),
        ([row(alpha=0.5), row(), row("er_ace")], ["alpha"]),
        ([row(alpha=0.5), row(), row(admission="all")], ["alpha", "admission"]),
        ([row(), row(backbone="linear", lr=0.5)], ["backbone"]),
        ([row(), row(dataset="cifar10", columns={"data_fingerprint": "b"})], ["dataset"]),
        ([row(), row(noise_rate=0.2), row(noise="none")], ["noise_rate"]),
        # The method alone would tell these apart, and they would then be compared.
        ([row(), row("er", noise_rate=0.2)], ["noise_rate"]),
        ([row(), row("er", buffer_size=7)], ["buffer_size"]),
        ([{"method": "er", "lr": 1}, {"method": "er", "lr": 2}], ["lr"]),
    ],
)
def test_the_axes_are_few_and_readable(rows, expected):
    assert axes(rows) == ["method", *expected]


def test_null_is_a_value_or_what_older_trials_ran_with():
    cells = pool_seeds([{**row(), "diagnostics": None}, row(seed=1), row(diagnostics=True)])
    assert [(cell.settings["diagnostics"], len(cell.rows)) for cell in cells] == [(False, 2), (True, 1)]
    cells = pool_seeds([row(), row(alpha="auto"), row(train_per_class=5)])
    assert [list(cell.settings.values()) for cell in cells] == [
        ["earl", "all", 0.75],
        ["earl", "all", "auto"],
        ["earl", 5, 0.75],
    ]


def test_a_tuned_setting_displaces_no_axis_of_a_sweeps_summary():
    cells = pool_seeds([row(alpha=0.5, lr=0.2), row(alpha=0.9, lr=0.3)], also=["lr"])
    assert list(cells[0].settings) == ["method", "alpha", "lr"]


def test_a_study_is_pooled_with_nothing_else_and_owns_the_trials_that_it_reused(tmp_path):
    stored(tmp_path, [*seeds([10, 20], lr=0.1), row(lr=0.1, seed=5, faa=90)], search="plain")
    searched = [row(lr=lr, val_faa=score, study_id="s") for lr, score in [(0.1, 60), (0.2, 50), (0.3, 40)]]
    finals = [*seeds([10, 20, 30], lr=0.1, study_id="s"), row(lr=0.2, faa=5, study_id="s")]
    results = stored(tmp_path, [*searched, *finals], search="tune")
    table = earl_ray.summarise(results)
    assert list(table.columns[:3]) == ["method", "tuning", "seeds"]
    assert table[["tuning", "lr", "seeds", "faa"]].to_numpy().tolist() == [
        ["earlier winner 1", 0.2, 1, 5],
        ["tuned", 0.1, 3, 20],
        ["untuned", 0.1, 3, 40],
    ]
    assert earl_ray.summarise(results.only(search="tune")).faa.tolist() == [5, 20]
    assert earl_ray.summarise(results.only(search="plain")).faa.tolist() == [40]
    assert len(earl_ray.plots(results.only(phase="search"))["tuning_history"].axes[0].lines[0].get_ydata()) == 3


def test_several_stores_count_a_trial_once_and_prefer_its_success(tmp_path):
    accuracy = {"accuracy": [{"after_task": 0, "task": 0, "accuracy": 1.0}]}
    stored(tmp_path / "a", [row(faa=10), row(seed=1, status="failed", faa=None)], details=accuracy)
    stored(tmp_path / "b", seeds([11, 20, 60]), details=accuracy)
    results = earl_ray.load(tmp_path / "a", tmp_path / "b")
    assert [len(results[name]) for name in ("trials", "accuracy", "searches")] == [3, 3, 3]
    cell = earl_ray.summarise(results).iloc[0]
    assert (cell.seeds, cell.failed, cell.faa, cell.faa_sd) == (3, 0, 30, pytest.approx(math.sqrt(700)))
    assert len(results.only(seed=[0, 2]).accuracy) == 2
    assert list(results.details("buffer", results.trials.trial_id)) == SCHEMAS["buffer"].names


def test_paired_intervals_of_a_worked_case(tmp_path):
    # The differences are 9, 10, 11 and -1, 0, 4. Seed 3 has no partner.
    rows = [*seeds([20, 40, 60], "er_ace"), *seeds([29, 50, 71, 0]), *seeds([19, 40, 64], "er")]
    rows += [*seeds([25, 46], "derpp"), *seeds([21, 41, 61], "joint")]
    table = earl_ray.compare(stored(tmp_path, rows[::-1])).set_index("method")
    assert table.verdict.to_dict() == {
        "earl": "higher",
        "er": "unclear",
        "derpp": "too few seeds",
        "joint": "same on every seed",
    }
    # From a printed table: with 2 degrees of freedom, t is 4.303 at 0.975.
    earl, error = table.loc["earl"], 1 / math.sqrt(3)
    assert [earl.seeds, earl.difference, earl.low] == pytest.approx([3, 10, 10 - 4.303 * error], abs=1e-3)
    # There p is 1 - t / sqrt(2 + t²), and here t² is 300.
    assert earl.p == pytest.approx(1 - math.sqrt(300 / 302))
    # Two differences are too few to moderate. One of them is significant, so the intervals take t at 0.9875.
    assert (table.corrected_high - table.difference).earl == pytest.approx(6.205 * error, abs=1e-3)
    assert earl.corrected_p == pytest.approx(2 * earl.p)
    assert table.low.er == pytest.approx(1 - 4.303 * math.sqrt(7 / 3), abs=1e-3)
    assert table.loc[["derpp", "joint"], ["low", "p"]].isna().all(axis=None)


def test_cells_are_compared_only_on_equal_terms(tmp_path):
    rows = [row("er_ace", buffer_size=size, lr=lr, faa=size + lr) for size in (10, 20) for lr in (0.25, 0.5)]
    rows += [row(buffer_size=20, lr=0.5), row(buffer_size=30), row(buffer_size=10, noise_rate=0.2)]
    results = stored(tmp_path, [*rows, row("finetune", lr=0.25, faa=0)])
    assert earl_ray.compare(results)[["method", "buffer_size", "difference"]].to_numpy().tolist() == [
        ["finetune", 10, -10.25],
        ["earl", 20, 29.5],
        ["finetune", 20, -20.25],
    ]
    assert earl_ray.compare(results.only(method="er_ace"), {"buffer_size": 10}).difference.tolist() == [10, 10]
    with pytest.raises(earl_ray.InputError, match="not an axis to compare along"):
        earl_ray.compare(results, {"noise_rate": 0.2})
