"""The page and its files."""

import csv
import io
import runpy
import shutil
import subprocess
import sys
from html.parser import HTMLParser

import pandas as pd
import pyarrow as pa
import pytest
from matplotlib.text import Text

import earl_ray
from earl_ray.report import axis_plots, contents, focus
from earl_ray.report.formats import as_csv, as_latex, as_markdown
from earl_ray.report.parts import Entry, Table
from earl_ray.store.schema import SCHEMAS
from tests.support.trials import ROOT, SMALL
from tests.test_report_cells import row, seeds, stored

NAMES = ["<script>alert(1)</script>", "a_b%", "=1+1", "$x^{$", "[1]|*", "\\input{x}", "_é 猫", "NA", "a\nb"]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("href", "src")]

    def handle_data(self, data):
        self.text += data


def files(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lines(path):
    return [line.strip("| ").split(" | ") for line in path.read_text(encoding="utf-8").splitlines() if line[:2] == "| "]


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    store = tmp_path_factory.mktemp("trained")
    for method in ("earl", "er_ace", "joint"):
        for seed in (0, 1):
            earl_ray.run(store=store, method=method, seed=seed, **SMALL)
    return store


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr(contents, "axis_plots", lambda grid, names, measure: [])
    monkeypatch.setattr(contents, "_detail_plots", lambda grid, names, measure: [])


@pytest.fixture
def add_columns(monkeypatch):
    def add(**types):
        schema = pa.unify_schemas([SCHEMAS["trials"], pa.schema(types)])
        monkeypatch.setitem(SCHEMAS, "trials", schema)

    return add


@pytest.mark.slow
def test_the_page_stands_alone_and_every_table_and_figure_has_its_files(trained, cli, tmp_path):
    assert cli("report", trained, "--out", "out") == (0, f"Report: {tmp_path}/out/index.html\n")
    page, written = Page(tmp_path / "out/index.html"), files(tmp_path / "out")
    linked = {link for link in page.links if not link.startswith(("data:", "#"))}
    assert linked == {name for name in written if name.startswith(("tables/", "figures/"))}
    assert {"tables/faa.md", "tables/faa.csv", "tables/faa.tex"} < linked
    for name in ("faa_by_method", "accuracy_matrices", "purity_across_tasks", "losses", "buffer_composition"):
        assert written[f"figures/{name}.png"][1:4] == b"PNG" and written[f"figures/{name}.pdf"][1:4] == b"PDF"
    assert "too few seeds" in page.text and str(trained.parent) not in page.text
    expected = pd.read_parquet(trained / "trials").groupby("method").faa.agg(["mean", "std"])
    table = pd.read_csv(tmp_path / "out/tables/faa.csv", index_col="method").sort_index()
    assert table[["faa", "faa_sd"]].to_numpy() == pytest.approx(expected.to_numpy())


def test_the_figures_show_the_stored_numbers(trained):
    results = earl_ray.load(trained).only(method="earl")
    figures = earl_ray.plots(results)
    matrix = figures["accuracy_matrices"].axes[0].collections[0].get_array()
    assert matrix[-1].mean() == pytest.approx(results.trials.faa.mean()) and matrix.mask[0, 1]
    assert figures["purity_across_tasks"].axes[0].lines[0].get_ydata()[-1] == pytest.approx(
        results.trials.purity.mean()
    )
    # Tasks count from 1.
    assert list(figures["purity_across_tasks"].axes[0].lines[0].get_xdata()) == [1, 2, 3, 4, 5]
    matrices = figures["accuracy_matrices"].axes[0]
    assert (matrices.get_xlim(), matrices.get_ylim(), matrices.texts[0].get_position()) == (
        (0.5, 5.5),
        (5.5, 0.5),
        (1, 1),
    )
    assert not matrices.get_title() and figures["accuracy_matrices"].get_label().endswith("EARL")
    shaded = [path.vertices[:, 0].min() + 0.5 for path in figures["losses"].axes[0].collections[0].get_paths()]
    forgetting = results.epochs.query("kind == 'forgetting'")
    assert shaded == sorted(set(forgetting.task * SMALL["epochs"] + forgetting.epoch + 1))
    right = sum(path.get_extents().width for path in figures["buffer_composition"].axes[0].collections[0].get_paths())
    assert right == pytest.approx(results.only(seed=0).trials.purity[0] * SMALL["buffer_size"])


def test_the_papers_layout_marks_the_best_the_failed_the_missing_and_the_published(tmp_path, no_plots):
    rows = [*seeds([60, 64], columns={"ff": 7.0}), *seeds([50], "er_ace"), *seeds([90], "joint")]
    rows += [row("er_ace", seed=1, status="diverged", faa=None), row(noise_rate=0.6, status="failed", faa=None)]
    earl_ray.write_report(
        stored(tmp_path / "store", rows),
        tmp_path,
        published=lambda trial: "40.35" if (trial["method"], trial["noise_rate"]) == ("earl", 0.4) else None,
    )
    assert lines(tmp_path / "tables/faa.md") == [
        ["Method", "Noise rate 0.4", "Published", "Noise rate 0.6"],
        ["EARL", "**62.00 ± 2.83 (7.00)** n=2", "40.35", "1 failed"],
        ["ER-ACE", "50.00 (-) n=1 (1 diverged)", "-", "missing"],
        ["Joint", "90.00 (-)", "-", "missing"],
    ]
    assert r"EARL & \textbf{62.00 $\pm$ 2.83 (7.00)}" in (tmp_path / "tables/faa.tex").read_text()


def test_estimates_and_noisy_test_labels_are_called_so(tmp_path, no_plots, add_columns):
    add_columns(estimated_purity=pa.float64(), noisy_test_labels=pa.bool_())
    rows = [row(columns={"estimated_purity": 0.9, "noisy_test_labels": True})]
    rows += [row("er", purity=0.6, faa=40, columns={"estimated_purity": 0.7})]
    page = Page(earl_ray.write_report(stored(tmp_path / "store", rows), tmp_path))
    assert lines(tmp_path / "tables/faa.md") == [
        ["Method", "FAA ± sd (FF)", "Purity", "Purity (estimate)"],
        ["EARL", r"**50.00 (-)\***", "-", "0.900"],
        ["ER", "40.00 (-)", "0.600", "-"],
    ]
    assert "held out of the noisy data" in page.text


def test_curves_average_over_no_other_axis_and_say_what_they_leave_out(tmp_path, monkeypatch):
    rows = [row(alpha=alpha, noise_rate=rate, faa=100 * alpha - rate) for alpha in (0.5, 0.75) for rate in (0.25, 0.5)]
    results = stored(tmp_path / "store", [*rows, row("er_ace", noise_rate=0.5, faa=9)])
    curves = earl_ray.plots(results)["faa_by_alpha"].axes
    assert [[list(line.get_ydata()) for line in panel.lines] for panel in curves] == [
        [[49.75, 74.75]],
        [[49.5, 74.5], [9, 9]],
    ]
    monkeypatch.setattr(axis_plots, "_MOST_AXES", 0)
    monkeypatch.setattr(focus, "MOST_PANELS", 3)
    page = Page(earl_ray.write_report(results, tmp_path))
    assert "leaves out noise_rate, alpha" in page.text and "3 of 5 cells, at noise rate 0.5" in page.text


def test_names_stay_text_in_the_page_and_its_figures_also_where_truth_is_unknown(tmp_path):
    classes = list(range(len(NAMES)))
    details = {
        "accuracy": [{"after_task": 0, "task": 0, "accuracy": None}],
        "tasks": [{"task": 0, "classes": classes, "class_names": NAMES, "lipschitz": 2.0}],
        "epochs": [{"task": 0, "epoch": 0, "kind": "consolidation", "buffer_loss_clean": 1, "buffer_loss_noisy": 4}],
        "buffer": [{"task": 0, "label": 1, "true_label": None}],
    }
    rows = [row(columns={"method": name}) for name in (NAMES[0], NAMES[3], NAMES[6])]
    results = stored(tmp_path / "store", [*rows, row(status="failed", error=" ".join(NAMES[:5]))], details=details)
    page = Page(earl_ray.write_report(results, tmp_path))
    assert "script" not in page.tags and all(name in page.text for name in NAMES[:5])
    figures = earl_ray.plots(results)
    assert {"a_b%", r"\$x^{\$", "NA", " truth unknown"} <= {
        text.get_text() for text in figures["buffer_composition"].findobj(Text)
    }
    assert len(figures["lipschitz_across_tasks"].legends[0].texts) == 3
    assert list(figures["buffer_loss_gap"].axes[0].lines[0].get_ydata()) == [3]


def test_names_stay_text_in_every_format():
    table = Table("names", "Names", ["=name"], [[name] for name in NAMES])
    assert [line[0] for line in csv.reader(io.StringIO(as_csv(table)))] == ["'=name", *NAMES[:2], "'=1+1", *NAMES[3:]]
    for escaped in (r"\<script\>", "| a_b% |", r"\[1\]\|\*", r"\_é", "| a b |"):
        assert escaped in as_markdown(table)
    for escaped in (r"\textless{}script", r"a\_b\%", r"{[}1{]}\textbar{}", r"\textbackslash{}input\{x\}", r"\'{e}"):
        assert escaped in as_latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(tmp_path):
    names = [*NAMES, *map(chr, range(0x250))]
    for name, some in {"short": NAMES, "long": names}.items():
        table = Table(name, "a\n\\bad", ["#", "&"], [[text, Entry(text, True, text)] for text in some], rules={2})
        (tmp_path / f"{name}.tex").write_text(as_latex(table), encoding="ascii")
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,longtable}\begin{document}\input{short}\input{long}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "-draftmode", "paper.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_a_new_report_removes_the_old_ones_files_and_no_others(tmp_path, no_plots):
    results, out = stored(tmp_path / "store", [row(), row("er")]), tmp_path / "out"
    earl_ray.write_report(results, out)
    (out / "tables/mine.csv").write_text("mine")
    assert (out / "tables/differences.csv").exists()
    earl_ray.write_report(results.only(method="er"), out)
    assert not (out / "tables/differences.csv").exists() and (out / "tables/mine.csv").read_text() == "mine"
    for name in ("tables/differences.csv", "tables/faa.tex"):
        (out / name).write_text("mine")
        before = files(out)
        with pytest.raises(earl_ray.InputError, match=name):
            earl_ray.write_report(results, out)
        assert files(out) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["nowhere"], "no store"),
        (["--out", "."], "index.html is not from a report"),
        (["--out", "index.html/deeper"], "not a writable folder"),
        (["--out", "store/trials/report"], "table of a store"),
        (["--out", "s3://bucket/report"], "local folder"),
        (["--only", "method"], "KEY=VALUE"),
        (["--only", "methd=er"], "Did you mean method?"),
        (["--only", "buffer_size=7"], "No trial has buffer_size=7"),
        (["--baseline", "method=eral"], "Did you mean earl?"),
        (["--baseline", "method=er,earl"], "several values"),
    ],
)
def test_bad_input_gives_one_line_and_writes_nothing(cli, tmp_path, arguments, words):
    stored(tmp_path / "store", [row(), row("finetune")])
    (tmp_path / "index.html").write_text("mine")
    before = files(tmp_path)
    status, output = cli("report", "store", *arguments)
    assert status == 2 and words in output and len(output.splitlines()) == 1
    assert files(tmp_path) == before


