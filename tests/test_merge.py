"""`earl-ray merge`, and the stores that it writes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import earl_ray
from earl_ray.console import sweep
from earl_ray.results import merge
from earl_ray.store.schema import DETAIL_TABLES, SCHEMAS, TrialResult
from earl_ray.store.store import Store
from tests.support.trials import ROOT, SMALL, run, table, trial

SET = [f"--set={name}={value}" for name, value in SMALL.items()]
KILLED_MERGE = """
import os, signal
from earl_ray.cli import main
from earl_ray.results import merge
merge.{step} = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
main(["merge", "one", "two", "--out", "merged"])
"""


@pytest.fixture(scope="module")
def results():
    return [run(seed=seed, save_model=seed == 0) for seed in range(4)]


@pytest.fixture
def stores(results, tmp_path, monkeypatch):
    """Seed 1 is finished in both stores, seed 2 in the second only, and seed 3 in neither."""
    monkeypatch.setattr(merge, "_TRIALS_PER_ROW_GROUP", 2)
    held = {
        "one": [results[0], results[1], trial(seed=2).failure("boom")],
        "two": [results[1], results[2], trial(seed=3).failure("boom")],
    }
    for name, own in held.items():
        (store := Store(str(tmp_path / name))).prepare()
        for result in own:
            store.commit(result, name)
    (tmp_path / "one.yaml").write_text("grid: {seed: [0, 1, 2]}")


def in_order(frame):
    keys = [name for name in ("trial_id", "search") if name in frame]
    return frame.sort_values(keys, kind="stable", ignore_index=True)


def test_a_merged_store_holds_what_its_sources_do_in_one_file_a_table(cli, stores, results):
    assert cli("merge", "one", "two", "--out", "merged") == (0, f"Merged 4 trials into {Path('merged').resolve()}\n")
    sources, merged = earl_ray.load("one", "two"), earl_ray.load("merged")
    for name in SCHEMAS:
        assert {path.name for path in Path("merged", name).iterdir()} == {"columns.parquet", "merged.parquet"}
        pd.testing.assert_frame_equal(in_order(table("merged", name)), in_order(sources[name]))
        pd.testing.assert_frame_equal(in_order(merged[name]), in_order(sources[name]))
    assert len(merged.accuracy) == 3 * 15 and len(merged.searches) == 6
    some = [results[2].trial_id, results[0].trial_id]
    pd.testing.assert_frame_equal(merged.details("buffer", some), sources.details("buffer", some))
    assert {name: merged.stores[0].kept(some[1], name) for name in results[0].files} == results[0].files
    assert json.loads(Path("merged/store.json").read_text()) == {"format": 2}


def test_a_merged_store_takes_further_sweeps_and_can_be_merged_again(cli, stores, results):
    cli("merge", "one", "two", "--out", "merged")
    status, printed = cli("sweep", "one.yaml", "--store", "merged", *SET)
    assert status == 0 and "3 trials, 0 to run" in printed and "set aside" not in printed
    store = Store("merged")
    store.commit(trial(seed=1).failure("late"), "one")
    store.commit(results[3], "two")
    store.link("one", results[0].trial_id, "study")
    assert cli("merge", "merged", "--out", "again")[0] == 0
    for name in ("merged", "again"):
        assert table(name).status.tolist() == ["finished"] * 4
        assert table(name, "accuracy").trial_id.value_counts().tolist() == [15] * 4
        assert len(table(name, "searches")) == 6 and table(name, "searches").study_id.count() == 1


def test_only_and_without_choose_the_trials(cli, stores, results):
    options = ["--only", "status=finished", "--only", "seed=0,2,3", "--without", results[0].trial_id[:8]]
    assert cli("merge", "one", "two", "--out", "merged", *options)[0] == 0
    assert all(set(table("merged", name).trial_id) == {results[2].trial_id} for name in SCHEMAS.keys() - {"anytime"})
    assert not Path("merged/models").exists()


def test_own_settings_come_along_only_with_their_trials(cli, stores):
    Store("one").commit(TrialResult(trial(seed=9).row("failed", q=0.5, own_settings="q")))
    cli("merge", "one", "two", "--out", "with")
    cli("merge", "one", "two", "--out", "without", "--without", trial(seed=9).id)
    assert Store("with").row(trial(seed=9).id)["q"] == 0.5 and "q" not in Store("with").row(trial().id)
    assert "q" not in table("without")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "two"], "not empty"),
        (["--out", "one.yaml"], "cannot use"),
        (["--out", "one/inside"], "never changed"),
        (["--out", "merged", "--without", "xyz"], "No trial has the id xyz"),
        (["--out", "merged", "--only", "seed=7"], "No trial has seed=7"),
    ],
)
def test_a_bad_merge_is_refused_and_writes_nothing(cli, stores, tmp_path, options, message):
    before = sorted(tmp_path.rglob("*"))
    status, printed = cli("merge", "one", *options)
    assert status == 2 and message in printed and sorted(tmp_path.rglob("*")) == before


@pytest.mark.parametrize("step", ["_write_details", "write_marker"])
def test_a_killed_merge_is_no_store_and_can_be_run_again(cli, stores, step):
    killed = subprocess.run([sys.executable, "-c", KILLED_MERGE.format(step=step)], check=False)
    assert killed.returncode == -signal.SIGKILL
    for command in (["status", "merged"], ["sweep", "one.yaml", "--store", "merged"]):
        status, printed = cli(*command)
        assert status == 2 and "has not ended" in printed
    assert cli("merge", "two", "--out", "merged")[0] == 0
    assert len(table("merged")) == 3 and not Path("merged/models").exists()


def test_a_terminated_merge_removes_what_it_wrote(cli, stores, monkeypatch):
    monkeypatch.setattr(merge, "write_marker", lambda files: os.kill(os.getpid(), signal.SIGTERM))
    assert cli("merge", "one", "--out", "merged")[0] == 130
    assert {path.name for path in Path("merged").iterdir()} <= {".lock"}


def test_a_damaged_trial_is_left_out_of_a_merge_unless_another_store_has_it(cli, stores, results):
    for result in results[:2]:
        Path(f"one/epochs/trial-{result.trial_id}.parquet").write_bytes(b"")
    status, printed = cli("merge", "one", "two", "--out", "merged")
    assert status == 0 and "2 damaged files" in printed
    assert sorted(table("merged").seed) == [1, 2, 3] and table("merged", "epochs").trial_id.nunique() == 2


def test_a_repair_removes_double_rows_and_a_damaged_merged_file(cli, stores, results):
    cli("merge", "one", "--out", "merged")
    for name in SCHEMAS:
        shutil.copytree(f"two/{name}", f"merged/{name}", dirs_exist_ok=True)
    assert len(earl_ray.load("merged").accuracy) == 3 * 15
    Store("merged").repair()
    assert sorted(table("merged").seed) == [0, 1, 2, 3] and len(table("merged", "accuracy")) == 3 * 15
    Path("merged/buffer/merged.parquet").write_bytes(b"PAR1")
    assert earl_ray.load("merged").details("buffer", [results[0].trial_id]).empty
    assert "2 to run" in cli("sweep", "one.yaml", "--store", "merged", *SET, "--dry-run")[1]
    Store("merged").repair()
    assert sorted(table("merged").seed) == [2, 3] and len(table("merged", "accuracy")) == 15


def test_the_last_line_of_a_large_sweep_points_to_merge(cli, stores, monkeypatch):
    command = ["sweep", "one.yaml", "--store", "one", *SET, "--set=seed=0"]
    assert "merge" not in cli(*command)[1].replace(str(Path.cwd()), "")
    monkeypatch.setattr(sweep, "_MERGE_FROM_FILES", 2)
    assert "earl-ray merge" in cli(*command)[1].splitlines()[-1]


def test_a_store_of_format_2_opens_whole():
    """The sample is a merge of the sample of format 1."""
    first, second = (earl_ray.load(ROOT / "tests/stores" / name) for name in ("format_1", "format_2"))
    for name in ("trials", *DETAIL_TABLES, "searches"):
        assert len(second[name])
        pd.testing.assert_frame_equal(second[name], first[name], check_like=True)
    assert not second.stores[0].pass_over_damage()
