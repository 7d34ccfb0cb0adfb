"""Figures and tables as a paper takes them, and what a report says of a study."""

import itertools

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.text import Text

import earl_ray
from earl_ray.report import contents
from earl_ray.report.canvas import house_style
from earl_ray.report.measures import FAA
from earl_ray.report.names import Names
from earl_ray.results.grid import Grid
from earl_ray.results.importance import importances, searched_settings
from earl_ray.settings.search import read_search
from earl_ray.store.schema import SCHEMAS
from tests.support.trials import ROOT
from tests.test_report import Page, lines, no_plots  # noqa: F401
from tests.test_report_cells import row, seeds, stored
from tests.test_report_verdicts import in_memory


def accuracy(method, alpha, lr, buffer_size, noise_rate):
    """Different in every cell."""
    base = {"earl": 60 + 10 * (alpha or 0), "er_ace": 50, "derpp": 30}[method]
    return base + 10 * lr + buffer_size / 100 - 10 * noise_rate


@pytest.fixture(scope="module")
def four_axes():
    """The figures of the shipped grid, with made-up results."""
    rows = {}
    for given in read_search(ROOT / "searches/four_axes.yaml").combinations():
        trial = row(**given)
        faa = accuracy(*(trial.get(name) for name in ("method", "alpha", "lr", "buffer_size", "noise_rate")))
        rows[trial["trial_id"]] = trial | {"faa": faa + trial["seed"] - 1}
    grid = Grid(in_memory(list(rows.values())))
    with house_style():
        return {plot.name: plot for plot in contents.axis_plots(grid, Names(grid), FAA)}


def texts(figure):
    return [text.get_text().strip() for text in figure.findobj(Text) if text.get_text()]


def test_every_axis_gets_a_figure_of_a_columns_width_in_which_methods_share_a_panel(four_axes):
    labels = {"alpha": "\N{GREEK SMALL LETTER ALPHA}", "lr": "Learning rate"}
    for axis, label in (labels | {"buffer_size": "Buffer size", "noise_rate": "Noise rate"}).items():
        plot = four_axes[f"faa_by_{axis}"]
        assert plot.figure.get_figwidth() == 3.3 and plot.note.count("n=3") == 1
        assert {label, "FAA (%)", "EARL", "ER-ACE", "DER++"} <= set(texts(plot.figure))
        assert all(len(panel.lines) == 3 for panel in plot.figure.axes)


@pytest.mark.parametrize(("last_alpha", "rotation"), [(0.8, 0), (0.65, 45)])
def test_tick_labels_slant_where_two_values_lie_close(last_alpha, rotation):
    cells = itertools.product([0, 0.2, 0.4, 0.6, last_alpha], [0.4, 0.6])
    grid = Grid(in_memory([row(alpha=alpha, noise_rate=rate) | {"faa": 50 + alpha} for alpha, rate in cells]))
    with house_style():
        figure = next(
            plot.figure for plot in contents.axis_plots(grid, Names(grid), FAA) if plot.name == "faa_by_alpha"
        )
    assert {label.get_rotation() for label in figure.axes[0].get_xticklabels()} == {rotation}


def test_a_figure_has_no_title_and_shows_the_slice_that_its_label_names(four_axes):
    figure = four_axes["faa_by_noise_rate"].figure
    heading = figure.get_label()
    assert [text.get_text() for text in figure.texts] == ["Noise rate", "FAA (%)"]
    assert "learning rate 0.1" in heading and "\N{GREEK SMALL LETTER ALPHA} = 0.75" in heading
    panel = figure.axes[1]
    assert panel.get_title() == "Buffer size 200"
    expected = [accuracy("earl", 0.75, 0.1, 200, rate) for rate in (0.2, 0.4, 0.6)]
    assert panel.lines[0].get_ydata() == pytest.approx(expected)
    # The deviation over the seeds is 1.
    band = panel.collections[0].get_paths()[0].get_extents()
    assert (band.y0, band.y1) == pytest.approx((expected[-1] - 1, expected[0] + 1))


def test_no_text_leaves_its_figure(four_axes):
    for name, plot in four_axes.items():
        drawn, (width, height) = plot.figure.get_tightbbox(), plot.figure.get_size_inches()
        assert min(drawn.x0, drawn.y0, width - drawn.x1, height - drawn.y1) >= -0.01, name


def test_bars_along_an_axis_of_words_do_not_cover_each_other(tmp_path):
    pairs = itertools.product(["earl", "er_ace"], ["reservoir", "lass"])
    rows = [trial for method, eviction in pairs for trial in seeds([40, 50], method, eviction=eviction)]
    (panel,) = earl_ray.plots(stored(tmp_path, rows))["faa_by_eviction"].axes
    assert len({bar[0, 0] for bars in panel.collections for bar in bars.get_segments()}) == 4


def test_a_method_that_lacks_the_slices_value_says_so(tmp_path):
    rows = [row(lr=lr, noise_rate=rate) for lr in (0.1, 0.2, 0.3, 0.4, 0.5) for rate in (0.2, 0.4)]
    rows += [row("er", lr=0.9, noise_rate=rate) for rate in (0.2, 0.4)]
    figure = earl_ray.plots(stored(tmp_path, rows))["faa_by_noise_rate"]
    assert texts(figure.legends[0]) == ["EARL", "ER, learning rate 0.9"]


