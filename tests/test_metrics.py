import numpy as np
import pytest
from sklearn import metrics as reference

from earl_ray.results import metrics
from earl_ray.results.summary import pool_seeds
from tests.support.trials import digits, run, trial


def test_faa_and_ff_of_a_worked_case():
    matrix = [[90], [95, 80], [60, 85, 50]]
    assert metrics.final_average_accuracy(matrix) == 65
    # Task 0 fell from 95, its best, to 60. Task 1 ended at its best.
    assert metrics.final_forgetting(matrix) == (35 + 0) / 2
    assert metrics.final_forgetting([[90]]) is None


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
