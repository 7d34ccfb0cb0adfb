"""Whatever happens to the cache, a trial reads what it would read without one."""

import functools
import hashlib
import http.server
import io
import os
import shutil
import tarfile
import threading

import numpy as np
import pytest

import earl_ray
from earl_ray.cache import checksums, download
from earl_ray.cache.folders import made_once
from earl_ray.cache.vectors import KEY_TYPE, Content, computed_once
from earl_ray.datasets.sources import load_dataset
from tests.support.files import class_folders, gathered, save


def overwrite(path, start, stop):
    """Zero a share of the file, and keep its size and its time of modification."""
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(int(start * before.st_size))
        file.write(bytes(int((stop - start) * before.st_size)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


DAMAGES = {
    "zeroed_end": lambda path: overwrite(path, 0.5, 1),
    "zeroed_start": lambda path: overwrite(path, 0, 0.5),
    "truncated": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "deleted": lambda path: path.unlink(),
}
each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock")


def assert_survives(damage, folder, read):
    """Damage each file of the folder in turn."""
    expected, files = read(), files_in(folder)
    assert files
    for path in files:
        damage(path)
        assert read() == expected, path


@each_damage
def test_damaged_features_are_computed_again(cache, damage):
    rows = np.arange(3000)
    right = np.stack([rows + 1, -rows], 1).astype(np.float32)
    assert_survives(damage, cache, lambda: computed_once("f", 3000, rows, lambda: right.__getitem__).tobytes())


def doubled(name, numbers, computed, function="double"):
    """The cached doubles of these numbers. Those that had to be computed are added to `computed`."""

    def compute(ids):
        computed.extend(numbers[ids].tolist())
        return 2.0 * numbers[ids, None]

    content = Content(function, lambda ids: numbers[ids].astype(KEY_TYPE))
    return computed_once(name, len(numbers), np.arange(len(numbers)), lambda: compute, content)[:, 0].tolist()


def test_rows_are_reused_by_their_content_from_any_entry_of_the_same_function():
    doubled("first", np.arange(1500), [])
    doubled("second", np.arange(1500, 2000), [])
    mixed, computed = np.array([1999, 5000, 3, 1500, 3, 1200, 6000]), []
    assert doubled("third", mixed, computed) == (2 * mixed).tolist() and computed == [5000, 6000]
    doubled("fourth", mixed, computed := [], function="other")
    assert set(computed) == set(mixed)


@each_damage
def test_damaged_rows_are_not_reused(cache, damage):
    numbers, names = np.arange(1, 300), iter("abc")
    for file in ("values.npy", "checksums.npy", "keys-double.npy"):
        shutil.rmtree(cache, ignore_errors=True)
        doubled("source", numbers, [])
        damage(next(cache.rglob(file)))
        assert doubled(next(names), numbers[::-1], []) == (2 * numbers[::-1]).tolist()


def test_only_the_damaged_rows_of_features_are_computed_again(cache):
    computed, rows = [], np.arange(1000)

    def compute(ids):
        computed.extend(ids.tolist())
        return np.ones((len(ids), 4))

    computed_once("f", 1000, rows, lambda: compute)
    np.load(next(cache.rglob("values.npy")), mmap_mode="r+")[7, 2] = 0
    computed.clear()
    assert computed_once("f", 1000, rows, lambda: compute).all() and computed == [7]


@each_damage
def test_damaged_images_surveys_and_hashes_are_made_again(tmp_path, cache, tiny, damage):
    class_folders(tmp_path / "data", ["a", "b"])

    def read():
        assets = gathered(dataset="custom", data=tmp_path / "data", backbone=tiny("test_vit"))[1]
        splits = assets.dataset.train, assets.dataset.test
        return assets.fingerprints, [split.inputs.take(np.arange(len(split.labels))).tobytes() for split in splits]

    assert_survives(damage, cache, read)
    assert {path.name for path in cache.iterdir()} == {"decoded", "sample_hashes", "surveys", "weight_hashes"}


@each_damage
def test_a_damaged_unpacked_dataset_is_unpacked_again(tmp_path, cache, damage):
    records = np.random.default_rng(0).integers(256, size=(100, 3074), dtype=np.uint8)
    records[:, 1] = np.arange(100)
    for name in ("train.bin", "test.bin"):
        save(tmp_path / "data" / name, records.tobytes())

    def read():
        dataset = load_dataset("cifar100", str(tmp_path / "data"))
        splits = dataset.train, dataset.test
        return dataset.fingerprint, [(split.inputs.tobytes(), split.labels.tolist()) for split in splits]

    assert_survives(damage, cache, read)


def test_a_large_folder_is_read_only_when_it_has_changed(monkeypatch):
    monkeypatch.setattr(checksums, "ALWAYS_READ_BYTES", 10)
    made, reads, crc32 = [], [], checksums.crc32_of
    monkeypatch.setattr(checksums, "crc32_of", lambda file: reads.append(1) or crc32(file))

    def copied():
        return made_once("weights", "w", lambda folder: made.append(save(folder / "model", b"x" * 100))) / "model"

    def change(action):
        """File times are coarse, so the action is repeated until it shows."""
        before = path.stat().st_ctime_ns
        while path.stat().st_ctime_ns == before:
            action()

    path = copied()
    copied()
    assert (len(made), len(reads)) == (1, 1)
    change(path.touch)
    copied(), copied()
    assert (len(made), len(reads)) == (1, 2)
    change(lambda: overwrite(path, 0.5, 1))
    assert copied().read_bytes() == b"x" * 100 and len(made) == 2


def tar_of(files):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(text)
            archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder of a local server that has a dataset's plain file and its archive."""
    folder = tmp_path / "served"
    save(folder / "labels.bin", b"labels")
    save(folder / "images.tar", tar_of({"a/1.jpg": b"one", "a/2.jpg": b"two"}))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        base = f"http://127.0.0.1:{server.server_port}/"
        files = [
            download.Download(base + "labels.bin", hashlib.md5(b"labels").hexdigest()),
            download.Download(base + "images.tar", unpack_into="."),
        ]
        monkeypatch.setitem(SERVED, "files", files)
        yield folder
        server.shutdown()


# Filled in by `served`.
SERVED = {}


def downloaded_content():
    return [
        path.read_bytes() for path in files_in(download.download("some", **SERVED)) if not path.name.startswith(".")
    ]


@each_damage
def test_a_damaged_download_is_fetched_again(cache, served, damage):
    assert_survives(damage, cache, downloaded_content)


def test_a_file_with_its_official_checksum_is_not_fetched_again(cache, served):
    expected = downloaded_content()
    (served / "labels.bin").unlink()
    (cache / "downloads/some/a/1.jpg").unlink()
    assert download.downloaded("some") is None and downloaded_content() == expected


def test_an_archive_unpacks_as_on_python_3_11_0(served, monkeypatch):
    unpack, extract = shutil.unpack_archive, tarfile.TarFile.extractall
    monkeypatch.setattr(shutil, "unpack_archive", lambda name, folder: unpack(name, folder))
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path: extract(self, path))
    assert downloaded_content() == [b"one", b"two", b"labels"]


def test_an_archive_writes_nothing_outside_its_folder(cache, served):
    save(served / "images.tar", tar_of({"../outside": b"x"}))
    with pytest.raises(earl_ray.InputError, match="would lie outside"):
        download.download("some", **SERVED)
    assert not (cache / "downloads/outside").exists()
