"""The ranking of many methods, and what EARL's parts add to each base."""

from dataclasses import replace

import pandas as pd
import pytest

import earl_ray
from earl_ray.report.canvas import house_style
from earl_ray.report.earl_gains import earl_gains
from earl_ray.report.leaderboard import leaderboard
from earl_ray.report.measures import FAA, MEASURES
from earl_ray.report.names import Names
from earl_ray.report.tuning import named_studies
from earl_ray.results.declared import EARL_PARTS, base_of, has_earl_parts
from earl_ray.results.grid import Grid
from earl_ray.results.paired import Verdicts, choose_baseline
from earl_ray.settings.registry import EARL_BASES, RECIPES
from earl_ray.settings.search import read_search
from tests.support.trials import ROOT
from tests.test_report import Page, lines, no_plots  # noqa: F401
from tests.test_report_cells import row, seeds, stored
from tests.test_report_verdicts import in_memory

# At 20% and 60% noise. The order of their means is that of neither rate.
MEANS = {"er_ace": (70, 50), "er": (80, 20), "derpp": (90, 40), "gdumb": (60, 66), "si": (19, 18), "joint": (95, 90)}


def around(mean, method, spread=0.5, **given):
    return seeds([mean - spread, mean, mean + spread], method, **given)


def rivals(means=MEANS, **given):
    return [
        trial
        for place, (method, at_rates) in enumerate(means.items())
        for rate, mean in zip((0.2, 0.6), at_rates, strict=False)
        for trial in around(mean, method, 0.1 * (place + 1), noise_rate=rate, **given)
    ]


def parts_of(section, rows, measure=FAA, rename=None):
    grid = Grid(in_memory(rows))
    with house_style():
        verdicts = Verdicts(grid, choose_baseline(grid, None), measure.column)
        return list(section(grid, Names(grid, rename), measure, verdicts))


def column(table, heading):
    return [row[table.header.index(heading)].text for row in table.entries]


def test_methods_are_ranked_by_their_mean_over_the_problems_and_joint_has_no_rank():
    table, plot = parts_of(leaderboard, rivals())
    order = ["Joint", "DER++", "GDumb", "ER-ACE", "ER", "SI"]
    assert column(table, "Method") == order and column(table, "Rank") == ["-", "1", "2", "3", "4", "5"]
    assert column(table, "Mean") == ["92.50", "65.00", "63.00", "60.00", "50.00", "18.50"]
    assert column(table, "Noise rate 0.6")[1:4] == ["40.00 ± 0.30 ↓", "66.00 ± 0.40 ↑", "50.00 ± 0.10"]
    (panel,) = plot.figure.axes
    assert [label.get_text() for label in panel.get_yticklabels()] == order and panel.yaxis_inverted()
    assert list(panel.containers[1].lines[0].get_xdata()) == pytest.approx([90, 40, 66, 50, 20, 18])
    assert [text.get_text().strip() for text in plot.figure.legends[0].texts] == ["Noise rate 0.2", "Noise rate 0.6"]


def test_the_lowest_comes_first_where_less_is_better():
    table, _ = parts_of(leaderboard, [trial | {"ff": trial["faa"]} for trial in rivals()], MEASURES["ff"])
    assert column(table, "Method")[:2] == ["SI", "ER"]


def test_a_method_that_lacks_the_hard_problem_has_no_rank():
    table, _ = parts_of(leaderboard, rivals(MEANS | {"der": (99,)}))
    assert [entry.text for entry in table.entries[-1]] == ["-", "DER", "99.00 ± 0.70 ↑", "missing", "-", "-"]


def test_few_methods_get_no_leaderboard():
    assert parts_of(leaderboard, rivals({name: MEANS[name] for name in MEANS if name != "si"})) == []
    assert parts_of(leaderboard, []) == []


def test_only_the_fullest_budget_is_ranked():
    table, _ = parts_of(leaderboard, [*rivals(buffer_size=200), *rivals({"der": (99, 99)}, buffer_size=50)])
    assert "DER" not in column(table, "Method") and "SI" in column(table, "Method")
    assert "Buffer size 200." in table.note and "Shows 1 of 2 budgets" in table.note


def test_only_a_method_that_was_made_for_one_pass_meets_rivals_with_more_epochs():
    def second(method, epochs):
        table, _ = parts_of(leaderboard, [*rivals(epochs=4), *rivals({method: (85, 85)}, epochs=epochs)])
        return column(table, "Method")[1]

    assert (second("cnll", 1), second("cnll", 50), second("der", 1)) == ("CNLL (epochs 1)", "DER++", "DER++")


