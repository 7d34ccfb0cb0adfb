"""The papers' searches, and when a report quotes their values."""

import pytest

from earl_ray.report import page
from earl_ray.report.published import FOLDER, TRAINING_SIZES, paper_values, read_values
from earl_ray.settings.resolve import resolve
from earl_ray.settings.search import read_search
from tests.test_report_cells import row, stored

BY_HAND = {
    "animal10n": {"earl_table_1", "earl_table_2"},
    "food101n": {"earl_table_5", "earl_figure_3", "aer_table_3"},
    "ntu60": {"aer_table_2"},
}
TABLE_2 = {"dataset": "cifar100", "buffer_size": 2000}
ER_ACE = "22.20 ± 0.72 (34.55) [EARL Table 2, EARL Table 8]"


def tasks_of(samples):
    return {"tasks": [{"task": task, "samples": samples // 10} for task in range(10)]}


def quoted(path, trial, samples=50_000):
    results = stored(path, [trial], details=tasks_of(samples))
    return paper_values(results)(results.rows[0])


@pytest.mark.parametrize("search", sorted(FOLDER.glob("*.yaml")), ids=lambda path: path.stem)
def test_a_dry_run_needs_no_data_and_names_what_to_fetch_by_hand(search, cli, tmp_path, monkeypatch):
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    status, printed = cli("sweep", search, "--dry-run")
    assert status == 0, printed
    for dataset, searches in BY_HAND.items():
        assert (f"{dataset} must be fetched by hand" in printed) == (search.stem in searches)
    assert f"`{search.stem}`" in (FOLDER / "README.md").read_text()


@pytest.mark.parametrize("search", sorted(FOLDER.glob("*_table_*.yaml")), ids=lambda path: path.stem)
def test_a_table_has_one_value_for_each_cell_of_its_search(search):
    cells = {resolve(given) for given in read_search(search).combinations() if given["seed"] == 0}
    values = list(read_values(search.with_suffix(".csv")))
    assert {value.settings for value in values} == cells
    assert len(values) == len(cells)
    for value in values:
        assert value.source.lower().replace(" ", "_").replace(".", "") == search.stem
        assert 0 < float(value.faa) < 100
        assert value.withheld or value.settings.dataset in TRAINING_SIZES


@pytest.mark.parametrize(
    "given",
    [{}, {"seed": 7, "workers": 2, "precision": "fp32", "save_model": True, "diagnostics": True, "data": "/copy"}],
)
def test_a_trial_at_the_papers_protocol_gets_its_value(tmp_path, given):
    assert quoted(tmp_path, row("er_ace", **TABLE_2, **given)) == ER_ACE


@pytest.mark.parametrize(
    "given",
    [{"epochs": 49}, {"lr": 0.1}, {"train_per_class": 100}, {"class_order": "shuffled"}, {"amnesia": True}],
    ids=str,
)
def test_a_trial_that_differs_in_one_setting_gets_none(tmp_path, given):
    assert quoted(tmp_path, row("er_ace", **TABLE_2, **given)) is None


def test_a_permuted_stream_shows_the_official_data_once_in_each_task(tmp_path):
    trial = row("er", dataset="mnist", scenario="permuted", lr=0.2, noise="none")
    assert quoted(tmp_path / "all", trial, samples=20 * 60_000) == "80.60 ± 0.86 [DER Table 2]"
    assert quoted(tmp_path / "part", trial, samples=60_000) is None


def test_a_part_of_the_data_gets_none(tmp_path):
    assert quoted(tmp_path, row("er_ace", **TABLE_2, data="/part"), samples=49_990) is None


def test_a_cell_whose_protocol_the_paper_leaves_open_gets_none(tmp_path):
    assert quoted(tmp_path, row("er", dataset="cifar10")) is None


def test_tables_that_disagree_are_all_quoted(tmp_path):
    assert quoted(tmp_path, row(**TABLE_2)) == (
        "40.35 ± 0.25 (21.12) [EARL Table 2, EARL Table 7, EARL Table 8]; 38.64 [AER Table 1]"
    )


def test_a_rate_of_zero_is_no_noise(tmp_path):
    assert quoted(tmp_path, row(**TABLE_2, noise_rate=0.0)) == "49.81 [EARL Table 8]"


@pytest.mark.parametrize(("rate", "expected"), [(0.402, "34.73 ± 0.73 (30.67) [EARL Table 2]"), (0.0, None)])
def test_human_noise_must_have_the_rate_of_cifar_100n(tmp_path, rate, expected):
    columns = {"noise_column": "noisy_label", "realised_noise_rate": rate}
    assert quoted(tmp_path, row("er_ace", columns, **TABLE_2, noise="human")) == expected


@pytest.mark.parametrize(("side", "expected"), [(224, "56.00 (21.47) [EARL Table 3]"), (112, None)])
def test_the_vit_must_see_its_own_image_size(tmp_path, side, expected):
    assert quoted(tmp_path, row(dataset="isic", image_size=side), samples=3310) == expected


def test_the_command_quotes_a_cell_whose_first_seed_failed(cli, tmp_path, monkeypatch):
    every_section = page.sections
    # The figures take seconds to draw.
    monkeypatch.setattr(page, "sections", lambda *arguments: every_section(*arguments)[:3])
    failed = row("er_ace", **TABLE_2, status="failed", faa=None) | {"trial_id": "0" * 20}
    stored(tmp_path / "store", [failed])
    stored(tmp_path / "store", [row("er_ace", **TABLE_2, seed=1)], details=tasks_of(50_000))
    assert cli("report", "store", "--only", "method=er_ace")[0] == 0
    html = (tmp_path / "store/report/index.html").read_text()
    assert ER_ACE in html
    assert "was not measured here" in html
