"""Ridge learns a sample that was copied with its label once, and equal inputs that are separate cases each time."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import earl_ray
from earl_ray import ContinualClassifier
from earl_ray.protocol.stream import Stream, Task
from earl_ray.samples.closeness import close_groups
from earl_ray.tables.schema import NO_COLUMNS, NUMBERS, as_list_column
from earl_ray.trust.copies import find_originals
from earl_ray.trust.learnt_samples import LearntSamples
from tests.support.files import custom, save
from tests.test_ridge import blobs, learnt

RANDOM = np.random.default_rng(0)
INPUTS, TRUTH = blobs(RANDOM, np.arange(200) % 2, gap=3)
LABELS = TRUTH ^ (np.arange(200) < 40)
NEW_INPUTS = RANDOM.normal(size=(50, 4))


def copies_in(samples, labels, tasks=1):
    labels = np.asarray(labels)
    parts = np.array_split(np.arange(len(labels)), tasks)
    stream = Stream(labels, [Task(index, np.unique(labels[ids]), ids, 1) for index, ids in enumerate(parts)])
    originals = find_originals(samples, stream, LearntSamples(), NO_COLUMNS)
    return np.flatnonzero(originals != np.arange(len(originals))).tolist()


@pytest.fixture(scope="module")
def once():
    return learnt((INPUTS, LABELS))


def test_repeated_rows_change_neither_the_model_nor_the_audit(once):
    rows = np.r_[:200, :200, :50]
    repeated = learnt((INPUTS[rows], LABELS[rows]))
    np.testing.assert_allclose(repeated.predict_proba(NEW_INPUTS), once.predict_proba(NEW_INPUTS), atol=1e-6)
    audit = repeated.audit(INPUTS[rows], LABELS[rows])
    assert np.mean(rows[audit.sample_id[:120]] < 40) > 0.9


def test_rows_that_a_saved_model_has_learnt_are_not_learnt_again(once, tmp_path):
    once.save(tmp_path / "model")
    again = ContinualClassifier.load(tmp_path / "model").partial_fit(INPUTS, LABELS)
    np.testing.assert_allclose(again.predict_proba(NEW_INPUTS), once.predict_proba(NEW_INPUTS), atol=1e-6)

    first = INPUTS[:100], LABELS[:100]
    cumulative, fresh = learnt(first, (INPUTS, LABELS)), learnt(first, (INPUTS[100:], LABELS[100:]))
    np.testing.assert_allclose(cumulative.predict_proba(NEW_INPUTS), fresh.predict_proba(NEW_INPUTS), atol=1e-6)


def test_update_says_that_it_skips_copies_and_keeps_hashes_unless_told_not_to(cli, tmp_path):
    table = pd.DataFrame(INPUTS).add_prefix("x")
    learnt((table, LABELS)).save(tmp_path / "model")
    save(tmp_path / "old.csv", table.assign(label=LABELS).to_csv(index=False))
    status, printed = cli("update", "model", "old.csv", "--out", "shared", "--without-buffer")
    assert status == 0 and "are copies" in printed and "hash" not in printed
    status, printed = cli("update", "model", "old.csv", "--out", "next")
    assert status == 0 and "are copies" in printed and "hashes of the training samples" in printed


@pytest.mark.parametrize("tasks", [1, 2])
def test_copies_of_texts_and_images_are_found(tasks):
    texts = pa.table({"text": ["red", "green", "blue", "Red", "pink", "blue"]})
    images = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)[[0, 1, 2, 0, 3, 2]]
    for samples in (texts, images):
        assert copies_in(samples, [0, 1, 0, 0, 1, 0], tasks) == [3, 5]


@pytest.mark.parametrize(("classes", "times", "noise"), [(2, 2, 0.1), (2, 5, 0.05), (10, 3, 0.1)])
def test_labels_that_were_given_independently_all_count(classes, times, noise):
    random = np.random.default_rng(0)
    truth = np.tile(random.integers(classes, size=200), times)
    labels = (truth + (random.random(len(truth)) < noise) * random.integers(1, classes, len(truth))) % classes
    assert copies_in(np.tile(INPUTS, (times, 1)), labels) == []


def test_rare_events_on_recurring_inputs_all_count():
    items = np.arange(3000) % 200
    is_event = (items < 15) & (np.random.default_rng(0).random(3000) < 0.3)
    assert copies_in(INPUTS[items], is_event.astype(int)) == []


def test_a_few_conflicts_count_and_do_not_hide_the_copies():
    relabelled = LABELS ^ (np.arange(200) < 4)
    assert copies_in(np.tile(INPUTS, (2, 1)), np.r_[LABELS, relabelled]) == list(range(204, 400))


@pytest.mark.parametrize("tasks", [1, 5])
def test_rows_that_repeat_by_chance_all_count(tasks):
    bits = np.random.default_rng(0).integers(2, size=(500, 6))
    assert copies_in(bits.astype(float), bits.sum(1) % 2, tasks) == []


def test_a_class_that_was_oversampled_many_times_is_learnt_once():
    rows = np.r_[:200, np.tile(np.arange(0, 20, 2), 30)]
    assert copies_in(INPUTS[rows], LABELS[rows]) == list(range(200, 500))


@pytest.mark.parametrize("columns", [4, 100])
@pytest.mark.parametrize("jitter", [1e-9, 1e-4, 1e-2])
def test_near_copies_are_found_at_any_scale(columns, jitter):
    random = np.random.default_rng(0)
    rows = np.tile(random.normal(size=(200, columns)), (3, 1)) + jitter * random.normal(size=(600, columns))
    rows[::200, 0] = np.nan
    assert copies_in(1e6 + rows * np.geomspace(1, 1e4, columns), np.tile(LABELS, 3), tasks=3) == list(range(200, 600))


def test_float32_copies_change_nothing(once):
    both = learnt((np.r_[INPUTS, INPUTS.astype(np.float32)], np.tile(LABELS, 2)))
    np.testing.assert_allclose(both.predict_proba(NEW_INPUTS), once.predict_proba(NEW_INPUTS), atol=1e-6)


def test_rows_with_close_values_are_copies_only_if_their_texts_are_equal():
    texts = [f"note {number}" for number in (*range(200), *range(100), *range(200, 300))]
    samples = pa.table({"text": texts, NUMBERS: as_list_column(np.r_[INPUTS, INPUTS + 1e-5])})
    assert copies_in(samples, np.tile(LABELS, 2)) == list(range(200, 300))


def separate_cases(kind, random):
    """Rows with close neighbours, whose clean labels agree."""
    if kind == "dense":
        rows = random.random((5000, 2))
    elif kind == "walk":
        rows = random.normal(size=(3000, 10)).cumsum(0)
    elif kind == "line":
        rows = random.random((3000, 1)) * np.arange(1, 6)
    elif kind == "tight classes":
        rows = np.repeat(random.normal(size=(60, 20)), 20, 0) + 1e-3 * random.normal(size=(1200, 20))
        return rows, np.arange(1200) // 20
    else:
        # One huge value squeezes the only column that tells the rows of a cell apart.
        rows = np.c_[np.r_[1e9, random.random(1999)], random.integers(5, size=(2000, 3))]
    return rows, (rows[:, 0] > np.median(rows[:, 0])).astype(int)


@pytest.mark.parametrize("kind", ["dense", "walk", "line", "tight classes", "squeezed"])
def test_close_neighbours_that_are_separate_cases_all_count(kind):
    for seed in range(3):
        assert copies_in(*separate_cases(kind, np.random.default_rng(seed))) == []


def test_a_dense_region_among_copies_is_no_group():
    rows = np.r_[INPUTS, INPUTS + 1e-3, 9 + 1e-4 * RANDOM.normal(size=(50, 4))]
    groups = close_groups(rows, largest=10)[0]
    assert (groups[:200] == groups[200:400]).all() and len(np.unique(groups)) == 250


@pytest.mark.slow
def test_records_that_were_logged_four_times_get_an_honest_score_and_audit(cli, tmp_path):
    # With so many records, the standard error of the estimated noise rate is a third of the tolerance.
    count, random = 4000, np.random.default_rng(0)
    inputs, truth = blobs(random, np.arange(count) % 2)
    is_wrong = np.arange(count) % 5 == 0
    # The copies of a record lie on both sides of midnight.
    days = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.integers(365, size=count), "D")
    records = pd.DataFrame(inputs.round(2)).add_prefix("x").assign(label=truth ^ is_wrong)
    table = pd.concat([records.assign(seen=days + pd.Timedelta(seconds=each)) for each in (-40, -9, 5, 31)])
    data = save(tmp_path / "t.csv", table.to_csv(index=False))
    dataset = custom(data)
    assert set(dataset.train.rows % count).isdisjoint(dataset.test.rows % count)

    row = earl_ray.run(store="store", data=data, random_features=256, save_model=True)
    assert row.faa == pytest.approx(100 * (1 - is_wrong[dataset.test.rows % count].mean()), abs=3)
    assert row.estimated_noise_rate == pytest.approx(0.2, abs=0.06)
    assert cli("audit", "store", "--out", "audit.csv")[0] == 0
    assert is_wrong[pd.read_csv("audit.csv").sample_id[: 4 * is_wrong.sum()] % count].mean() > 0.8
