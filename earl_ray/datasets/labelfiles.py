"""Training labels from a file: CIFAR-N's, or any list of the user's."""

import io
import json
import pickletools
import re
import zipfile
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from earl_ray.datasets.classes import numbers_of, tidy
from earl_ray.datasets.formats.listings import lines_of
from earl_ray.errors import suggestion
from earl_ray.files.directory import Directory
from earl_ray.files.reading import list_location, reading
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.dataset_facts import numbered
from earl_ray.tables.reading import MAX_TEXT_BYTES, read_table, read_text
from earl_ray.tables.spellings import whole_number
from earl_ray.tables.table import UserTable, plain_name

# Columns with the right labels, by which the order of the rows is checked.
_CLEAN = ("clean_label", "clean", "true_label")
# Columns with the noisy labels, in the order in which they are preferred.
_USUAL = ("noisy_label", "noisy", "human", "worse_label", "human_worst", "label")
# What people type for CIFAR-N's columns, and how its files spell them.
_OTHER_SPELLINGS = {"worst": "worse", "aggregate": "aggre", "noisy": ""}


@dataclass(frozen=True)
class ListedLabels:
    """The labels that a file gives the training set, and the file's column that held them."""

    labels: np.ndarray  # by row of the training set
    column: str


def read_labels(location: str, column: str | None, dataset: Dataset, *, must_have_clean: bool) -> ListedLabels:
    """Read a `noise_file` for the dataset. With `must_have_clean`, it must prove its order by its clean labels."""
    with reading(f"noise_file: cannot use {location}"):
        directory, names = list_location(location)
        if len(names) != 1:
            raise ValueError("it is a folder. Name the file")
        table = _table(directory, names[0], column, dataset.facts.class_names)
        chosen = _column(table, column)
        rows = _rows(table, dataset)
        clean = next((name for name in _CLEAN if name in table and name != chosen), None)
        if clean:
            true_names = (*dataset.facts.class_names, *dataset.other_names)
            _check_alignment(_classes(table, clean, true_names)[rows], dataset)
        elif must_have_clean:
            raise ValueError("it lacks the clean labels to check its order by. Use a CIFAR-N file, or noise: file")
        labels = _classes(table, chosen, dataset.facts.class_names)[rows]
        _check_tasks(labels, dataset)
        return ListedLabels(labels, chosen)


def _table(directory: Directory, name: str, column: str | None, class_names: tuple[str, ...]) -> UserTable:
    suffix = name.lower().rpartition(".")[2]
    if suffix in ("pt", "pth"):
        return _of_lists(name, _lists_in_torch_file(directory.read(name, MAX_TEXT_BYTES)))
    if suffix == "npy":
        return _of_lists(name, {"label": np.load(io.BytesIO(directory.read(name, MAX_TEXT_BYTES)), allow_pickle=False)})
    if suffix == "json" and re.match(r"\s*\[\s*[^\s{\[]", text := read_text(directory, name)):
        return _of_lists(name, {"label": np.array(json.loads(text))})
    if suffix in ("txt", "csv", "tsv"):
        lines = lines_of(directory, name)
        # A bare list starts with a label, not with a header.
        if lines and whole_number(tidy(lines[0])) in (*class_names, *numbered(len(class_names))):
            return _of_lists(name, {"label": np.array(lines, object)})
    return read_table(directory, name, [*_USUAL, *_CLEAN, "index", plain_name(column or "label")])


