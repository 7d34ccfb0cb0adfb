"""One stray or damaged file never blocks a store."""

from functools import partial
from pathlib import Path

import pytest

import earl_ray
from earl_ray.model.folder import read_folder
from earl_ray.store import damage, integrity
from earl_ray.store.schema import SCHEMAS
from earl_ray.store.store import Store
from tests.support.places import Place, in_a_folder
from tests.support.trials import SMALL, table, trial

SETTINGS = {**SMALL, "save_model": True}
SET = [f"--set={name}={value}" for name, value in SETTINGS.items()]


@pytest.fixture(scope="module")
def whole_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "store"
    earl_ray.run(store=path, **SETTINGS)
    return path


@pytest.fixture
def store(whole_store, place, tmp_path):
    (tmp_path / "search.yaml").write_text("settings: {seed: 0}")
    return place.copy_in(whole_store)


def sweep(store):
    return ["sweep", "search.yaml", "--store", store, *SET]


def set_aside(store):
    return {name.partition("/")[2]: content for name, content in (store / "_set_aside").contents().items()}


def sizes(store):
    read = store.table if isinstance(store, Place) else partial(table, store)
    return {name: len(read(name)) for name in SCHEMAS if name != "searches"}


def cut(content):
    return content[: len(content) // 2]


def zeroed(content):
    return content[:60] + bytes(40) + content[100:]


def one_bit_flipped(content):
    return content[:-1] + bytes([content[-1] ^ 1])


@in_a_folder
def test_a_model_whose_weights_were_altered_is_refused(store):
    folder = Path(str(store), "models", trial().id)
    assert read_folder(folder).tensors
    weights = folder / "model.safetensors"
    weights.write_bytes(one_bit_flipped(weights.read_bytes()))
    with pytest.raises(earl_ray.InputError, match="does not match its checksum"):
        read_folder(folder)


def test_readers_pass_over_strays_and_a_sweep_sets_them_aside(cli, store, whole_store):
    row_file = f"trials/trial-{trial().id}"
    row = store.read(f"{row_file}.parquet")
    copies = (" (conflicted copy 2027-01-02)", "-LAPTOP", " 2", "2", ".sync-conflict-20270102")
    strays = {f"{row_file}{ending}.parquet": row for ending in copies}
    strays |= {"trials/Thumbs.db": b"x", "accuracy/desktop.ini": b"", "trials/old/trial-1.parquet": row}
    for name, content in strays.items():
        store.write(name, content)
    printed = cli("status", store)[1]
    assert "1 finished" in printed and "8 stray files" in printed
    assert len(earl_ray.load(str(store)).accuracy) == 15
    status, printed = cli(*sweep(store))
    assert status == 0 and "8 stray files" in printed and "0 to run" in printed and "set aside" in printed
    assert set_aside(store) == strays and sizes(store) == sizes(whole_store)
    assert "set aside" not in cli(*sweep(store))[1]


def test_a_repair_leaves_a_users_own_models_where_they_are(store):
    names = ["models/config.json", "models/bert/model.json", "models/bert/model.safetensors"]
    for name in [*names, f"models/{trial().id}/notes.json"]:
        store.write(name, b"// not what the name says")
    before = store.names()
    assert not Store(str(store)).repair() and store.names() == before


FAULTS = [
    ("trials/trial-{}.parquet", cut, 1),
    ("epochs/trial-{}.parquet", None, 1),
    ("models/{}/model.safetensors", one_bit_flipped, 1),
    ("store.json", lambda content: b"", 0),
    ("accuracy/trial-{}.parquet", cut, 1),
    ("buffer/trial-{}.parquet", zeroed, 1),
    ("classes/trial-{}.parquet", None, 1),
    ("models/{}/model.safetensors", cut, 1),
    ("models/{}/model.json", cut, 1),
    ("models/{}/suspects.parquet", cut, 0),
    ("trials/columns.parquet", lambda content: b"", 0),
]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "name", "spoil", "to_run"),
    # The first four have every way in which a repair reads and moves files.
    [("folder", *fault) for fault in FAULTS] + [(bucket, *fault) for bucket in ("s3", "gcs") for fault in FAULTS[:4]],
    indirect=["place"],
)
def test_a_damaged_file_is_set_aside_and_its_trial_runs_again(cli, store, whole_store, name, spoil, to_run):
    name = name.format(trial().id)
    if spoil:
        store.write(name, spoil(store.read(name)))
    else:
        store.delete(name)
    before = store.contents()
    status, printed = cli("status", store)
    # It checks weights only by their length.
    assert status == 0 and (name in printed) == (spoil is not one_bit_flipped)
    assert all(len(frame.columns) for frame in earl_ray.load(str(store)).values())
    status, printed = cli(*sweep(store), "--dry-run")
    assert status == 0 and name in printed and f"{to_run} to run" in printed
    assert store.contents() == before

    status, printed = cli("run", *SET, "--store", store)
    assert status == 0 and "set aside" in printed
    assert set_aside(store).get(name) == before.get(name)
    assert sizes(store) == sizes(whole_store)
    assert not Store(str(store)).pass_over_damage() and "0 to run" in cli(*sweep(store), "--dry-run")[1]


def test_details_that_a_crash_left_without_a_row_are_set_aside(store, monkeypatch):
    store.delete(f"trials/trial-{trial().id}.parquet")
    if not store.is_local:
        # In a bucket, another sweep may be storing the trial.
        assert not Store(str(store)).repair()
        monkeypatch.setattr(damage, "_LONGEST_COMMIT_SECONDS", -1)
    assert "5 leftover files" in Store(str(store)).repair()[0]
    assert set(sizes(store).values()) == {0} and len(set_aside(store)) == 5


@in_a_folder
def test_a_report_leaves_damaged_and_missing_files_out_and_says_so(cli, store, caplog):
    for name in (f"epochs/trial-{trial().id}.parquet", f"models/{trial().id}/suspects.parquet"):
        store.write(name, b"PAR1")
    store.delete(f"buffer/trial-{trial().id}.parquet")
    assert cli("report", store)[0] == 0
    assert caplog.text.count("is damaged") == 2 and caplog.text.count("is missing") == 1


def test_a_damaged_buffer_is_not_exported(cli, store):
    store.write(f"models/{trial().id}/buffer.parquet", b"")
    status, printed = cli("export", store, "--out", "model")
    assert status == 2 and "buffer.parquet is damaged" in printed


def test_a_file_is_checked_once(store, monkeypatch):
    assert not Store(str(store)).repair()
    assert not Store(str(store)).repair()
    monkeypatch.setattr(integrity, "is_whole", lambda *arguments: False)
    assert not Store(str(store)).repair()
    store.write("tasks/columns.parquet", b"changed")
    assert "1 damaged file" in Store(str(store)).repair()[0]
