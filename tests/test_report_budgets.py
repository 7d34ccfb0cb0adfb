"""Cells on unequal terms, the settings of users' parts, and old code beside current code."""

from datetime import UTC, datetime
from itertools import combinations

import pandas as pd
import pytest

import earl_ray
from earl_ray.console import text
from earl_ray.results.grid import Grid
from earl_ray.results.summary import axes
from tests.test_report import Page, lines, no_plots  # noqa: F401
from tests.test_report_cells import row, seeds, stored

HIGH, LOW = [80, 82, 81], [50, 53, 51]


def own(**settings):
    return {"method": "mine:gce", "own_settings": ",".join(settings), **settings}


@pytest.mark.parametrize(
    ("name", "of_earl", "of_base"),
    [
        ("epochs", 50, 2),
        ("backbone", "mlp", "linear"),
        ("buffer_size", 100, 0),
        ("freeze", True, False),
        ("image_size", 224, 32),
        ("max_tokens", 128, 16),
        ("weights_revision", "a", "b"),
        ("tasks", 5, 2),
        ("train_per_class", 100, 5),
    ],
)
def test_a_setting_that_varies_with_the_method_keeps_rivals_apart(tmp_path, name, of_earl, of_base):
    rows = [*seeds(HIGH, columns={name: of_earl}), *seeds(LOW, "er_ace", columns={name: of_base})]
    results = stored(tmp_path, rows)
    assert earl_ray.compare(results).empty
    assert list(earl_ray.summarise(results).columns[:3]) == ["method", name, "seeds"]
    assert text.summary(rows).split()[:3] == ["method", name, "seeds"]


@pytest.mark.usefixtures("no_plots")
def test_the_report_shows_unequal_epochs_and_marks_no_winner(tmp_path):
    results = stored(tmp_path / "store", [*seeds(HIGH, epochs=50), *seeds(LOW, "er_ace", epochs=2)])
    assert "nothing to compare" in Page(earl_ray.write_report(results, tmp_path)).text
    table = lines(tmp_path / "tables/faa.md")
    assert table[0][0].lower() == "epochs" and {line[0] for line in table[1:]} == {"2", "50"}
    assert "**" not in str(table)


def test_one_budget_setting_does_not_stand_in_for_another(tmp_path):
    rows = [*seeds(HIGH, backbone="mlp", epochs=50), *seeds(LOW, backbone="linear", epochs=2)]
    assert earl_ray.compare(stored(tmp_path, rows), {"backbone": "linear"}).empty


@pytest.mark.usefixtures("no_plots")
def test_an_own_backbone_or_no_epochs_stands_beside_the_figure(tmp_path):
    given = {"dataset": "cifar10", "buffer_size": 200}
    rows = [*seeds(LOW, "er_ace", **given), *seeds(HIGH, "earl_l2p", **given)]
    rows += seeds([60, 64, 61], "er", columns={"epochs": None}, **given)
    # Its backbone is its own, but these epochs are not.
    rows += seeds(HIGH, "earl_slca", epochs=3, **given)
    results, vit = stored(tmp_path / "store", rows), rows[3]["backbone"]
    assert earl_ray.compare(results).set_index("method").unequal_budget.to_dict() == {
        "er": "no epochs against epochs=50",
        "earl_l2p": f"backbone={vit} against backbone=resnet18",
    }
    page = Page(earl_ray.write_report(results, tmp_path))
    assert "unequal backbone" in page.text and "budgets differ in 2 comparisons" in page.text
    table = (tmp_path / "tables/faa.md").read_text()
    assert "61.67 ± 2.08 (-) no epochs" in table and "81.00 ± 1.00 (-)** backbone ViT-B/16" in table


@pytest.mark.usefixtures("no_plots")
@pytest.mark.parametrize("method", ["ridge", "mine:ridge"])
def test_a_method_that_makes_one_pass_stands_in_every_block(tmp_path, method):
    rows = seeds(HIGH, "ridge", columns={"method": method})
    for epochs, buffer_size in [(1, 50), (2, 50), (2, 100)]:
        rows += seeds(LOW, "er_ace", epochs=epochs, buffer_size=buffer_size)
    results = stored(tmp_path / "store", rows)
    compared = earl_ray.compare(results)
    assert compared.verdict.tolist() == ["higher"] * 3
    assert compared.unequal_budget[2] == "backbone=linear against backbone=mlp; no epochs against epochs=2"
    assert len(results.only(epochs=2).trials) == 9
    earl_ray.write_report(results, tmp_path)
    table = (tmp_path / "tables/faa.md").read_text()
    assert table.count("(-)** backbone linear, no epochs") == 3 and "missing" not in table
    assert [line[4] for line in lines(tmp_path / "tables/best.md")[1:]] == ["81.00"] * 3


@pytest.mark.parametrize("dataset", ["cifar10", "food101n"])
def test_any_two_methods_with_their_defaults_are_rivals(tmp_path, dataset):
    methods = ["er_ace", "finetune", "slda", "ridge", "l2p", "earl_l2p"]
    results = stored(tmp_path, [row(method, dataset=dataset) for method in methods])
    for pair in combinations(methods, 2):
        grid = Grid(results.only(method=list(pair)))
        assert list(map(len, grid.blocks(grid.terms).values())) == [2], pair