@pytest.mark.parametrize(("rows", "words"), [([], "No trial has ended"), ([row(status="failed")], "1 failed")])
def test_a_store_without_results_is_reported_as_such(cli, tmp_path, rows, words):
    results = stored(tmp_path / "store", rows)
    assert cli("report", "store")[0] == 0 and words in Page(tmp_path / "store/report/index.html").text
    assert earl_ray.compare(results).empty and len(earl_ray.summarise(results)) == len(rows)


def test_only_and_baseline_take_typed_values(cli, tmp_path, no_plots):
    stored(tmp_path / "store", [row(alpha=alpha, amnesia=on, faa=alpha) for alpha in (0, 0.5) for on in (True, False)])
    assert cli("report", "store", "--only", "amnesia=true", "--baseline", "alpha=0.5")[0] == 0
    assert pd.read_csv(tmp_path / "store/report/tables/differences.csv").difference.tolist() == [-0.5]


@pytest.mark.parametrize("example", sorted((ROOT / "analysis/examples").glob("[a-z]*.py")), ids=lambda path: path.stem)
def test_the_examples_run(example, trained, cli, capsys, monkeypatch, no_plots, tmp_path):
    monkeypatch.setattr(sys, "argv", [str(example), str(trained)])
    runpy.run_path(str(example), run_name="__main__")
    if example.stem == "own_section":
        assert len(lines(tmp_path / "report/tables/slowest.md")) == 6
    else:
        assert "er_ace" in capsys.readouterr().out
