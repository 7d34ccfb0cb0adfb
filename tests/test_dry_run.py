"""What a dry run tells beyond its list of trials."""

import json
import re

import pytest

from earl_ray.settings.search import Search
from earl_ray.store.schema import DETAIL_TABLES, SCHEMAS, TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.planning import make_plan


@pytest.fixture
def dry_run(cli, tmp_path):
    def call(*options, **search):
        (tmp_path / "search.yaml").write_text(json.dumps(search))
        status, output = cli("sweep", "search.yaml", "--store", "store", *(options or ["--dry-run"]))
        assert status == 0, output
        return output

    return call


@pytest.mark.parametrize(
    ("search", "expected"),
    [
        ({"grid": {"method": ["earl", "er_ace", "er"], "alpha": [0.5, "auto"]}}, ["alpha", "on er_ace or er, so that"]),
        ({"grid": {"optimizer": ["sgd", "adam"], "momentum": [0, 0.9]}}, ["momentum", "on optimizer=adam, so that"]),
        ({"settings": {"method": "ridge"}, "grid": {"lr": [0.1, 0.2]}}, ["lr", "on any trial, so that"]),
        ({"settings": {"method": "finetune", "buffer_size": 5}}, ["buffer_size", "on any trial that it is given"]),
        ({"grid": {"patch_filters": [10]}}, ["patch_filters", "on any trial that it is given"]),
        ({"settings": {"backbone": "patches", "freeze": False}}, ["freeze", "on any trial that it is given"]),
        ({"grid": {"method": ["earl", "er"]}, "tune": {"space": {"alpha": [0.5, 0.6]}}}, ["alpha", "on er, so it is"]),
        ({"settings": {"backbone": "patches", "image_size": 8}}, None),
        ({"settings": {"alpha": "auto"}, "grid": {"method": ["earl", "er"], "seed": [0, 1]}}, None),
        ({"grid": {"alpha": [0.5, "auto"], "seed": [0, 1]}, "tune": {"space": {"lr": [0.1, 0.2]}}}, None),
    ],
)
def test_it_says_where_a_setting_has_no_effect(dry_run, search, expected):
    remarks = [line for line in dry_run(**search).splitlines() if "no effect" in line]
    assert len(remarks) == bool(expected)
    assert not expected or remarks[0].startswith("{} has no effect {}".format(*expected))


def test_a_setting_that_few_studies_have_is_named_by_those(dry_run):
    output = dry_run(grid={"method": ["er", "der", "si"]}, tune={"space": {"lr": [0.1, 0.2], "der_alpha": [1, 2]}})
    assert "der_alpha is tuned only on der. It has no effect on the others.\n" in output


def test_it_shows_each_cells_resolved_settings_on_request_and_starts_nothing(dry_run, tmp_path):
    search = {"grid": {"method": ["earl", "er_ace"], "seed": [0, 1]}, "tune": {"space": {"lr": [0.1, 0.2]}}}
    assert "batch_size" not in dry_run(**search)
    output = dry_run("--show-settings", **search)
    paragraphs = {heading: body.split() for heading, body in re.findall(r"(.*):\n((?:    .*\n)+)", output)}
    assert list(paragraphs) == ["Every cell", "method=earl lr=tuned", "method=er_ace lr=tuned"]
    assert {"dataset=digits", "batch_size=32", "buffer_size=100"} <= set(paragraphs["Every cell"])
    assert {"alpha=0.75", "amnesia=true"} <= set(paragraphs["method=earl lr=tuned"])
    assert output.endswith("8 trials, 8 to run\n") and not (tmp_path / "store").exists()


def test_it_scales_the_time_of_like_trials_and_leaves_out_the_others(dry_run, tmp_path):
    grid = {"method": ["er"], "epochs": [20, 30]}
    assert "The time is unknown" in dry_run(grid=grid)
    (store := Store(str(tmp_path / "store"))).prepare()
    stored = make_plan(Search("earlier", {"method": "er", "epochs": 10}, {"seed": [1, 2, 3]})).trials
    for trial, seconds in zip(stored, [50.0, 60.0, 1000.0], strict=True):
        store.commit(TrialResult(trial.row("finished", train_seconds=seconds), empty_details()))

    # The median is a minute for 10 epochs.
    assert "The trials will train for about 0:05:00 in all, one at a time, judging by 3 like" in dry_run(grid=grid)
    assert "2 of the 4 trials will train for about 0:05:00" in dry_run(grid={**grid, "method": ["er", "earl"]})
    study = {"settings": {"method": "er", "epochs": 10}}
    tune = {"space": {"lr": {"low": 0.01, "high": 0.1}}}
    assert "about 0:21:00" in dry_run(**study, tune=tune)
    # 12 points learn two tasks, 4 two more and 2 the last, which is 34 fifths. One final trial follows.
    assert "about 0:07:48" in dry_run(**study, tune={**tune, "prune": "halving"})


def empty_details():
    return {name: SCHEMAS[name].empty_table() for name in DETAIL_TABLES}


def test_a_stored_trial_that_trained_on_nothing_gives_an_estimate_too(dry_run, tmp_path):
    settings = {"method": "gdumb", "consolidation_epochs": 0}
    (store := Store(str(tmp_path / "store"))).prepare()
    (stored,) = make_plan(Search("earlier", {**settings, "seed": 1})).trials
    store.commit(TrialResult(stored.row("finished", train_seconds=60.0), empty_details()))
    assert "about 0:01:00" in dry_run(settings=settings)
