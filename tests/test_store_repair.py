"""One stray or damaged file never blocks a store."""

import shutil
from pathlib import Path

import pytest

import earl_ray
from earl_ray.model.folder import read_folder
from earl_ray.store import integrity
from earl_ray.store.schema import SCHEMAS
from earl_ray.store.store import Store
from tests.support.trials import SMALL, table, trial

SETTINGS = {**SMALL, "save_model": True}
SET = [f"--set={name}={value}" for name, value in SETTINGS.items()]
SWEEP = ["sweep", "search.yaml", "--store", "store", *SET]


@pytest.fixture(scope="module")
def whole_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("whole") / "store"
    earl_ray.run(store=path, **SETTINGS)
    return path


@pytest.fixture
def store(whole_store, tmp_path):
    (tmp_path / "search.yaml").write_text("settings: {seed: 0}")
    return Path(shutil.copytree(whole_store, tmp_path / "store"))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def set_aside(store):
    return {name.partition("/")[2]: content for name, content in contents(store / "_set_aside").items()}


def sizes(store):
    return {name: len(table(store, name)) for name in SCHEMAS if name != "searches"}


def cut(content):
    return content[: len(content) // 2]


def zeroed(content):
    return content[:60] + bytes(40) + content[100:]


def one_bit_flipped(content):
    return content[:-1] + bytes([content[-1] ^ 1])


def test_a_model_whose_weights_were_altered_is_refused(store):
    folder = store / "models" / trial().id
    assert read_folder(folder).tensors
    weights = folder / "model.safetensors"
    weights.write_bytes(one_bit_flipped(weights.read_bytes()))
    with pytest.raises(earl_ray.InputError, match="does not match its checksum"):
        read_folder(folder)


def test_readers_pass_over_strays_and_a_sweep_sets_them_aside(cli, store, whole_store):
    row_file = f"trials/trial-{trial().id}"
    row = (store / f"{row_file}.parquet").read_bytes()
    copies = (" (conflicted copy 2027-01-02)", "-LAPTOP", " 2", "2", ".sync-conflict-20270102")
    strays = {f"{row_file}{ending}.parquet": row for ending in copies}
    strays |= {"trials/Thumbs.db": b"x", "accuracy/desktop.ini": b"", "trials/old/trial-1.parquet": row}
    for name, content in strays.items():
        (store / name).parent.mkdir(exist_ok=True)
        (store / name).write_bytes(content)
    assert "1 finished" in cli("status", "store")[1]
    assert len(earl_ray.load(store).accuracy) == 15
    status, printed = cli(*SWEEP)
    assert status == 0 and "8 stray files" in printed and "0 to run" in printed and "set aside" in printed
    assert set_aside(store) == strays and sizes(store) == sizes(whole_store)
    assert "set aside" not in cli(*SWEEP)[1]


@pytest.mark.parametrize(
    ("name", "spoil", "to_run"),
    [
        ("trials/trial-{}.parquet", cut, 1),
        ("accuracy/trial-{}.parquet", cut, 1),
        ("buffer/trial-{}.parquet", zeroed, 1),
        ("epochs/trial-{}.parquet", None, 1),
        ("classes/trial-{}.parquet", None, 1),
        ("models/{}/model.safetensors", cut, 1),
        ("models/{}/model.safetensors", one_bit_flipped, 1),
        ("models/{}/model.json", cut, 1),
        ("models/{}/suspects.parquet", cut, 0),
        ("trials/columns.parquet", lambda content: b"", 0),
        ("store.json", lambda content: b"", 0),
    ],
)
def test_a_damaged_file_is_set_aside_and_its_trial_runs_again(cli, store, whole_store, name, spoil, to_run):
    name = name.format(trial().id)
    if spoil:
        (store / name).write_bytes(spoil((store / name).read_bytes()))
    else:
        (store / name).unlink()
    before = contents(store)
    assert cli("status", "store")[0] == 0
    assert all(len(frame.columns) for frame in earl_ray.load(store).values())
    status, printed = cli(*SWEEP, "--dry-run")
    assert status == 0 and name in printed and f"{to_run} to run" in printed
    assert contents(store) == before

    status, printed = cli("run", *SET, "--store", "store")
    assert status == 0 and "set aside" in printed
    assert set_aside(store).get(name) == before.get(name)
    assert sizes(store) == sizes(whole_store)
    assert not Store(str(store)).pass_over_damage() and "0 to run" in cli(*SWEEP, "--dry-run")[1]


def test_details_that_a_crash_left_without_a_row_are_set_aside(store):
    (store / f"trials/trial-{trial().id}.parquet").unlink()
    assert "5 leftover files" in Store(str(store)).repair()[0]
    assert set(sizes(store).values()) == {0} and len(set_aside(store)) == 5


def test_a_report_leaves_damaged_files_out_and_says_so(cli, store, caplog):
    for name in (f"epochs/trial-{trial().id}.parquet", f"models/{trial().id}/suspects.parquet"):
        (store / name).write_bytes(b"PAR1")
    assert cli("report", "store")[0] == 0
    assert caplog.text.count("is damaged") == 2


def test_a_damaged_buffer_is_not_exported(cli, store):
    (store / "models" / trial().id / "buffer.parquet").write_bytes(b"")
    status, printed = cli("export", "store", "--out", "model")
    assert status == 2 and "buffer.parquet is damaged" in printed


def test_a_file_is_checked_once(store, monkeypatch):
    assert not Store(str(store)).repair()
    assert not Store(str(store)).repair()
    monkeypatch.setattr(integrity, "is_whole", lambda name, file: False)
    assert not Store(str(store)).repair()
    (store / "tasks/columns.parquet").touch()
    assert "1 damaged file" in Store(str(store)).repair()[0]