@pytest.mark.usefixtures("no_plots")
def test_the_report_writes_the_leaderboard_with_its_cost(tmp_path):
    rows = [trial | {"train_seconds": 10.0 * (1 + trial["seed"]) ** 2} for trial in rivals()]
    results = stored(tmp_path / "store", [*rows, row(val_faa=50) | {"train_seconds": 1680.0}])
    page = Page(earl_ray.write_report(results, tmp_path / "out"))
    assert "The trials' training times add up to 0:56:00, 50% of it to search." in page.text
    assert {line[-1] for line in lines(tmp_path / "out/tables/leaderboard.md")} == {"Seconds", "40.0"}
    assert list(pd.read_csv(tmp_path / "out/tables/leaderboard.csv").faa[:2]) == [70, 80]
    assert "figures/leaderboard.png" in page.links and "leaderboard" in earl_ray.plots(results)


def bases_with_and_without():
    return [
        *around(50, "er_ace"),
        *around(70, "earl", 1),
        *around(60, "icarl"),
        *around(45, "icarl", 0.2, **EARL_PARTS),
        *around(30, "er"),
        *around(30.5, "er", 5, **EARL_PARTS),
    ]


def test_each_base_is_compared_with_itself_under_earls_parts():
    sentence, table = parts_of(earl_gains, bases_with_and_without())
    assert column(table, "Base") == ["ER-ACE", "ER", "iCaRL"]
    assert column(table, "With the parts") == ["EARL", "ER with EARL", "iCaRL with EARL"]
    assert list(table.data.difference) == pytest.approx([20, 0.5, -15])
    assert list(table.data.sd) == pytest.approx([0.5, 4.5, 0.3])
    assert column(table, "Verdict") == ["higher", "unclear", "lower"]
    assert sentence.endswith(
        "3 comparisons, FAA with EARL's parts is significantly higher in 1 and significantly lower in 1."
    )


def test_a_pair_agrees_in_all_else_and_has_all_three_parts_or_none():
    unlike = [{"noise_rate": 0.2}, {"buffer_size": 7}, {"lr": 0.5}, {"eviction": "lass"}]
    rows = [trial for given in unlike for trial in around(99, "er", **EARL_PARTS | given)]
    _, table = parts_of(earl_gains, [*bases_with_and_without(), *rows, *around(1, "er", amnesia=True)])
    assert sorted(table.data.difference) == pytest.approx([-15, 0.5, 20])


def test_the_table_is_left_out_where_the_baseline_says_the_same():
    assert parts_of(earl_gains, [*around(50, "er_ace"), *around(70, "earl"), *around(30, "er")]) == []


def test_a_users_name_for_a_row_comes_before_the_reports():
    _, table = parts_of(earl_gains, bases_with_and_without(), rename={"er, amnesia=true": "Mine", "icarl": "Herd"})
    assert column(table, "With the parts") == ["EARL", "Mine", "Herd with EARL"]


@pytest.mark.usefixtures("no_plots")
def test_the_effect_of_three_parts_is_not_put_down_to_one(tmp_path):
    def page(name, **change):
        rows = [*around(30, "er"), *around(50, "er", 1, **change)]
        rows += [*around(40, "der"), *around(70, "der", 2, **change)]
        return Page(earl_ray.write_report(stored(tmp_path / name, rows), tmp_path / name / "out")).text

    assert "amnesia (+25.0 for on against off, together with admission and eviction)" in page("all", **EARL_PARTS)
    assert "amnesia (+25.0 for on against off)" in page("one", amnesia=True)


def test_a_study_is_named_as_its_cell_is(tmp_path):
    forms = [("earl", {}), ("er", {}), ("er", EARL_PARTS)]
    rows = [
        row(method, lr=lr, study_id=str(study), **given, **outcome)
        for study, (method, given) in enumerate(forms)
        for lr, outcome in ((0.1, {"val_faa": 60}), (0.2, {"val_faa": 50}), (0.1, {}))
    ]
    grid = Grid(stored(tmp_path, rows))
    assert list(named_studies(grid, Names(grid))) == ["EARL", "ER", "ER with EARL"]


def test_every_method_with_earls_parts_names_the_base_that_it_adds_them_to():
    assert {name for name, recipe in RECIPES.items() if has_earl_parts(vars(recipe))} == EARL_BASES.keys()
    for name, base in EARL_BASES.items():
        own = {field: getattr(RECIPES[name], field) for field in ("about", "defaults", "least_buffer")}
        assert replace(RECIPES[base], **EARL_PARTS, **own) == RECIPES[name]


def test_the_shipped_leaderboard_has_every_method_that_suits_it_and_each_base_in_both_forms():
    cases = read_search(ROOT / "searches/leaderboard.yaml").cases
    suited = {name for name, recipe in RECIPES.items() if not recipe.adapts_pretrained} - {"second_split"}
    assert {case["method"] for case in cases} == suited
    with_parts = {base_of(case["method"]) for case in cases if has_earl_parts(vars(RECIPES[case["method"]]) | case)}
    assert with_parts == {name for name in suited if RECIPES[name].amnesia is False}
    assert all({"method": base} in cases for base in with_parts)
