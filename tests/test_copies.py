"""Ridge learns a sample that was copied with its label once, and equal inputs that are separate cases each time."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from earl_ray import ContinualClassifier
from earl_ray.protocol.stream import Stream, Task
from earl_ray.trust.copies import find_copies
from earl_ray.trust.learnt_samples import LearntSamples
from tests.support.files import save
from tests.test_ridge import blobs, learnt

RANDOM = np.random.default_rng(0)
INPUTS, TRUTH = blobs(RANDOM, np.arange(200) % 2, gap=3)
LABELS = TRUTH ^ (np.arange(200) < 40)
NEW_INPUTS = RANDOM.normal(size=(50, 4))


def copies_in(samples, labels, tasks=1):
    labels = np.asarray(labels)
    parts = np.array_split(np.arange(len(labels)), tasks)
    stream = Stream(labels, [Task(index, np.unique(labels[ids]), ids, 1) for index, ids in enumerate(parts)])
    return find_copies(samples, stream, labels.max() + 1, LearntSamples()).tolist()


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
    status, printed = cli("update", "shared", "old.csv", "--out", "next")
    assert status == 0 and "are copies" not in printed and "holds a hash" in printed


@pytest.mark.parametrize("tasks", [1, 2])
def test_copies_of_texts_and_images_are_found(tasks):
    texts = pa.table({"text": ["red", "green", "blue", "Red", "pink", "blue"]})
    images = np.random.default_rng(0).integers(256, size=(4, 8, 8, 3), dtype=np.uint8)[[0, 1, 2, 0, 3, 2]]
    for samples in (texts, images):
        assert copies_in(samples, [0, 1, 0, 0, 1, 0], tasks) == [3, 5]


def test_labels_that_were_given_independently_all_count():
    assert copies_in(np.tile(INPUTS, (2, 1)), np.r_[LABELS, TRUTH ^ (np.arange(200) >= 160)]) == []


def test_rare_events_on_recurring_inputs_all_count():
    items = np.arange(3000) % 200
    is_event = (items < 15) & (np.random.default_rng(0).random(3000) < 0.3)
    assert copies_in(INPUTS[items], is_event.astype(int)) == []


def test_a_few_conflicts_count_and_do_not_hide_the_copies():
    relabelled = LABELS ^ (np.arange(200) < 30)
    assert copies_in(np.tile(INPUTS, (2, 1)), np.r_[LABELS, relabelled]) == list(range(230, 400))


@pytest.mark.parametrize("tasks", [1, 5])
def test_rows_that_repeat_by_chance_all_count(tasks):
    bits = np.random.default_rng(0).integers(2, size=(500, 6))
    assert copies_in(bits.astype(float), bits.sum(1) % 2, tasks) == []


def test_a_common_input_still_outweighs_a_rare_one():
    rows = np.r_[:200, 1:10, np.zeros(99, int)]
    assert len(copies_in(INPUTS[rows], LABELS[rows])) == 9 + 100 - 5


def test_a_class_that_was_oversampled_many_times_is_learnt_once():
    rows = np.r_[:200, np.tile(np.arange(0, 20, 2), 30)]
    assert copies_in(INPUTS[rows], LABELS[rows]) == list(range(200, 500))