def _lists_in_torch_file(content: bytes) -> dict[str, np.ndarray]:
    """The NumPy arrays of 64-bit integers in a dict that `torch.save` wrote, as the CIFAR-N files are.

    They are taken from the pickle's opcodes. Unpickling would run whatever the file asks for.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            member = next(name for name in archive.namelist() if name.endswith("data.pkl"))
            pickled = archive.open(member).read(MAX_TEXT_BYTES)
    except (zipfile.BadZipFile, StopIteration):
        raise ValueError("it is not a CIFAR-N file") from None
    arrays, key = {}, None
    for opcode, argument, _ in pickletools.genops(pickled):
        if opcode.name != "BINUNICODE" or not isinstance(argument, str):
            continue
        if "label" in argument and argument.isidentifier():
            key = argument
        elif key and "\0" in argument and len(argument) % 8 == 0:
            arrays[key], key = np.frombuffer(argument.encode("latin-1"), "<i8"), None
    if not arrays:
        raise ValueError("it holds no NumPy array of labels, as a CIFAR-N file does")
    return arrays


def _of_lists(name: str, lists: dict[str, np.ndarray]) -> UserTable:
    if len({values.shape for values in lists.values()}) > 1 or any(values.ndim != 1 for values in lists.values()):
        raise ValueError("it must hold one label for each sample")
    columns = {key: pa.chunked_array([pa.array(values)]) for key, values in lists.items()}
    return UserTable(name, columns, len(next(iter(columns.values()))))


def _column(table: UserTable, wanted: str | None) -> str:
    def gist(name: str) -> str:
        word = re.sub(r"human|label|_", "", plain_name(name))
        return _OTHER_SPELLINGS.get(word, word)

    names = list(table.columns)
    if wanted is None:
        found = [name for name in _USUAL if name in table][:1] or names
    else:
        exact = [name for name in names if name == plain_name(wanted)]
        found = exact or [name for name in names if gist(name) == gist(wanted)]
    if len(found) != 1:
        raise ValueError(f"set noise_column to one of its columns. {suggestion(wanted or '', names[:30])}")
    return found[0]


def _rows(table: UserTable, dataset: Dataset) -> np.ndarray:
    """The file's row for each training sample."""
    train = dataset.train
    count = len(train.labels)
    positions = next((each for each in (train.positions, train.rows) if each is not None), np.arange(count))
    if "index" in table:
        return _rows_by(table, "index", positions.tolist(), "counting from 0")
    if "sample_id" in table:
        given = np.arange(count) if train.rows is None else train.rows
        return _rows_by(table, "sample_id", given.tolist(), "counting from 0")
    if "id" in table and train.names is not None:
        return _rows_by(table, "id", train.names.to_pylist(), "as the data does")
    _check_order(table)
    if table.rows == count:
        return np.arange(count)
    covers_official_set = train.positions is not None and table.rows > positions.max()
    covers_both_splits = train.rows is not None and table.rows == count + len(dataset.test.labels)
    if covers_official_set or covers_both_splits:
        return positions
    raise ValueError(f"it has {table.rows:,} labels for {count:,} training samples")


def _rows_by(table: UserTable, column: str, keys: list[int] | list[str], how: str) -> np.ndarray:
    rule = f"its {column} must name each training sample once, {how}"
    rows: dict[str, int] = {}
    for row, word in enumerate(table.filled(column).to_pylist()):
        if rows.setdefault(whole_number(tidy(word)), row) != row:
            raise ValueError(f"{table.where(row)} repeats {word[:40]!r}, and {rule}")
    try:
        return np.array([rows[whole_number(tidy(str(key)))] for key in keys])
    except KeyError as lacking:
        raise ValueError(f"it lacks {lacking}, and {rule}") from None


def _check_order(table: UserTable) -> None:
    """A list that was sorted or shuffled shows it in the row numbers that were saved with it."""
    for column in ("id", "idx", "unnamed:_0", *table.index):
        words = table.texts(column).to_pylist() if column in table else []
        if all(map(str.isdecimal, words)) and len(back := np.flatnonzero(np.diff(np.array(words, float)) < 0)):
            raise ValueError(
                f"{table.where(back[0] + 1)}: {column} is out of order. If it numbers the samples from 0, "
                "name it index. If the rows are in the data's order, remove it"
            )


def _classes(table: UserTable, column: str, names: tuple[str, ...]) -> np.ndarray:
    """Labels are class names or, if no label is a name, class numbers."""
    words = table.filled(column)
    labels = numbers_of(words, names)
    if (labels < 0).all():
        labels = numbers_of(words, numbered(len(names)))
    if (labels < 0).any():
        row = int(labels.argmin())
        raise ValueError(f"{table.where(row)}: {words[row].as_py()[:40]!r} is not one of the dataset's classes")
    return labels


def _check_alignment(clean: np.ndarray, dataset: Dataset) -> None:
    if len(wrong := np.flatnonzero(clean != dataset.train.best_labels)):
        raise ValueError(
            f"its clean labels differ from the dataset's in {len(wrong):,} rows, from row {wrong[0] + 1} on, so its "
            "rows are in another order or for other data. Use the dataset in its official order"
        )


def _check_tasks(labels: np.ndarray, dataset: Dataset) -> None:
    if (tasks := dataset.train.tasks) is not None:
        # With this offset, each pair of a task and a class has a number of its own.
        offsets = tasks * dataset.facts.classes
        strays = ~np.isin(offsets + labels, offsets + dataset.train.labels)
        if strays.any():
            raise ValueError(f"the label of training row {strays.argmax() + 1} is not a class of that row's task")
