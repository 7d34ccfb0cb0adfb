"""The user's own data, from class folders, tables or arrays, as a dataset with a test set and a protocol."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from earl_ray.datasets.layout import named
from earl_ray.datasets.own.corrections import with_corrections
from earl_ray.datasets.own.folders import read_class_folders
from earl_ray.datasets.own.hugging_face import SplitFiles, folder_files
from earl_ray.datasets.own.labelled import TRAIN, Expected, Labelled, names_to_test_on
from earl_ray.datasets.own.npz import read_npz
from earl_ray.datasets.own.pairs import read_pairs
from earl_ray.datasets.own.tabular import read_tables
from earl_ray.datasets.own.testlabels import scored_labels
from earl_ray.errors import InputError
from earl_ray.files.directory import Directory
from earl_ray.files.pictures import is_picture
from earl_ray.files.spooled import SpooledImages
from earl_ray.plurals import listed
from earl_ray.protocol.holdout import TEST_SHARE, split_off_test_set
from earl_ray.samples.dataset import Dataset
from earl_ray.samples.decoding import with_fingerprint
from earl_ray.samples.duplicates import count_shared_inputs, with_duplicate_groups
from earl_ray.settings.catalog import DATASETS, custom_facts, with_image_shape
from earl_ray.settings.data_options import COLUMN_SETTINGS, DataOptions
from earl_ray.tables.reading import is_table

# What follows train or test in a table's name, as in train.csv and train-00001-of-00002.parquet.
_REST_OF_NAME = r"([-_.].*)?\.\w+"
# Beside other files, these are more often notes or metadata than tables.
_SELDOM_TABLES = (".txt", ".json")
# Hugging Face's name for the table that lists a folder's images with their labels.
_IMAGE_LIST = r"metadata\.(csv|jsonl|parquet)"


def as_dataset(found: Labelled, options: DataOptions) -> Dataset:
    """The data with its corrections, and with a test set held out if it has none."""
    if len(found.test.labels):
        if options.test_share is not None:
            raise InputError(
                "test_share: the data has a split of its own. Leave test_share unset. To do without that split, name "
                "the training file or folder alone, or set ignore=split."
            )
        share, train, test = 0.0, with_duplicate_groups(found.train, found.schema), found.test
    else:
        share = TEST_SHARE if options.test_share is None else options.test_share
        train, test = split_off_test_set(found.train, share, found.schema)
    # After the split, so that results with and without corrections are measured on the same samples.
    found = with_corrections(found._replace(train=train, test=test), options.corrections)
    return _dataset(found, held_out=share > 0)


def read_labelled(
    directory: Directory,
    names: list[str],
    options: DataOptions,
    expected: Expected | None = None,
    to_learn: bool = True,
) -> Labelled:
    """The data as it is in the files. `names` are what the directory holds, or the one file.

    Raises ValueError if it lacks the inputs that a model has `expected`. Unless it is read `to_learn`, it may have
    test rows alone.
    """
    found = _read_any_form(directory, names, options, expected)
    if expected and found.kind != expected.sample_format.kind:
        raise ValueError(f"it holds {found.kind}, and the model reads {expected.sample_format.kind}")
    if not len(found.train.labels) and (to_learn or not len(found.test.labels)):
        raise ValueError("it has no training rows")
    return found


def read_split_files(files: SplitFiles, options: DataOptions, expected: Expected | None = None) -> Labelled:
    """The tables of a Hugging Face dataset."""
    options = replace(options, label_column=options.label_column or files.label_column)
    found = read_tables(files.directory, files.train, files.test, options, expected)
    return found.remarking(f"splits not used: {listed(files.unused_splits)}") if files.unused_splits else found


def _read_any_form(directory: Directory, names: list[str], options: DataOptions, expected: Expected | None) -> Labelled:
    if len(names) == 1 and names[0].lower().endswith(".npz"):
        train_pairs, test_pairs, others = read_npz(directory, names[0])
        found = read_pairs(train_pairs, test_pairs, options, expected)
        return found.remarking(f"arrays not used: {listed(others)}") if others else found
    tables = [name for name in names if is_table(name) and not name.lower().endswith(_SELDOM_TABLES)]
    train, test = _table_files(directory, names, tables)
    if not train and (files := folder_files(directory, names)):
        return read_split_files(files, options, expected)
    if not tables and [name for name in names if name.endswith("/")] == ["data/"]:
        # As in a repository. Class folders would be at least two.
        return _read_any_form(directory / "data", (directory / "data").names(), options, expected)
    if train:
        found = read_tables(directory, train, test, options, expected)
        # Where each folder lists its own images, a test folder without a list has no labels.
        if "/" in train[0] and not test and (unlabelled := names_to_test_on(names, "/")):
            found = found.remarking(f"passed over, because it has no labels: {listed(unlabelled)}")
    else:
        found = read_class_folders(directory, names)
        if not expected and (given := [name for name in COLUMN_SETTINGS if getattr(options, name)]):
            raise InputError(f"{given[0]}: the data is class folders, which have no columns. Leave it unset.")
    if unused := [name for name in tables if name not in train + test]:
        found = found.remarking(f"files not used: {listed(unused)}")
    return found


def _table_files(directory: Directory, names: list[str], tables: list[str]) -> tuple[list[str], list[str]]:
    """The tables to train on and to test on. There are none if the data is class folders."""
    folders = [name for name in names if name.endswith("/")]
    if len(names) == 1 and not folders:
        return names, []
    if train := named(tables, TRAIN + _REST_OF_NAME):
        return train, names_to_test_on(tables, _REST_OF_NAME)
    if len(train := named(tables, rf".*[-_.]{TRAIN}\.\w+")) == 1:
        # As in sales_train.csv and sales_test.csv.
        start = re.sub(rf"{TRAIN}\.\w+$", "", train[0].lower())
        by_ending = {name[len(start) :]: name for name in tables if name.lower().startswith(start)}
        return train, [by_ending[ending] for ending in names_to_test_on(list(by_ending), r"\.\w+")]
    # Class folders are at least two, so a lone table beside one folder or none has the labels.
    if len(tables) == 1 and len(folders) < 2 and not named(folders, TRAIN + "/"):
        return tables, []

    def lists_in(some: list[str]) -> list[str]:
        return [folder + name for folder in some[:1] for name in named((directory / folder).names(), _IMAGE_LIST)]

    train_folders = named(folders, TRAIN + "/")
    if train_folders and any(map(is_picture, (directory / train_folders[0]).names())):
        return lists_in(train_folders), lists_in(names_to_test_on(folders, "/"))
    return [], []


def _dataset(found: Labelled, held_out: bool) -> Dataset:
    """`held_out` says that the test set was split off here."""
    train, test = found.train, found.test
    class_names = found.class_names[: found.trained]
    if len(class_names) < 2:
        raise ValueError("its training samples must have at least two classes")
    if held_out and not len(test.labels):
        raise ValueError(
            "every class has a single sample, or copies of one, which leaves none to test on. Is that the label column?"
        )
    is_noisy = held_out and (test.true_labels is None or bool((test.true_labels < 0).any()))
    test_labels, remarks = scored_labels(test, found.class_names, found.trained)
    dataset = with_fingerprint(
        Dataset(
            replace(DATASETS["custom"], kind=found.kind, class_names=class_names),
            train,
            replace(test, labels=test_labels),
            schema=found.schema,
            left_out=dict(found.left_out),
            category_names=dict(found.category_names),
            held_out_labels=test.labels if held_out else None,
            noisy_test_labels=is_noisy,
            description=" ".join([*_sentences_about(found, held_out, is_noisy), *remarks]),
            other_names=found.class_names[found.trained :],
        )
    )
    tasks = None if train.tasks is None else int(train.tasks.max()) + 1
    facts = custom_facts(found.kind, class_names, len(train.labels), dataset.extents.whole, tasks)
    if isinstance(train.inputs, SpooledImages) and train.inputs.shape:
        facts = with_image_shape(facts, train.inputs.shape)
    return replace(dataset, facts=replace(facts, has_table_values=bool(found.schema.value_columns)))


def _sentences_about(found: Labelled, held_out: bool, is_noisy: bool) -> Iterator[str]:
    """How the data was read, and what is doubtful about it."""
    train, test = found.train, found.test
    counts = f"{len(train.labels):,} training and {len(test.labels):,} test samples of {found.trained} classes"
    yield f"{counts}; {found.how}."
    sizes = np.bincount(np.concatenate([train.labels, test.labels]))[: found.trained]
    if lone := [repr(found.class_names[each]) for each in np.flatnonzero(sizes == 1)]:
        yield f"Classes with a single sample, perhaps mistyped: {listed(lone)}."
    copies = sum(len(each.groups) - len(np.unique(each.groups)) for each in (train, test) if each.groups is not None)
    if held_out and copies:
        yield f"Samples that repeat another's input stay on its side of the split: {copies:,}."
    if not len(test.labels):
        yield "Nothing is held out, so no accuracy is measured."
    elif not held_out and (shared := count_shared_inputs(test, train)):
        yield f"Beware, in the split that the data gives, test samples repeat a training sample's input: {shared:,}."
    if is_noisy:
        yield "The test samples are held out of this data, so their labels are noisy too."
