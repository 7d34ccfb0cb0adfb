"""Outside a store too, no command deletes or replaces what it did not write."""

import os

import pytest

from earl_ray.cache import download
from earl_ray.console.output import CsvOutput
from earl_ray.errors import InputError, SweepError
from earl_ray.model.staging import UNFINISHED, new_folder
from earl_ray.settings.dataset_facts import Download
from tests.support.files import save


def test_a_users_own_copy_of_a_dataset_in_the_caches_folder_stays(tmp_path, monkeypatch):
    def fetch(file, folder):
        save(folder / file.name, "fetched")
        save(folder / "1.jpg", "unpacked")

    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path))
    monkeypatch.setattr(download, "_fetch", fetch)
    archive = save(tmp_path / "downloads/eurosat/EuroSAT_RGB.zip", "the user's")
    folder = download.download("eurosat", [Download("EuroSAT_RGB.zip", unpack_into=".")])
    assert list(archive.parent.iterdir()) == [archive] and archive.read_text() == "the user's"
    assert (folder / "1.jpg").exists() and download.downloaded("eurosat") == folder


def test_an_export_replaces_no_file_that_was_saved_while_it_ran(tmp_path):
    with pytest.raises(SweepError, match="saved there meanwhile"), new_folder(tmp_path) as staging:
        save(staging / "model.json", "ours"), save(staging / "model.safetensors", "ours")
        theirs = [save(tmp_path / name, "the user's") for name in (f"{UNFINISHED}/notes.txt", "model.json")]
    assert {path: path.read_text() for path in tmp_path.rglob("*.*")} == dict.fromkeys(theirs, "the user's")


@pytest.mark.parametrize("make", [lambda path: path.symlink_to("unmounted/out.csv"), os.mkfifo])
def test_a_table_takes_the_place_of_no_link_or_pipe(tmp_path, make):
    make(tmp_path / "out.csv")
    with pytest.raises(InputError, match="not a plain file"):
        CsvOutput(str(tmp_path / "out.csv"), "predict")
