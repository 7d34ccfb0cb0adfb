import json
import multiprocessing
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

import earl_ray
from earl_ray.console.text import label
from earl_ray.store import files, tables
from earl_ray.store.schema import DETAIL_TABLES, SCHEMAS, TrialResult
from earl_ray.store.store import Store
from tests.support.places import in_a_folder
from tests.support.trials import ROOT, SMALL, run, table, trial


@pytest.fixture(scope="module")
def result():
    return run()


@pytest.fixture
def store(place):
    (store := Store(str(place))).prepare()
    return store


@pytest.fixture
def no_waiting(monkeypatch):
    monkeypatch.setattr(Store.commit.retry, "sleep", lambda seconds: None)


def renamed(result, trial_id, **columns):
    details = {
        name: rows.set_column(0, "trial_id", pa.array([trial_id] * len(rows))) for name, rows in result.details.items()
    }
    return TrialResult({**result.row, "trial_id": trial_id, **columns}, details)


def test_pandas_reads_every_table_before_and_after_a_trial(store, place, result):
    assert {name: list(place.table(name)) for name in SCHEMAS} == {name: SCHEMAS[name].names for name in SCHEMAS}
    store.commit(result, "mine")
    store.commit(trial(seed=1).failure("boom"), "mine")
    sizes = {name: len(place.table(name)) for name in SCHEMAS}
    expected = {"trials": 2, "accuracy": 15, "tasks": 5, "epochs": 20, "classes": 10, "searches": 2}
    assert {name: sizes[name] for name in expected} == expected
    assert set(result.row) <= set(SCHEMAS["trials"].names)
    for name, frame in earl_ray.load(str(place)).items():
        pd.testing.assert_frame_equal(frame, place.table(name))


def test_a_failure_never_replaces_a_success_and_a_success_replaces_a_failure(store, place, result):
    for commit, status in [
        (trial().failure("first"), "failed"),
        (result, "finished"),
        (trial().failure("late"), "finished"),
    ]:
        store.commit(commit)
        assert place.table().status.tolist() == [status]


@in_a_folder
@pytest.mark.parametrize("failing", ["epochs", "trials"])
def test_a_write_that_keeps_failing_leaves_no_trial_and_no_torn_table(store, result, monkeypatch, no_waiting, failing):
    attempts, rename = [], Path.replace

    def full_disk(path, target):
        if path.parent.name != failing:
            return rename(path, target)
        attempts.append(path)
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Path, "replace", full_disk)
        store.commit(result, "mine")
    assert len(attempts) == 6 and not any(path.exists() for path in attempts)
    assert len(table(store.address, "accuracy")) == 15 and table(store.address).empty
    assert all(frame.empty for frame in earl_ray.load(store.address).values())
    store.commit(result, "mine")
    assert len(earl_ray.load(store.address).accuracy) == len(table(store.address, "accuracy")) == 15


@in_a_folder
def test_a_write_that_fails_for_a_while_is_retried(store, result, monkeypatch, no_waiting):
    failures, write = [OSError("down")] * 3, files.write_atomically

    def flaky(path, content):
        if failures:
            raise failures.pop()
        write(path, content)

    monkeypatch.setattr(files, "write_atomically", flaky)
    store.commit(result)
    assert table(store.address).status.tolist() == ["finished"]


def write_many(address, result, fails):
    (store := Store(address)).prepare()
    for number in range(40):
        row = renamed(result, f"{number:020}")
        store.commit(TrialResult({**row.row, "status": "failed"}) if fails else row, "shared")


@in_a_folder
def test_writers_at_once_leave_no_duplicate_and_never_disturb_a_reader_or_a_repair(store, result):
    context = multiprocessing.get_context("fork")
    writers = [
        context.Process(target=write_many, args=(store.address, result, fails)) for fails in (True, False, False)
    ]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        assert not Store(store.address).repair()
        finished = table(store.address).query("status == 'finished'").trial_id
        assert (table(store.address, "accuracy").trial_id.value_counts()[finished] == 15).all()
    assert [writer.exitcode for writer in writers] == [0, 0, 0]
    assert table(store.address).status.tolist() == ["finished"] * 40
    assert len(table(store.address, "searches")) == 40


def test_a_column_of_a_later_release_is_seen_whichever_file_comes_first(store, place, result, monkeypatch):
    store.commit(renamed(result, "0" * 20))
    with monkeypatch.context() as later:
        later.setitem(SCHEMAS, "trials", SCHEMAS["trials"].append(pa.field("warm_up", pa.int64())))
        store.prepare()
        store.commit(renamed(result, "5" * 20, warm_up=3))
    store.prepare()
    store.commit(renamed(result, "f" * 20))
    assert place.table().warm_up.fillna(-1).tolist() == [-1, 3, -1]
    assert earl_ray.load(str(place)).trials.warm_up.fillna(-1).tolist() == [-1, 3, -1]


