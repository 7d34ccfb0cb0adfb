"""Hugging Face datasets, as the table files that hold their splits. The `datasets` library is never imported.

A cloned repository has such files. Arrow data, from `save_to_disk` or in memory, is copied once into Parquet files in
the cache, from which images are read a few at a time.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import yaml
from pyarrow import fs

from earl_ray.cache.folders import made_once
from earl_ray.datasets.layout import in_shard_order, named
from earl_ray.datasets.own.labelled import TEST, TRAIN, VALIDATION
from earl_ray.files.directory import Directory
from earl_ray.locations import cache_folder
from earl_ray.plurals import listed
from earl_ray.settings.identity import digest
from earl_ray.tables.reading import hugging_face_features, is_table

_CARD, _SPLITS, _STATE = "README.md", "dataset_dict.json", "state.json"
_MOST_METADATA_BYTES = 2**24
# What git leaves in a large file's place where Git LFS is not installed.
_LFS_POINTER = b"version https://git-lfs"
# A card's patterns are matched this many folders deep.
_FOLDER_LEVELS = 4
# A dataset in memory is read in pieces of about this size.
_BYTES_AT_ONCE = 2**25

# Gives a split's rows, a few at a time, anew at each call.
Batches = Callable[[], Iterable[pa.Table]]


class SplitFiles(NamedTuple):
    """The table files to train and to test on."""

    directory: Directory
    train: list[str]
    test: list[str]
    unused_splits: list[str]
    # Where no column is named label: the only one that holds classes, if there is just one.
    label_column: str | None


def folder_files(directory: Directory, names: list[str]) -> SplitFiles | None:
    """The files of the dataset in this folder, which holds `names`. None if it is no Hugging Face dataset of tables."""
    if _SPLITS in names:
        return _saved(directory, {split: f"{split}/" for split in _listed_in(directory, _SPLITS, "splits")})
    if {_STATE, "dataset_info.json"} <= set(names):
        return _saved(directory, {"train": ""})
    by_split = _of_card(directory) if _CARD in names else {}
    if not by_split and "data/" in names and not any(map(is_table, set(names) - {"dataset_infos.json"})):
        # Where `push_to_hub` puts them.
        for name in named((directory / "data").names(), r".+-\d{5}-of-\d{5}.*\.parquet"):
            by_split.setdefault(name.partition("-")[0], []).append(f"data/{name}")
    files = [name for each in by_split.values() for name in each]
    if not files or not all(map(is_table, files)):
        return None
    return _chosen(directory, list(by_split), by_split.__getitem__)


def is_hugging_face(given: object) -> bool:
    """Whether it is a dataset of the `datasets` library."""
    return any(each.__module__.partition(".")[0] == "datasets" for each in type(given).__mro__) and hasattr(
        given, "with_format"
    )


def memory_files(splits: Mapping[str, Any]) -> SplitFiles:
    """The files of `datasets.Dataset`s, by the names of their splits."""

    def files(split: str) -> list[str]:
        batches = _batches_in_memory(splits[split])
        return [_as_parquet(split, _content_digest(batches), batches)]

    return _chosen(_cache(), list(splits), files)


def _chosen(directory: Directory, splits: list[str], files: Callable[[str], list[str]]) -> SplitFiles:
    """It tests on the first of the test split and the validation split that has labels."""
    train_split = next(iter(named(splits, TRAIN) or (splits if len(splits) == 1 else [])), None)
    if train_split is None:
        raise ValueError(f"it has no split named train, only {listed(splits)}")
    train = _present(directory, train_split, files(train_split))
    label = _label_column(directory, train[0])
    for split in named(splits, TEST) + named(splits, VALIDATION):
        if split == train_split:
            continue
        test = _present(directory, split, files(split))
        if _has_labels(directory, test[0]):
            return SplitFiles(directory, train, test, sorted(set(splits) - {train_split, split}), label)
    return SplitFiles(directory, train, [], sorted(set(splits) - {train_split}), label)


def _present(directory: Directory, split: str, files: list[str]) -> list[str]:
    if not files:
        raise ValueError(f"the files of its split {split} are missing")
    for name in files:
        with directory.open(name) as file:
            if file.read(len(_LFS_POINTER)) == _LFS_POINTER:
                raise ValueError(f"{name} is only a pointer to its content. Run git lfs pull in the folder")
    return files


def _features(directory: Directory, name: str) -> dict[str, Any]:
    """What Hugging Face says of each column of a file."""
    if not name.endswith(".parquet"):
        return {}
    with directory.open(name) as file:
        return hugging_face_features(pq.read_schema(file))


def _class_columns(features: Mapping[str, Any]) -> list[str]:
    return [column for column, feature in features.items() if "names" in feature]


def _label_column(directory: Directory, name: str) -> str | None:
    features = _features(directory, name)
    columns = _class_columns(features)
    return columns[0] if len(columns) == 1 and "label" not in map(str.lower, features) else None


def _has_labels(directory: Directory, name: str) -> bool:
    """A split whose labels are withheld has -1 for each."""
    columns = _class_columns(_features(directory, name))
    if not columns:
        return True
    with directory.open(name) as file:
        classes = pq.ParquetFile(file).read(columns)
    return any(pc.any(pc.greater_equal(column, 0)).as_py() for column in classes.columns)


def _of_card(directory: Directory) -> dict[str, list[str]]:
    """By split, the files that the head of the README names for the default configuration."""
    text = directory.read(_CARD, _MOST_METADATA_BYTES).decode("utf-8-sig", "replace")
    head = re.match(r"\s*---\s*\n(.*?)\n---", text, re.DOTALL)
    if not head or not re.search(r"^configs:", head[1], re.MULTILINE):
        return {}
    try:
        config = _default_config(yaml.safe_load(head[1])["configs"])
        given = config.get("data_files", [])
        entries = given if isinstance(given, list) and all(isinstance(each, dict) for each in given) else None
        if entries is None:
            entries = [{"split": "train", "path": given}]
        root = f"{config['data_dir'].strip('/')}/" if config.get("data_dir") else ""
        patterns = {
            each["split"]: each["path"] if isinstance(each["path"], list) else [each["path"]] for each in entries
        }
        every = directory.files_below(_FOLDER_LEVELS) if patterns else []
        return {
            str(split): in_shard_order(name for name in every if any(_matches(name, root + each) for each in paths))
            for split, paths in patterns.items()
        }
    except (yaml.YAMLError, KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError(f"the configs at the head of its {_CARD} do not give each split a path") from None


def _default_config(configs: list[dict[str, Any]]) -> dict[str, Any]:
    defaults = [each for each in configs if each.get("default") or each.get("config_name") == "default"]
    if not defaults and len(configs) != 1:
        names = listed([str(each.get("config_name")) for each in configs])
        raise ValueError(f"it has the configurations {names}, and no default. Set data to the folder of one")
    return (defaults or configs)[0]


def _matches(name: str, pattern: str) -> bool:
    """As in a shell, only `**` crosses folders."""
    pattern = pattern.removeprefix("./")
    if "**" in pattern:
        return fnmatchcase(name, pattern.replace("**/", "*"))
    return name.count("/") == pattern.count("/") and fnmatchcase(name, pattern)


def _saved(directory: Directory, folders: Mapping[str, str]) -> SplitFiles:
    """What `save_to_disk` wrote. `folders` has the folder of each split."""

    def batches(names: list[str]) -> Iterator[pa.Table]:
        for name in names:
            with directory.open(name) as file, pa.ipc.open_stream(file) as reader:
                yield from (pa.Table.from_batches([batch]) for batch in reader)

    def files(split: str) -> list[str]:
        listing = _listed_in(directory, folders[split] + _STATE, "_data_files")
        names = _present(directory, split, [folders[split] + each["filename"] for each in listing])
        return [_as_parquet(split, directory.stamp(names), partial(batches, names))]

    return _chosen(_cache(), list(folders), files)


def _listed_in(directory: Directory, name: str, key: str) -> list[Any]:
    try:
        return list(json.loads(directory.read(name, _MOST_METADATA_BYTES))[key])
    except (json.JSONDecodeError, KeyError, TypeError):
        raise ValueError(f"{name} is not as save_to_disk writes it") from None


def _batches_in_memory(dataset: Any) -> Batches:
    if not hasattr(dataset, "data"):
        raise ValueError("a streamed dataset cannot be read twice. Load it without streaming=True")
    given_format = dataset.format
    if given_format["type"] == "custom":
        raise ValueError("it has a transform that is applied on access. Apply it with map, or leave it out")
    if not given_format["output_all_columns"]:
        dataset = dataset.select_columns(given_format["columns"])
    rows_at_once = max(1, _BYTES_AT_ONCE * len(dataset.data) // max(1, dataset.data.nbytes))
    schema = dataset.features.arrow_schema
    return lambda: (batch.cast(schema) for batch in dataset.with_format("arrow").iter(rows_at_once))


def _content_digest(batches: Batches) -> str:
    """It changes with the rows, and with any image file that they only name."""
    content = hashlib.sha256()
    for batch in batches():
        content.update(batch.schema.serialize())
        for part in batch.combine_chunks().to_batches():
            content.update(part.serialize())
        for column in batch.columns:
            if pa.types.is_struct(column.type) and {"bytes", "path"} <= {field.name for field in column.type}:
                paths = pc.struct_field(column, "path").filter(pc.struct_field(column, "bytes").is_null())
                content.update(_cache().stamp(paths.drop_null().to_pylist()).encode())
    return content.hexdigest()


def _as_parquet(split: str, key: str, batches: Batches) -> str:
    """The path, from `_cache`, of the file that holds these rows."""
    # Messages name the file, so it is named after the split.
    name = f"{'train' if re.fullmatch(TRAIN, split.lower()) else 'test'}.parquet"

    def save(folder: Path) -> None:
        with ExitStack() as stack:
            writer = None
            for batch in batches():
                writer = writer or stack.enter_context(pq.ParquetWriter(folder / name, batch.schema))
                writer.write_table(batch)
        if writer is None:
            raise ValueError(f"its split {split} has no rows")

    return f"{made_once('converted', digest([key, name]), save).name}/{name}"


def _cache() -> Directory:
    return Directory(fs.LocalFileSystem(), cache_folder("converted").as_posix())