def test_a_method_with_its_own_backbone_meets_the_rival_that_shares_it(tmp_path):
    rows = seeds(HIGH, "l2p", dataset="cifar10")
    rows += seeds(LOW, "er_ace", dataset="cifar10", backbone=rows[0]["backbone"])
    rows += seeds([1, 2, 4], "er_ace", dataset="cifar10")
    assert earl_ray.compare(stored(tmp_path, rows)).difference.tolist() == [pytest.approx(81 - 154 / 3)]


def test_settings_of_a_users_parts_are_axes():
    rows = [row(columns=own(q=q, width=64.0)) for q in (0.3, 0.7)]
    assert axes([*rows, row()]) == ["method", "q"]
    assert text.summary(rows).splitlines()[2].split()[:2] == ["mine:gce", "0.3"]


def test_a_noise_models_setting_is_problem_and_a_backbones_is_budget(tmp_path):
    def columns(share, width):
        parts = {"noise": "mine:swap", "noise_settings": "share", "backbone": "mine:net", "backbone_settings": "width"}
        return {**parts, "own_settings": "share,width", "share": share, "width": width}

    rows = [row(columns=columns(0.1, 8)), row("er_ace", columns(0.2, 8)), row("er", columns(0.2, 64))]
    results = stored(tmp_path, rows)
    assert (Grid(results).problem, Grid(results).budget) == (["share"], ["width"])
    assert earl_ray.compare(results).empty


def test_own_settings_are_plotted_chosen_and_compared(cli, tmp_path):
    rows = [row(columns=own(q=q, width=width), faa=100 * q + width) for q in (0.25, 0.5) for width in (8.0, 16.0)]
    figure = earl_ray.plots(stored(tmp_path / "store", rows).only(width=16))["faa_by_q"]
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0.25, 41], [0.5, 66]]
    assert cli("report", "store", "--only", "width=16", "--baseline", "q=0.5")[0] == 0
    assert pd.read_csv(tmp_path / "store/report/tables/differences.csv").difference.tolist() == [-25]


def test_a_study_is_found_to_tune_an_own_setting(tmp_path):
    rows = [row(columns=own(q=q), val_faa=100 * q, study_id="s") for q in (0.25, 0.5)]
    results = stored(tmp_path, [*rows, row(columns=own(q=0.5), study_id="s")])
    assert Grid(results).studies[0].tuned == ("q",)


@pytest.mark.usefixtures("no_plots")
def test_cells_say_which_code_is_current_and_pair_with_their_like(cli, tmp_path):
    def trained(method, revision, day, faa):
        trial = row(faa=faa, columns={"method": method, "method_revision": revision})
        return trial | {"ended_at": datetime(2026, 1, day, tzinfo=UTC)}

    today = {method: str(earl_ray.recipe(method).revision) for method in ("er", "er_ace")}
    # A built-in method's old revision is older also where it ran last. A user's revisions go by time alone.
    rows = [trained("er_ace", today["er_ace"], 1, 50), trained("er_ace", "0", 2, 30)]
    rows += [trained("er", today["er"], 1, 55), trained("er", "0", 2, 31)]
    rows += [trained("mine:gce", "ffff", 1, 60), trained("mine:gce", "aaaa", 2, 70)]
    table = earl_ray.compare(stored(tmp_path / "store", rows).only(code=["current", "latest", "older"]))
    assert table[["method", "code", "difference"]].to_numpy().tolist() == [
        ["er", "current", 5],
        ["er", "older", 1],
        ["mine:gce", "latest", 20],
        ["mine:gce", "older", 30],
    ]
    for options in ([], ["--only", "code=current,latest"]):
        assert cli("report", "store", *options)[0] == 0
        assert pd.read_csv(tmp_path / "store/report/tables/cells.csv").faa.tolist() == [50, 55, 70]
    assert cli("report", "store", "--only", "code=older")[0] == 0
    assert "older than today's trained 3 cells" in Page(tmp_path / "store/report/index.html").text
    assert cli("report", "store", "--only", "code=new")[0] == 2


@pytest.mark.parametrize(("setting", "column"), [("backbone", "weights_revision"), ("noise", "noise_fingerprint")])
def test_an_edited_backbone_or_noise_model_makes_its_earlier_trials_older(tmp_path, setting, column):
    columns = {setting: "mine:part", "method_revision": str(earl_ray.recipe("earl").revision)}
    rows = [
        row(columns=columns | {column: revision}) | {"ended_at": datetime(2026, 1, day, tzinfo=UTC)}
        for day, revision in enumerate(["ffff", "aaaa"], 1)
    ]
    table = earl_ray.summarise(stored(tmp_path, rows).only(code=["older", "latest"]))
    assert dict(zip(table[column], table.code, strict=True)) == {"ffff": "older", "aaaa": "latest"}


def test_studies_that_chose_different_budgets_stay_one_line_and_say_so(tmp_path):
    rows = []
    for q, winner in [(0.25, 8.0), (0.5, 16.0)]:
        trials = {width: own(q=q, width=width) | {"backbone_settings": "width"} for width in (8.0, 16.0)}
        rows += [row(columns=columns, val_faa=50, study_id=str(q)) for columns in trials.values()]
        rows.append(row(columns=trials[winner], study_id=str(q)))
    figure = earl_ray.plots(stored(tmp_path, rows))["faa_by_q"]
    assert [list(line.get_xdata()) for line in figure.axes[0].lines] == [[0.25, 0.5]]
    assert "width 8 or width 16" in figure.legends[0].texts[0].get_text()