def test_a_store_of_format_1_opens_whole_and_takes_further_trials(tmp_path):
    shutil.copytree(ROOT / "tests" / "stores" / "format_1", tmp_path / "old")
    before = {name: table(tmp_path / "old", name) for name in ("trials", *DETAIL_TABLES, "searches")}
    earl_ray.run(store=tmp_path / "old", **SMALL)
    results = earl_ray.load(tmp_path / "old")
    assert len(results.trials) == 2 and json.loads((tmp_path / "old/store.json").read_text()) == {"format": 1}
    assert results.classes.trial_id.nunique() == 1 and not Store(str(tmp_path / "old")).repair()
    results = results.only(trial_id=before["trials"].trial_id[0])
    for name, old in before.items():
        assert len(old)
        pd.testing.assert_frame_equal(results[name][old.columns], old)


def test_the_local_copy_of_a_large_table_follows_every_change(store, place, result, monkeypatch):
    monkeypatch.setattr(tables, "COPY_FROM_FILES", 1)
    store.commit(trial().failure("at first"))
    store.commit(renamed(result, "1"))
    store.commit(renamed(result, "2"))
    assert len(earl_ray.load(str(place)).trials) == 3
    store.commit(result)
    store.files.delete("trials/trial-1.parquet")
    store.commit(renamed(result, "3"))
    read, scan = [], tables.TableReader._scan

    def counting_scan(reader, entries, schema):
        read.extend(entries)
        return scan(reader, entries, schema)

    monkeypatch.setattr(tables.TableReader, "_scan", counting_scan)
    for _ in range(2):
        pd.testing.assert_frame_equal(earl_ray.load(str(place)).trials, place.table())
    assert len(read) == 2


def test_a_newer_format_and_a_foreign_folder_are_refused(place):
    place.write("newer/store.json", json.dumps({"format": 99}).encode())
    with pytest.raises(earl_ray.InputError, match="Upgrade"):
        earl_ray.load(str(place / "newer"))
    place.write("project/searches/old/mine.yaml", b"grid: {}")
    with pytest.raises(earl_ray.InputError, match="not a store"):
        earl_ray.run(store=str(place / "project"))


def test_files_behave_alike_everywhere(place):
    own, large = files.Files(str(place)), bytes(range(256)) * 3000
    contents = {"a/b/large": large, "a/bc/empty": b"", "a/é +%.txt": b"text", "ab/.hidden": b"x"}
    for name, content in contents.items():
        own.write(name, content)
    assert {name: own.read(name) for name in own.walk()} == contents == place.contents()
    assert own.folders("a") == ["b", "bc"] and [entry.base_name for entry in own.listing("a")] == ["é +%.txt"]
    assert own.read("none") is None and own.folders("none") == [] and own.exists("a/b") and not own.exists("a/b/l")
    for _ in range(2):
        own.move("a/b/large", "c/large")
        own.delete("a/bc/empty")
    assert place.contents() == {"c/large": large, "a/é +%.txt": b"text", "ab/.hidden": b"x"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("s3://KEY:se/cr+et@bucket/store?region=eu", "s3://bucket/store?region=eu"),
        ("s3://k:se@cret@bucket/run@2/x", "s3://bucket/run@2/x"),
        ("abfs://box/store?sv=1&sig=abc%3D&x=1", "abfs://box/store?sv=1&sig=hidden&x=1"),
        ("https://TOKEN@host/x.npz?api-key=abc", "https://host/x.npz?api-key=hidden"),
        (
            "https://b/x?X-Amz-Credential=a&X-Amz-Signature=b",
            "https://b/x?X-Amz-Credential=hidden&X-Amz-Signature=hidden",
        ),
        ("abfs://box@account/store", "abfs://box@account/store"),
        ("Cannot open s3://KEY:p%40ss@bucket: no", "Cannot open s3://bucket: no"),
        ("s3://bucket/a@b?endpoint_override=127.0.0.1:9000", "s3://bucket/a@b?endpoint_override=127.0.0.1:9000"),
    ],
)
def test_credentials_are_cut_from_addresses_and_rows(text, shown):
    assert label({"data": text}, ["data"]) == f"data={shown}"
    row = replace(trial(), settings=replace(trial().settings, data=text)).failure(OSError(text)).row
    assert (row["data"], row["error"]) == (shown, f"OSError: {shown}")


def test_run_stores_a_failure_and_status_names_it(cli, monkeypatch):
    from earl_ray.learn.loop import Learner

    assert cli("run", *(f"--set={name}={value}" for name, value in SMALL.items()), "--store", "store")[0] == 0
    monkeypatch.setattr(Learner, "learn", lambda *arguments: 1 / 0)
    status, output = cli("run", "--store", "store")
    assert status == 1 and "ZeroDivisionError" in output and "Traceback" not in output
    output = cli("status", "store")[1]
    assert "1 finished, 0 running, 1 failed" in output and "ZeroDivisionError" in output
