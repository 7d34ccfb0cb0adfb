"""The user's own data, from class folders or tables, as a dataset with a test set and a protocol."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from earl_ray.data.classes import listed
from earl_ray.data.dataset import Dataset
from earl_ray.data.decoding import with_fingerprint
from earl_ray.data.duplicates import count_shared_inputs, with_duplicate_groups
from earl_ray.data.files.directory import Directory
from earl_ray.data.files.tables import is_table, plain_name
from earl_ray.data.holdout import split_off_test_set
from earl_ray.data.layouts.folders import read_class_folders
from earl_ray.data.layouts.labelled import TRAIN, Labelled, names_to_test_on
from earl_ray.data.layouts.layout import named
from earl_ray.data.layouts.tabular import ExpectedInputs, read_tables
from earl_ray.data.testlabels import scored_labels
from earl_ray.spec.catalog import DATASETS, custom_facts

# What follows train or test in a table's name, as in train.csv and train-00001-of-00002.parquet.
_REST_OF_NAME = r"([-_.].*)?\.\w+"
# Beside other files, these are more often notes or metadata than tables.
_SELDOM_TABLES = (".txt", ".json")


def read_custom(directory: Directory, names: list[str], label_column: str | None) -> Dataset:
    """The data, with a test set held out if it has none. `names` are what the directory holds, or the one file."""
    found = read_labelled(directory, names, label_column)
    if len(found.test.labels):
        return _dataset(found._replace(train=with_duplicate_groups(found.train)), held_out=False)
    train, test = split_off_test_set(found.train)
    return _dataset(found._replace(train=train, test=test), held_out=True)


def read_labelled(
    directory: Directory, names: list[str], label_column: str | None, expected: ExpectedInputs | None = None
) -> Labelled:
    """The data as it is in the files. Raises ValueError if it does not have the `expected` inputs."""
    label = plain_name(label_column or "label")
    tables = [name for name in names if is_table(name) and not name.lower().endswith(_SELDOM_TABLES)]
    if len(names) == 1 and not names[0].endswith("/"):
        found = read_tables(directory, names, [], label, expected)
    elif train := named(tables, TRAIN + _REST_OF_NAME):
        test = names_to_test_on(tables, _REST_OF_NAME)
        found = read_tables(directory, train, test, label, expected)
        if unused := [name for name in tables if name not in train + test]:
            found = found._replace(how=f"{found.how}; files not used: {listed(unused)}")
    else:
        found = read_class_folders(directory, names)
    if expected and found.kind != expected[0]:
        raise ValueError(f"it holds {found.kind}, and the model reads {expected[0]}")
    if not len(found.train.labels):
        raise ValueError("it has no training rows")
    return found


def _dataset(found: Labelled, held_out: bool) -> Dataset:
    """`held_out` says that the test set was split off here."""
    train, test = found.train, found.test
    class_names = found.class_names[: found.trained]
    if len(class_names) < 2:
        raise ValueError("its training samples must have at least two classes")
    if not len(test.labels):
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
            columns=tuple(found.columns),
            noisy_test_labels=is_noisy,
            description=" ".join([*_sentences_about(found, held_out, is_noisy), *remarks]),
            other_names=found.class_names[found.trained :],
        )
    )
    tasks = None if train.tasks is None else int(train.tasks.max()) + 1
    return replace(dataset, facts=custom_facts(found.kind, class_names, len(train.labels), dataset.extent, tasks))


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
    if not held_out and (shared := count_shared_inputs(test, train)):
        yield f"Beware, in the split that the data gives, test samples repeat a training sample's input: {shared:,}."
    if is_noisy:
        yield "The test samples are held out of this data, so their labels are noisy too."
