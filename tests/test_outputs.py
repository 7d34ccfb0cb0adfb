"""What `--out` may replace, and what a command that is cut off leaves behind."""

import os
import resource
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pytest

import earl_ray
from earl_ray.cli import main
from earl_ray.console.output import CsvOutput
from earl_ray.model.staging import new_folder
from tests.support.files import class_folders, measurements, save

KILLED_EXPORT = """
import os, signal, torch
from earl_ray.cli import main
torch.export.export = lambda *arguments, **options: os.kill(os.getpid(), signal.SIGKILL)
main(["export", {store!r}, "--out", "model"])
"""


@contextmanager
def files_limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.fixture(scope="module")
def commands(tmp_path_factory):
    """Each command's arguments up to `--out`."""
    root = tmp_path_factory.mktemp("trained")
    data = save(root / "data.csv", measurements().to_csv())
    store, model = str(root / "store"), str(root / "model")
    earl_ray.run(store=store, dataset="custom", data=data, epochs=1, save_model=True)
    assert main(["export", store, "--out", model]) == 0
    return {
        "audit": ["audit", store],
        "export": ["export", store],
        "predict": ["predict", model, data],
        "update": ["update", model, data, "--set", "epochs=1"],
    }


@pytest.mark.parametrize("command", ["audit", "predict"])
def test_a_csv_is_replaced_only_until_the_user_edits_it(cli, commands, command):
    for _ in range(2):
        assert cli(*commands[command], "--out", "out.csv")[0] == 0
    edited = "".join(Path("out.csv").read_text().splitlines(keepends=True)[:-1])
    Path("out.csv").write_text(edited)
    status, printed = cli(*commands[command], "--out", "out.csv")
    assert status == 2 and "edited" in printed
    assert Path("out.csv").read_text() == edited


def test_a_csv_saved_while_the_command_runs_is_kept(tmp_path):
    output = CsvOutput(str(tmp_path / "out.csv"), "audit")
    output.path.write_text("mine")
    with pytest.raises(earl_ray.InputError, match="would be lost"):
        output.write(pd.DataFrame({"a": [1]}))
    assert output.path.read_text() == "mine"


@pytest.mark.slow
def test_a_killed_export_hides_nothing_and_the_same_command_clears_what_it_left(cli, commands, tmp_path):
    code = KILLED_EXPORT.format(store=commands["export"][1])
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == -signal.SIGKILL
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    assert not list(tmp_path.rglob(".*")) and not Path("model/model.json").exists()
    assert cli(*commands["export"], "--out", "model", "--without-buffer")[0] == 0
    assert {path.name for path in Path("model").rglob("*")} == {"model.json", "model.safetensors", "model.pt2"}


@pytest.mark.parametrize("command", ["export", "update"])
def test_a_terminated_command_leaves_nothing(cli, commands, tmp_path, monkeypatch, command):
    monkeypatch.setattr("torch.export.export", lambda *arguments, **options: os.kill(os.getpid(), signal.SIGTERM))
    assert cli(*commands[command], "--out", "model")[0] == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["export", "update"])
@pytest.mark.parametrize("failing", ["model.json", "model.pt2"])
def test_a_full_disk_gives_a_message_and_leaves_nothing(cli, commands, tmp_path, command, failing):
    room = Path(commands["predict"][1], failing).stat().st_size - 1000
    with files_limited_to(room):
        status, printed = cli(*commands[command], "--out", "model")
    assert status == 1 and "Nothing was written to model" in printed and "File too large" in printed
    assert not list(tmp_path.iterdir())


def test_a_disk_that_fills_while_images_are_decoded_is_not_blamed_on_them(cli, tmp_path):
    photos = class_folders(tmp_path / "photos", ["x", "y"], each=10)
    earl_ray.run(store="store", dataset="custom", data=photos, epochs=1, save_model=True)
    assert cli("export", "store", "--out", "model")[0] == 0
    with files_limited_to(1000):
        status, printed = cli("update", "model", photos, "--out", "updated")
    assert status == 1 and "Nothing was written to updated" in printed


def test_two_commands_cannot_fill_one_folder(tmp_path):
    with new_folder(tmp_path / "model") as folder:
        (folder / "model.json").write_text("first")
        with pytest.raises(earl_ray.InputError, match="another command"), new_folder(tmp_path / "model"):
            pass
    assert (tmp_path / "model/model.json").read_text() == "first"
