"""Finding a dataset's files and decoding them, once for each content."""

import hashlib
import shutil
import tarfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa
from filelock import FileLock
from pyarrow import fs

from earl_ray.data.dataset import Dataset, Split, fingerprint
from earl_ray.data.download import download
from earl_ray.data.layouts import LAYOUTS, MAX_BYTES, Files, Layout
from earl_ray.errors import InputError
from earl_ray.locations import cache_folder, open_location, without_credentials
from earl_ray.spec.catalog import DATASETS

_FOLDER_LEVELS = 3
_ARRAYS = ("train_pixels", "train_labels", "test_pixels", "test_labels")


def load_dataset(dataset: str, location: str | None = None) -> Dataset:
    """The decoded dataset. Its arrays are maps of cached files, which processes on one machine share."""
    if dataset == "digits":
        return _digits()
    location = location or str(download(dataset))
    try:
        layout, files = _read_files(dataset, location)
        return _decode_once(dataset, layout, files)
    except InputError:
        raise
    except (ValueError, OSError, EOFError, zlib.error, tarfile.TarError, pa.ArrowException) as error:
        raise InputError(without_credentials(f"data: cannot read {dataset} from {location}: {error}.")) from None


def _digits() -> Dataset:
    from sklearn.datasets import load_digits

    digits = load_digits()
    pixels, labels = digits.images.astype(np.uint8)[..., None], digits.target.astype(np.int64)
    # The set comes without a split: every fifth image of each class is for testing.
    is_test = np.zeros(len(labels), bool)
    for label in range(10):
        is_test[np.flatnonzero(labels == label)[2::5]] = True
    train, test = Split(pixels[~is_test], labels[~is_test]), Split(pixels[is_test], labels[is_test])
    return Dataset(train, test, fingerprint(train, test))


def _read_files(dataset: str, location: str) -> tuple[Layout, Files]:
    filesystem, path = open_location(location)
    layout, entries = _find(dataset, filesystem, path)
    if sum(entry.size for entry in entries) > MAX_BYTES:
        raise ValueError("its files are over 2 GiB, the limit for this dataset")
    files = {}
    for entry in entries:
        with filesystem.open_input_stream(entry.path, compression=None) as file:
            files[entry.base_name.lower()] = file.read()
    return layout, files


def _find(dataset: str, filesystem: fs.FileSystem, path: str) -> tuple[Layout, list[fs.FileInfo]]:
    """The files of the one nearest folder that holds a whole layout."""
    start = filesystem.get_file_info(path)
    if start.type == fs.FileType.NotFound:
        raise ValueError("there is no such file or folder. Check the path, or leave data unset to download it")
    level = [filesystem.get_file_info(fs.FileSelector(path))] if not start.is_file else [[start]]
    for depth in range(1, _FOLDER_LEVELS + 1):
        found = [match for listing in level if (match := _match(dataset, listing))]
        if len(found) > 1:
            folders = " and ".join(str(PurePosixPath(entries[0].path).parent) for _, entries in found[:2])
            raise ValueError(f"both {folders} could hold it. Name one of them")
        if found:
            return found[0]
        if depth < _FOLDER_LEVELS:
            inner = [entry.path for listing in level for entry in listing if entry.type == fs.FileType.Directory]
            level = [filesystem.get_file_info(fs.FileSelector(folder)) for folder in sorted(inner)]
    raise ValueError("expected a folder with " + ", or ".join(layout.about for layout in LAYOUTS[dataset]))


def _match(dataset: str, listing: list[fs.FileInfo]) -> tuple[Layout, list[fs.FileInfo]] | None:
    files = {entry.base_name: entry for entry in listing if entry.is_file}
    for layout in LAYOUTS[dataset]:
        if names := layout.pick(list(files)):
            return layout, [files[name] for name in names]
    return None


def _decode_once(dataset: str, layout: Layout, files: Files) -> Dataset:
    digest = hashlib.sha256()
    for name, content in files.items():
        digest.update(f"{name} {len(content)}".encode())
        digest.update(content)
    folder = cache_folder("decoded") / f"{dataset}-{digest.hexdigest()[:20]}"
    with FileLock(f"{folder}.lock"):
        if not folder.is_dir():
            train, test = layout.decode(dataset, files)
            _check(dataset, "training", train)
            _check(dataset, "test", test)
            _save(folder, train, test)
    arrays = [np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r")) for name in _ARRAYS]
    return Dataset(Split(*arrays[:2]), Split(*arrays[2:]), (folder / "fingerprint").read_text())


def _check(dataset: str, role: str, split: Split) -> None:
    facts = DATASETS[dataset]
    if split.pixels.shape != (len(split.labels), *facts.shape):
        raise ValueError(f"the {role} set has {len(split.labels)} labels for images of shape {split.pixels.shape}")
    present, wanted = set(np.unique(split.labels).tolist()), set(range(facts.classes))
    if present - wanted:
        raise ValueError(f"the {role} set has the label {min(present - wanted)}, outside 0 to {facts.classes - 1}")
    if wanted - present:
        raise ValueError(f"the {role} set has no sample of class {min(wanted - present)}")


def _save(folder: Path, train: Split, test: Split) -> None:
    partial = folder.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    for name, array in zip(_ARRAYS, (*train, *test), strict=True):
        np.save(partial / f"{name}.npy", np.ascontiguousarray(array))
    (partial / "fingerprint").write_text(fingerprint(train, test))
    partial.rename(folder)
