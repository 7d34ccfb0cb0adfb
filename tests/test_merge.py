"""`earl-ray merge`, and the stores that it writes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import earl_ray
from earl_ray.console import sweep
from earl_ray.results import merge
from earl_ray.store import new_store
from earl_ray.store.schema import DETAIL_TABLES, SCHEMAS, TrialResult
from earl_ray.store.store import Store
from tests.support.places import in_a_folder
from tests.support.trials import ROOT, SMALL, run, trial

SET = [f"--set={name}={value}" for name, value in SMALL.items()]
KILLED_MERGE = """
import os, signal, sys
from earl_ray.cli import main
from earl_ray.store import new_store
new_store.write_marker = lambda *arguments: os.kill(os.getpid(), signal.SIGKILL)
main(["merge", *sys.argv[1:]])
"""


@pytest.fixture(scope="module")
def results():
    return [run(seed=seed, save_model=seed == 0) for seed in range(4)]


@pytest.fixture(scope="module")
def sources(results, tmp_path_factory):
    """Seed 1 is finished in both stores, seed 2 in the second only, and seed 3 in neither."""
    folder = tmp_path_factory.mktemp("sources")
    held = {
        "one": [results[0], results[1], trial(seed=2).failure("boom")],
        "two": [results[1], results[2], trial(seed=3).failure("boom")],
    }
    for name, own in held.items():
        (store := Store(str(folder / name))).prepare()
        for result in own:
            store.commit(result, name)
    return folder


@pytest.fixture
def one(sources, place):
    return (place / "one").copy_in(sources / "one")


@pytest.fixture
def two(sources):
    """It stays in a folder, and is only read."""
    return sources / "two"


@pytest.fixture
def out(place, tmp_path, monkeypatch):
    monkeypatch.setattr(merge, "_TRIALS_PER_ROW_GROUP", 2)
    (tmp_path / "one.yaml").write_text("grid: {seed: [0, 1, 2]}")
    return place / "merged"


def in_order(frame):
    keys = [name for name in ("trial_id", "search") if name in frame]
    return frame.sort_values(keys, kind="stable", ignore_index=True)


@pytest.mark.slow
def test_a_merged_store_holds_what_its_sources_do_in_one_file_a_table(cli, one, two, out, results):
    status, printed = cli("merge", one, two, "--out", out)
    assert (status, printed) == (0, f"Merged 4 trials into {Store(str(out)).address}\n") and "secret" not in printed
    sources, merged = earl_ray.load(str(one), two), earl_ray.load(str(out))
    for name in SCHEMAS:
        assert (out / name).names() == {"columns.parquet", "merged.parquet"}
        pd.testing.assert_frame_equal(in_order(out.table(name)), in_order(sources[name]))
        pd.testing.assert_frame_equal(in_order(merged[name]), in_order(sources[name]))
    assert len(merged.accuracy) == 3 * 15 and len(merged.searches) == 6
    some = [results[2].trial_id, results[0].trial_id]
    pd.testing.assert_frame_equal(merged.details("buffer", some), sources.details("buffer", some))
    assert {name: merged.stores[0].kept(some[1], name) for name in results[0].files} == results[0].files
    assert json.loads(out.read("store.json")) == {"format": 2}
    assert "not empty" in cli("merge", two, "--out", out)[1]


def test_a_merged_store_takes_further_sweeps_and_can_be_merged_again(cli, sources, two, out, place, results):
    cli("merge", sources / "one", two, "--out", out)
    status, printed = cli("sweep", "one.yaml", "--store", out, *SET)
    assert status == 0 and "3 trials, 0 to run" in printed and "set aside" not in printed
    store = Store(str(out))
    store.commit(trial(seed=1).failure("late"), "one")
    store.commit(results[3], "two")
    store.link("one", results[0].trial_id, "study")
    assert cli("merge", out, "--out", place / "again")[0] == 0
    assert (place / "again/requests").contents() == (out / "requests").contents() != {}
    for each in (out, place / "again"):
        assert each.table().status.tolist() == ["finished"] * 4
        assert each.table("accuracy").trial_id.value_counts().tolist() == [15] * 4
        assert len(links := each.table("searches")) == 6 and links.study_id.count() == 1


@in_a_folder
def test_only_and_without_choose_the_trials(cli, one, two, out, results):
    options = ["--only", "status=finished", "--only", "seed=0,2,3", "--without", results[0].trial_id[:8]]
    assert cli("merge", one, two, "--out", out, *options)[0] == 0
    assert all(set(out.table(name).trial_id) == {results[2].trial_id} for name in SCHEMAS.keys() - {"anytime"})
    assert not (out / "models").names()


@in_a_folder
def test_own_settings_come_along_only_with_their_trials(cli, one, two):
    Store(str(one)).commit(TrialResult(trial(seed=9).row("failed", q=0.5, own_settings="q")))
    cli("merge", one, two, "--out", "with")
    cli("merge", one, two, "--out", "without", "--without", trial(seed=9).id)
    assert Store("with").row(trial(seed=9).id)["q"] == 0.5 and "q" not in Store("with").row(trial().id)
    assert "q" not in pd.read_parquet("without/trials")


def test_a_bad_merge_is_refused_and_writes_nothing(cli, one, place):
    place.write("file", b"the user's")
    before = place.names()
    for target, options, message in [
        ("file", [], "cannot use"),
        ("one/inside", [], "never changed"),
        ("merged", ["--without", "xyz"], "No trial has the id xyz"),
        ("merged", ["--only", "seed=7"], "No trial has seed=7"),
    ]:
        status, printed = cli("merge", one, "--out", place / target, *options)
        assert status == 2 and message in printed and place.names() == before


@pytest.mark.parametrize(
    "names",
    [
        ["models/best/weights.pt", "trials/2026/notes.txt"],
        ["photos/cats/1.jpg"],
        ["unfinished-merge.txt", "models/best.pt"],
        [".lock"],
    ],
)
def test_a_merge_leaves_a_place_with_a_users_files_as_it_is(cli, two, out, names):
    for name in names:
        out.write(name, b"the user's")
    status, printed = cli("merge", two, "--out", out)
    assert status == 2 and "not empty" in printed
    assert out.names() <= set(names) and all(out.read(name) == b"the user's" for name in names)


@pytest.mark.slow
def test_a_killed_merge_is_no_store_and_only_its_own_files_go_when_it_runs_again(cli, sources, two, out):
    killed = subprocess.run([sys.executable, "-c", KILLED_MERGE, sources / "one", "--out", str(out)], check=False)
    assert killed.returncode == -signal.SIGKILL
    for command in (["status", out], ["sweep", "one.yaml", "--store", out]):
        status, printed = cli(*command)
        assert status == 2 and "has not ended" in printed
    out.write("models/mine.pt", b"the user's")
    assert "it has models/mine.pt" in cli("merge", two, "--out", out)[1]
    out.delete("models/mine.pt")
    out.write(f"trials/.{'0' * 32}.tmp", b"a write that was cut off")
    assert cli("merge", two, "--out", out)[0] == 0
    assert len(out.table()) == 3 and not (out / "models").names() and len((out / "trials").names()) == 2


def test_a_terminated_merge_removes_what_it_wrote_and_nothing_else(cli, sources, out, monkeypatch):
    def terminate(files):
        out.write("models/mine.pt", b"saved meanwhile")
        os.kill(os.getpid(), signal.SIGTERM)

    monkeypatch.setattr(new_store, "write_marker", terminate)
    assert cli("merge", sources / "one", "--out", out)[0] == 130
    assert out.contents() == {"models/mine.pt": b"saved meanwhile"}
    assert not out.is_local or {path.name for path in Path(str(out)).iterdir()} <= {".lock", "models"}


@pytest.mark.parametrize("place", ["gcs"], indirect=True)
def test_a_merge_that_another_has_overtaken_in_a_bucket_deletes_nothing(cli, sources, two, out, monkeypatch):
    def overtaken(*arguments):
        monkeypatch.setattr(merge, "_write_details", write_details)
        assert cli("merge", two, "--out", out)[0] == 0
        raise OSError("no route")

    write_details = merge._write_details
    monkeypatch.setattr(merge, "_write_details", overtaken)
    assert cli("merge", sources / "one", "--out", out)[0] == 1
    assert sorted(earl_ray.load(str(out)).trials.seed) == [1, 2, 3]


def test_a_damaged_trial_is_left_out_of_a_merge_unless_another_store_has_it(cli, one, two, results):
    for result in results[:2]:
        one.write(f"epochs/trial-{result.trial_id}.parquet", b"")
    status, printed = cli("merge", one, two, "--out", "merged")
    merged = earl_ray.load("merged")
    assert status == 0 and "2 damaged files" in printed
    assert sorted(merged.trials.seed) == [1, 2, 3] and merged.epochs.trial_id.nunique() == 2


def test_a_repair_removes_double_rows_and_a_damaged_merged_file(cli, sources, two, out, results):
    cli("merge", sources / "one", "--out", out)
    for name in SCHEMAS:
        (out / name).copy_in(two / name)
    assert len(earl_ray.load(str(out)).accuracy) == 3 * 15
    Store(str(out)).repair()
    assert sorted(out.table().seed) == [0, 1, 2, 3] and len(out.table("accuracy")) == 3 * 15
    out.write("buffer/merged.parquet", b"PAR1")
    assert earl_ray.load(str(out)).details("buffer", [results[0].trial_id]).empty
    assert "2 to run" in cli("sweep", "one.yaml", "--store", out, *SET, "--dry-run")[1]
    Store(str(out)).repair()
    assert sorted(out.table().seed) == [2, 3] and len(out.table("accuracy")) == 15


@in_a_folder
@pytest.mark.parametrize("fault", ["damaged", "missing"])
@pytest.mark.parametrize("name", ["trials", "accuracy"])
def test_status_and_load_name_a_merged_file_that_is_cut_or_gone(cli, two, out, caplog, name, fault):
    cli("merge", two, "--out", out)
    assert "repairs" not in cli("status", out)[1]
    file = f"{name}/merged.parquet"
    out.write(file, out.read(file)[:500]) if fault == "damaged" else out.delete(file)
    status, printed = cli("status", out)
    assert status == 0 and f"1 {fault} file: {file}" in printed and "0 finished" in printed and not caplog.text
    assert earl_ray.load(str(out)).accuracy.empty and caplog.text.count(f"{file} is {fault}") == 1


@in_a_folder
def test_the_last_line_of_a_large_sweep_points_to_merge(cli, one, out, monkeypatch):
    command = ["sweep", "one.yaml", "--store", one, *SET, "--set=seed=0"]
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