def test_rows_methods_and_settings_can_be_renamed(cli, tmp_path):
    rows = [*seeds([70, 72]), *seeds([60, 62], amnesia=False), *seeds([50, 52], "er_ace")]
    results = stored(tmp_path / "store", rows)
    names = ["--rename", "earl, amnesia=false", "No amnesia", "--rename", "earl, amnesia=true", "Ours"]
    assert cli("report", "store", *names, "--rename", "er_ace", "Base & co")[0] == 0
    table = tmp_path / "store/report/tables/faa.tex"
    assert [line[0] for line in lines(table.with_suffix(".md"))] == ["Method", "No amnesia", "Ours", r"Base \& co"]
    assert table.read_text().count("n=2") == 1 and "n=2" in table.read_text().splitlines()[0]
    assert pd.read_csv(table.with_suffix(".csv")).method.tolist() == ["earl", "earl", "er_ace"]
    figure = earl_ray.plots(results, rename={"earl": "Ours", "amnesia": "Forgetting"})["faa_by_amnesia"]
    assert {"Ours", "Forgetting"} <= set(texts(figure))


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("eral", "A", "Did you mean earl?"),
        ("earl, alpha=3", "A", "no row"),
        ("earl", "ER", "both"),
        ("er", "", "empty"),
    ],
)
def test_a_bad_name_is_refused(cli, tmp_path, old, new, words):
    stored(tmp_path / "store", [row(), row("er")])
    status, output = cli("report", "store", "--rename", old, new)
    assert status == 2 and words in output and not (tmp_path / "store/report").exists()


@pytest.mark.usefixtures("no_plots")
def test_memory_stands_beside_accuracy(tmp_path, monkeypatch):
    memory = pa.schema({"memory_mb": pa.float64()})
    monkeypatch.setitem(SCHEMAS, "trials", pa.unify_schemas([SCHEMAS["trials"], memory]))
    sizes = {"earl": 1.5, "er": 12.0}
    rows = [row(method, {"memory_mb": sizes[method]}, noise_rate=rate) for method in sizes for rate in (0.2, 0.4)]
    results = stored(tmp_path / "store", rows)
    for some in (results, results.only(noise_rate=0.2)):
        earl_ray.write_report(some, tmp_path)
        assert [line[-1] for line in lines(tmp_path / "tables/faa.md")] == ["Memory (MB)", "1.50", "12.00"]
    assert earl_ray.summarise(results).memory_mb.tolist() == [1.5, 12, 1.5, 12]


def study_rows(count, score, methods=("earl",), seed=0):
    """Search trials at random points, and the best of them as a final trial."""
    random = np.random.default_rng(seed)
    points = [
        {"method": str(random.choice(methods)), "lr": 10 ** random.uniform(-3, 0), "weight_decay": random.random() / 2}
        for _ in range(count)
    ]
    best = max(points, key=score)
    return [*(row(**point, val_faa=score(point), study_id="s") for point in points), row(**best, study_id="s")], best


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("decisive", ["lr", "weight_decay"])
def test_the_setting_that_decides_the_score_is_the_most_important(decisive, seed):
    rows, _ = study_rows(40, lambda point: 50 + 40 * point[decisive], seed=seed)
    results = in_memory(rows)
    results._frames["searches"] = pd.DataFrame(columns=["trial_id", "study_id"])
    found = importances(Grid(results).studies[0])
    assert found.keys() == {"lr", "weight_decay"} and found[decisive] > 0.5


@pytest.mark.usefixtures("no_plots")
def test_the_report_names_a_tuned_method_and_leaves_out_what_only_follows_it(tmp_path):
    rows, best = study_rows(24, lambda point: point["lr"] + 50 * (point["method"] == "derpp"), ["earl", "derpp", "er"])
    results = stored(tmp_path / "store", rows)
    assert searched_settings(Grid(results).studies[0]) == ["method", "lr", "weight_decay"]
    page = Page(earl_ray.write_report(results, tmp_path))
    assert f"The study chose DER++, learning rate {best['lr']:.4g}" in page.text
    assert lines(tmp_path / "tables/faa.md")[1][:2] == ["Tuned method", "50.00 (-) DER++"]
    assert lines(tmp_path / "tables/chosen.md")[1][1].startswith(f"DER++, learning rate {best['lr']:.10g}, ")
    assert lines(tmp_path / "tables/importance.md")[0][1:3] in (
        ["Method", "Learning rate"],
        ["Learning rate", "Method"],
    )


def test_a_point_that_was_confirmed_on_more_seeds_wins(tmp_path):
    scores = {0.1: [80, 60], 0.2: [75, 74], 0.3: [78]}
    searched = [
        row(lr=lr, seed=seed, val_faa=each, study_id="s") for lr in scores for seed, each in enumerate(scores[lr])
    ]
    table = earl_ray.summarise(stored(tmp_path, [*searched, *(row(lr=lr, study_id="s") for lr in scores)]))
    assert table.query("tuning == 'tuned'").lr.tolist() == [0.2]
