from dataclasses import replace

import numpy as np
import pytest
from sklearn import metrics as reference

from earl_ray.architecture.base import SampleSet
from earl_ray.results import metrics
from earl_ray.results.summary import pool_seeds
from tests.support.trials import digits, run, start, trial


def test_faa_and_ff_of_a_worked_case():
    matrix = [[90], [95, 80], [60, 85, 50]]
    assert metrics.final_average_accuracy(matrix) == 65
    # Task 0 fell from 95, its best, to 60. Task 1 ended at its best.
    assert metrics.final_forgetting(matrix) == (35 + 0) / 2
    assert metrics.final_forgetting([[90]]) is None
    # Task 0 fell from the 90 that it had when it was learnt, and task 1 rose from 80.
    assert metrics.backward_transfer(matrix) == (-30 + 5) / 2
    assert metrics.backward_transfer([[None], [None, 80], [None, 85, 50]]) == 5
    assert metrics.backward_transfer([[60, 85, 50]]) is None


def test_a_prediction_is_made_among_the_given_classes():
    logits, labels = np.array([[1, 0, 2, 9], [0, 3, 2, 9]]), np.array([0, 1])
    assert metrics.accuracy_among(logits, labels, np.array([2, 0, 1])) == 50
    assert metrics.accuracy_among(logits, labels, np.array([1, 0])) == 100


@pytest.mark.filterwarnings("ignore:y_pred contains classes not in y_true")
def test_class_measures_equal_scikit_learns():
    random = np.random.default_rng(0)
    # Class -1 is never predicted, and class 900 is never a label.
    labels = random.choice([-1, 2, 5, 40], 500, p=[0.05, 0.6, 0.25, 0.1])
    predictions = np.where((random.random(500) < 0.6) & (labels >= 0), labels, random.choice([2, 5, 40, 900], 500))
    confusion = metrics.Confusion.of(labels, predictions)

    matrix = reference.confusion_matrix(labels, predictions)
    assert confusion.counts.tolist() == matrix[matrix > 0].tolist()
    assert confusion.accuracy == pytest.approx(100 * reference.accuracy_score(labels, predictions))
    assert confusion.majority_baseline == pytest.approx(100 * np.mean(labels == 2))
    assert confusion.balanced_accuracy == pytest.approx(100 * reference.balanced_accuracy_score(labels, predictions))
    assert confusion.macro_f1 == pytest.approx(100 * reference.f1_score(labels, predictions, average="macro"))
    *scores, samples = reference.precision_recall_fscore_support(labels, predictions, zero_division=np.nan)
    own = confusion.by_class
    assert (own.classes.tolist(), own.samples.tolist()) == ([-1, 2, 5, 40, 900], samples.tolist())
    np.testing.assert_allclose([own.precision, own.recall, own.f1], 100 * np.array(scores))


def test_buffer_measures_of_worked_cases():
    assert metrics.purity(np.array([0, 1, 2, 2]), np.array([0, 1, 2, 5])) == 0.75
    assert metrics.class_balance(np.array([3, 3, 5, 5]), classes=4) == pytest.approx(0.5)
    features = np.array([[0.0, 0], [2, 6], [5, 5], [7, 7]])
    assert metrics.diversity(features, np.array([0, 0, 1, 2])) == pytest.approx((1 + 3) / 2 * 2 / 4)


def test_a_trials_row_follows_from_its_details():
    result = run(class_order="shuffled", seed=3)
    accuracy, buffer = (result.details[name].to_pandas() for name in ("accuracy", "buffer"))
    matrix = accuracy.pivot(index="after_task", columns="task", values="accuracy")
    assert result.row["faa"] == pytest.approx(matrix.iloc[-1].mean())
    assert result.row["ff"] == pytest.approx((matrix.max() - matrix.iloc[-1]).iloc[:-1].mean())
    assert result.row["faa_task_il"] == pytest.approx(accuracy.query("after_task == 4").accuracy_task_il.mean())
    assert accuracy.accuracy[0] == accuracy.accuracy_task_il[0]
    assert (buffer.true_label == digits().train.labels[buffer.sample_id]).all()
    purities = (buffer.label == buffer.true_label).groupby(buffer.task).mean()
    assert (result.row["purity"], result.row["mean_purity"]) == pytest.approx((purities.iloc[-1], purities.mean()))
    assert result.row["realised_noise_rate"] == 0.4


def test_a_trials_class_measures_equal_scikit_learns_on_its_models_predictions():
    whole = digits()
    # Few test samples of the later classes, so that the mean over tasks differs from that over samples.
    test = whole.test.take(np.flatnonzero((whole.test.labels < 3) | (np.arange(len(whole.test.labels)) % 4 == 0)))
    training = start(replace(whole, test=test), epochs=1)
    seen_accuracies = []
    for task, _ in enumerate(training.epochs()):
        logits = training.trainer.evaluate(training.trainer.inputs(SampleSet(test.inputs)), np.arange(len(test.labels)))
        predicted = logits[:, : 2 * task + 2].argmax(1)
        seen_accuracies.append(100 * (predicted == test.labels)[test.labels < 2 * task + 2].mean())
    result = training.result()
    row, classes = result.row, result.details["classes"].to_pandas()

    assert result.details["tasks"]["seen_accuracy"].to_pylist() == pytest.approx(seen_accuracies)
    assert row["average_incremental_accuracy"] == pytest.approx(np.mean(seen_accuracies))
    assert row["test_accuracy"] == pytest.approx(seen_accuracies[-1]) != row["faa"]
    assert row["majority_baseline"] == pytest.approx(100 * np.bincount(test.labels).max() / len(test.labels))
    assert row["balanced_accuracy"] == pytest.approx(100 * reference.balanced_accuracy_score(test.labels, predicted))
    assert row["macro_f1"] == pytest.approx(100 * reference.f1_score(test.labels, predicted, average="macro"))
    *scores, _ = reference.precision_recall_fscore_support(test.labels, predicted, zero_division=np.nan)
    np.testing.assert_allclose(classes[["class_precision", "class_recall", "class_f1"]].T, 100 * np.array(scores))
    cells = classes.explode(["predicted_as", "predicted_counts"])
    matrix = np.zeros((10, 10))
    matrix[cells.label, cells.predicted_as.astype(int)] = cells.predicted_counts
    assert (matrix == reference.confusion_matrix(test.labels, predicted)).all()


def test_joint_training_has_no_incremental_measures_and_a_search_trial_no_test_measures():
    joint, search = run(method="joint", epochs=1), run(validation=0.2, epochs=1)
    assert joint.row["average_incremental_accuracy"] is joint.row["backward_transfer"] is None
    assert joint.row["balanced_accuracy"] > 0 and search.row["memory_mb"] > 0
    assert "balanced_accuracy" not in search.row and "classes" not in search.details
    assert search.details["tasks"]["seen_accuracy"].null_count == 5


def test_only_seeds_are_pooled():
    def row(faa, status="finished", **settings):
        return trial(**settings).row(status, faa=faa)

    rows = [
        row(10, seed=0),
        row(20, seed=1),
        row(None, "diverged", seed=2),
        row(70, amnesia=False),
        row(80, train_per_class=None),
        row(90, method="er"),
    ]
    cells = pool_seeds(rows)
    assert list(cells[0].settings) == ["method", "train_per_class", "amnesia"]
    assert [cell.mean_and_sd("faa") for cell in cells] == [
        (15, pytest.approx(50**0.5)),
        (70, None),
        (80, None),
        (90, None),
    ]
