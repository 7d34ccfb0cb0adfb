"""The report's measures along the stream and class by class."""

import shutil

import numpy as np
import pandas as pd
import pytest

import earl_ray
from earl_ray.report.canvas import house_style
from earl_ray.report.classes import class_table, confusion_matrices
from earl_ray.report.focus import Focus
from earl_ray.report.names import Names
from earl_ray.report.task_plots import along_the_stream
from earl_ray.results.grid import Grid
from tests.support.trials import ROOT, SMALL
from tests.test_report import Page, lines, no_plots  # noqa: F401
from tests.test_report_cells import row, stored


def parts(make, results):
    grid = Grid(results)
    with house_style():
        return list(make(Focus(grid, Names(grid))))


def classes_of(matrix, names):
    """The rows of the `classes` table for a confusion matrix, as far as the report reads them."""
    return [
        {
            "label": label,
            "label_name": name,
            "predicted_as": np.flatnonzero(counts),
            "predicted_counts": counts[counts > 0],
        }
        for label, (name, counts) in enumerate(zip(names, np.array(matrix), strict=True))
    ]


def test_the_class_table_and_the_matrix_pool_the_seeds(tmp_path):
    # The third class has no test sample, and the fourth is never predicted.
    names = ["usual", "<b>rare", "$unseen", "missed"]
    by_seed = [[[8, 1, 1, 0], [2, 0, 0, 0]], [[10, 0, 0, 0], [1, 1, 0, 0]]]
    for seed, matrix in enumerate(by_seed):
        details = {"classes": classes_of([*matrix, [0, 0, 0, 0], [0, 1, 0, 0]], names)}
        results = stored(tmp_path, [row(seed=seed)], details=details)
    (table,), (plot,) = parts(class_table, results), parts(confusion_matrices, results)
    assert table.rows == [
        ["missed", "1", "-", "0.0", "0.0", "<b>rare (100%)"],
        ["<b>rare", "2", "25.0", "25.0", "25.0", "usual (75%)"],
        ["usual", "10", "85.7", "90.0", "87.8", "<b>rare (5%)"],
        ["$unseen", "0", "0.0", "-", "0.0", "-"],
    ]
    drawn = plot.figure.axes[0].collections[0].get_array().filled(-1)
    assert drawn.tolist() == [[90, 5, 5, 0], [75, 25, 0, 0], [-1] * 4, [0, 100, 0, 0]]


def test_a_thousand_classes_give_a_short_table_and_a_small_matrix(tmp_path):
    matrix = 9 * np.eye(1000, dtype=int)
    matrix[777, 3] = 27
    results = stored(tmp_path, [row()], details={"classes": classes_of(matrix, [f"c{each}" for each in range(1000)])})
    (table,), (plot,) = parts(class_table, results), parts(confusion_matrices, results)
    assert len(table.rows) == 48 and len(table.data) == 1000 and "48 of 1,000" in table.note
    assert table.rows[0] == ["c777", "36", "100.0", "25.0", "40.0", "c3 (75%)"]
    drawn = plot.figure.axes[0].collections[0].get_array()
    assert drawn.shape == (100, 100) and drawn[77, 0] == pytest.approx(100 * 27 / 117)


def test_rivals_share_a_panel_for_each_problem_and_keep_their_colours(tmp_path):
    methods = ["earl", "er_ace", "er", "derpp", "finetune"]
    # The first problem lacks a method, which must not shift the others' colours.
    rows = [row(method, noise_rate=rate) for rate in (0.2, 0.6) for method in methods][1:]
    tests = [{"samples_seen": 100, "accuracy": 20.0}, {"samples_seen": 200, "accuracy": 30.0}]
    (plot,) = parts(along_the_stream, stored(tmp_path, rows, details={"anytime": tests}))
    assert [panel.get_title() for panel in plot.figure.axes] == ["Noise rate 0.2", "Noise rate 0.6"]
    low, high = ([line.get_color() for line in panel.lines] for panel in plot.figure.axes)
    assert low == high[1:] and len(set(high)) == len(plot.figure.legends[0].texts) == 5


@pytest.mark.usefixtures("no_plots")
def test_new_measures_are_reported_beside_trials_from_before_they_existed(tmp_path):
    shutil.copytree(ROOT / "tests/stores/format_1", tmp_path / "store")
    old = earl_ray.load(tmp_path / "store")
    earl_ray.write_report(old, tmp_path / "old")
    assert not parts(class_table, old) and "Balanced" not in Page(tmp_path / "old/index.html").text

    new = earl_ray.run(store=tmp_path / "store", **SMALL, blur=0.2, anytime_every=400)
    results = earl_ray.load(tmp_path / "store").only(code=["current", "older"])
    earl_ray.write_report(results, tmp_path / "both")
    for column in ("average_incremental_accuracy", "anytime_accuracy", "backward_transfer", "macro_f1"):
        entries = [entry for line in lines(tmp_path / f"both/tables/{column}.md") for entry in line]
        assert f"{new[column]:.2f}" in [entry.replace("\N{MINUS SIGN}", "-") for entry in entries] and "-" in entries
    assert (
        f"commonest class gives an accuracy of {new.majority_baseline:.1f}%" in Page(tmp_path / "both/index.html").text
    )
    (plot,) = parts(along_the_stream, results)
    assert plot.figure.axes[0].lines[0].get_ydata().mean() == pytest.approx(new.anytime_accuracy)

    earl_ray.write_report(results.only(blur=0.2), tmp_path / "new")
    assert lines(tmp_path / "new/tables/test_set.md")[-1][1:] == [
        f"{new[column]:.2f}" for column in ("test_accuracy", "balanced_accuracy", "macro_f1")
    ]
    assert pd.read_csv(tmp_path / "new/tables/stream.csv").memory_mb[0] == pytest.approx(new.memory_mb)
