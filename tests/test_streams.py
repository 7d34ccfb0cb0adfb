"""Blurry tasks, long tails, and instance-dependent and open-set noise, against cases worked out by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import earl_ray
from earl_ray.errors import InputError
from earl_ray.protocol.instance_noise import SampleVectors, instance_dependent
from earl_ray.protocol.stream import kept_rows, noisy_labels, split_into_tasks
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.resolve import resolve
from tests.support.trials import digits, run


def made_up(sizes, name="cifar10"):
    """A dataset with so many samples of each class, in random order."""
    labels = np.random.default_rng(0).permutation(np.repeat(np.arange(len(sizes)), sizes))
    split = Split(np.zeros((len(labels), 1, 1, 1), np.uint8), labels)
    return Dataset(DATASETS[name], split, split)


def stream_of(dataset, **given):
    settings = resolve(given, dataset.facts)
    return split_into_tasks(noisy_labels(dataset, settings), dataset, settings)


def counts_by_task(stream):
    return np.array([np.bincount(stream.labels[task.sample_ids], minlength=10) for task in stream.tasks])


def test_blurry_10_gives_each_task_nine_tenths_of_its_classes_and_a_fortieth_of_the_others():
    stream = stream_of(made_up([5000] * 10), blur=0.1)
    assert (counts_by_task(stream) == np.where(np.arange(10) // 2 == np.arange(5)[:, None], 4500, 125)).all()
    assert sorted(np.concatenate([task.sample_ids for task in stream.tasks])) == list(range(50_000))
    assert all(sorted(task.classes) == list(range(10)) for task in stream.tasks)
    assert [task.major_classes.tolist() for task in stream.tasks] == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9]]


def test_blur_goes_by_the_noisy_labels_and_changes_neither_them_nor_the_order_of_classes():
    given = {"noise_rate": 0.4, "class_order": "shuffled", "seed": 3}
    sharp, blurry = (stream_of(made_up([500] * 10), **given, blur=blur) for blur in (0, 0.3))
    assert (sharp.labels == blurry.labels).all()
    counts = counts_by_task(blurry)
    for task, own in zip(sharp.tasks, counts, strict=True):
        sizes = np.bincount(sharp.labels)[task.classes]
        assert own[task.classes].tolist() == (sizes - np.round(0.3 * sizes)).tolist()
    minor = np.sort(counts, 0)[:-1]
    assert np.ptp(minor, 0).max() <= 1


def test_the_few_blurred_samples_of_small_classes_do_not_all_go_to_one_task():
    stream = stream_of(made_up([10] * 100, "cifar100"), blur=0.1)
    assert all(2 <= len(task.minor_classes) <= 20 for task in stream.tasks)


def test_a_blurry_trial_is_tested_on_all_classes_after_every_task():
    result = run(blur=0.2, epochs=1)
    accuracy, tasks = (result.details[name].to_pandas() for name in ("accuracy", "tasks"))
    matrix = accuracy.pivot(index="after_task", columns="task", values="accuracy").to_numpy()
    assert matrix.shape == (5, 5) and np.isfinite(matrix).all()
    test_sizes = np.bincount(digits().test.labels // 2)
    assert tasks.seen_accuracy.tolist() == pytest.approx(matrix @ test_sizes / test_sizes.sum())
    assert result.row["backward_transfer"] == pytest.approx((matrix[-1] - matrix.diagonal())[:-1].mean())
    assert tasks.classes[1].tolist() == [2, 3] and len(result.details["classes"]) == 10


@pytest.mark.parametrize(
    ("sizes", "given", "kept"),
    [
        # The sizes of long-tailed CIFAR-10, whose 12,406 images the papers quote.
        ([5000] * 10, {"imbalance": 100}, [5000, 2997, 1796, 1077, 645, 387, 232, 139, 83, 50]),
        ([100] * 3, {"imbalance": 4, "train_per_class": 40}, [40, 20, 10]),
        # The second class is too small for a head of 100.
        ([100, 30, 100], {"imbalance": 4}, [60, 30, 15]),
        ([100, 0, 100, 100], {"imbalance": 4}, [100, 0, 50, 25]),
        ([100, 30, 50], {"imbalance": 1}, [30, 30, 30]),
    ],
)
def test_imbalance_cuts_the_classes_to_an_exponential_tail(sizes, given, kept):
    dataset = made_up(sizes)
    assert np.bincount(dataset.train.labels[kept_rows(dataset, resolve(given))]).tolist() == kept


def test_open_set_noise_has_the_transition_matrix_of_cifar_80n():
    dataset = made_up([7000] * 10)
    stream = stream_of(dataset, noise="open_set", noise_rate=0.35, tasks=4)
    expected = np.zeros((10, 8))
    expected[:8], expected[8:] = np.where(np.eye(8), 0.65, 0.05), 1 / 8
    np.testing.assert_allclose(pd.crosstab(dataset.train.labels, stream.labels) / 7000, expected, atol=0.015)
    assert [task.classes.tolist() for task in stream.tasks] == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_an_open_set_trial_is_tested_on_the_known_classes_only():
    result = run(open_set_share=0.3, noise_rate=0.0, epochs=1, method="er", class_order="shuffled")
    classes, buffer = (result.details[name].to_pandas() for name in ("classes", "buffer"))
    assert classes.test_samples.tolist() == np.bincount(digits().test.labels)[:7].tolist()
    assert result.row["noise"] == "open_set" and result.row["realised_noise_rate"] == pytest.approx(0.3)
    assert buffer.label.max() == 6 and ((buffer.true_label > 6) == (buffer.true_label != buffer.label)).all()


@pytest.mark.parametrize("rate", [0.05, 0.4])
def test_instance_noise_flips_at_the_mean_of_a_truncated_normal_to_a_label_that_the_image_decides(rate):
    random = np.random.default_rng(0)
    # Two classes, each of 20 images that come 1,000 times.
    images, which = random.integers(256, size=(40, 4, 4, 1), dtype=np.uint8), np.arange(40_000) % 40
    labels, vectors = which % 2, SampleVectors(images[which], are_images=True)
    noisy = instance_dependent(labels, rate, 10, vectors, np.arange(len(labels)), random)

    low, high = -rate / 0.1, (1 - rate) / 0.1
    mean = rate + 0.1 * (norm.pdf(low) - norm.pdf(high)) / (norm.cdf(high) - norm.cdf(low))
    assert np.mean(noisy != labels) == pytest.approx(mean, abs=0.008)
    shares = pd.crosstab(which[noisy != labels], noisy[noisy != labels], normalize="index")
    assert shares.max(axis=1).mean() > 0.95 and shares.idxmax(axis=1)[::2].nunique() > 1


def test_instance_noise_draws_the_wrong_label_from_the_softmax_of_a_random_layer():
    class KnownLayer(np.random.Generator):
        def standard_normal(self, size):
            return np.log([[50, 1, 3]])

    labels, vectors = np.zeros(20_000, int), SampleVectors(np.ones((20_000, 1, 1, 1), np.uint8), are_images=True)
    noisy = instance_dependent(labels, 0.5, 3, vectors, np.arange(20_000), KnownLayer(np.random.PCG64(0)))
    assert np.bincount(noisy) / 20_000 == pytest.approx([1 / 2, 1 / 8, 3 / 8], abs=0.012)


def test_instance_noise_on_a_table_ignores_units_bears_gaps_and_stays_within_fixed_tasks():
    rows = np.random.default_rng(0).normal(size=(600, 4)) * [1, 1, 0, np.nan]
    rows[::7, 0] = np.nan
    labels = np.arange(600) % 6
    facts = replace(DATASETS["custom"], kind="numbers", class_names=tuple("abcdef"), fixed_tasks=2)
    settings = replace(resolve({"noise": "instance", "noise_rate": 0.4}), tasks=2)
    splits = (Split(inputs, labels, tasks=labels // 3) for inputs in (rows, rows * [1000, 0.5, 1, 1] + 7))
    first, second = (noisy_labels(Dataset(facts, split, split), settings) for split in splits)
    assert (first == second).all() and (first // 3 == labels // 3).all() and 0.3 < np.mean(first != labels) < 0.5


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"blur": 0.1, "tasks": 1}, "blur: .* two tasks"),
        ({"blur": 0.1, "dataset": "glue_nli"}, "blur: the data itself"),
        ({"noise": "instance", "noise_rate": 0.2, "dataset": "glue_nli"}, "noise: instance"),
        ({"noise": "open_set", "noise_rate": 0.2, "dataset": "glue_nli"}, "noise: open_set"),
        ({"noise": "open_set", "noise_rate": 0.2, "tasks": 9}, "tasks: 9 is more than the 8"),
        ({"noise": "open_set", "noise_rate": 0.2, "open_set_share": 0.01}, "open_set_share: .* 0 of the 10"),
        ({"noise": "open_set", "noise_rate": 0.2, "open_set_share": 0.9, "tasks": 1}, "open_set_share: .* 9 of the"),
        ({"noise": "open_set", "noise_rate": 0.2, "imbalance": 10}, "imbalance: .* open_set"),
        ({"imbalance": 50, "train_per_class": 20}, "imbalance: 50 would leave"),
    ],
)
def test_a_stream_that_cannot_be_made_is_refused_before_training(given, message):
    with pytest.raises(InputError, match=message):
        earl_ray.run(**given)
