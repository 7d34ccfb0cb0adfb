from pathlib import Path

import numpy as np
import pytest

from earl_ray.errors import InputError
from earl_ray.protocol.stream import split_into_tasks
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.resolve import resolve
from earl_ray.settings.search import parse_overrides, parse_settings, read_search
from tests.support.files import gathered, measurements


def tasks_of(dataset, **given):
    """The class names of each task of a public dataset."""
    facts = DATASETS[dataset]
    split = Split(np.zeros(facts.classes), np.arange(facts.classes))
    settings = resolve(parse_settings({"dataset": dataset, **given}, Path()))
    stream = split_into_tasks(split.labels, Dataset(facts, split, split), settings)
    return [[facts.class_names[number] for number in task.classes] for task in stream.tasks]


def test_superclass_order_gives_each_task_two_whole_superclasses():
    tasks = tasks_of("cifar100", class_order="superclass")
    assert " ".join(tasks[0]) == "beaver dolphin otter seal whale aquarium_fish flatfish ray shark trout"
    assert sorted(name for task in tasks for name in task) == list(DATASETS["cifar100"].class_names)


@pytest.mark.parametrize(
    "order",
    [
        "truck+ship + horse+frog+dog+deer+cat+bird+automobile+airplane",
        "9+8+7+6+5+4+3+2+1+0",
        list(range(9, -1, -1)),
        np.arange(10)[::-1],
    ],
)
def test_classes_arrive_as_listed_by_name_or_number(order):
    tasks = tasks_of("cifar10", class_order=order)
    assert tasks[:2] == [["truck", "ship"], ["horse", "frog"]]


def test_a_listed_class_may_hold_the_separator(tmp_path):
    measurements(("C++", "a b", "c", "go")).to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "search.yaml").write_text("settings: {class_order: [go, C++, c, a b]}")
    order = read_search(tmp_path / "search.yaml").settings["class_order"]
    assert parse_overrides([f"class_order={order}"]) == {"class_order": [order]}
    settings, assets = gathered(dataset="custom", data=tmp_path / "data.csv", class_order=order)
    stream = split_into_tasks(assets.dataset.train.labels, assets.dataset, settings)
    assert [task.classes.tolist() for task in stream.tasks] == [[3, 0], [2, 1]]


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ("superclass", "has no superclasses"),
        ("cat+dog", "lacks airplane, automobile"),
        ("cat+cat", "cat is listed 2 times"),
        ("cat+dgo", "'dgo' is not a class"),
        ("cat", "join them by"),
        (["natural", "shuffled"], "under grid"),
        ([], "every class"),
    ],
)
def test_an_order_that_does_not_fit_is_refused(order, message):
    with pytest.raises(InputError, match=message):
        tasks_of("cifar10", class_order=order)
