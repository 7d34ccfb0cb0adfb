"""The measures of a trial. `matrix[t][j]` is the accuracy on task j after task t, for j up to t."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

# A task without test samples has no accuracy, and is left out of the means.
Matrix = Sequence[Sequence[float | None]]


class ClassScores(NamedTuple):
    """Arrays with a value for each class that is a label or a prediction. Scores are in percent."""

    classes: np.ndarray  # in ascending order
    samples: np.ndarray  # how many have it as their label
    precision: np.ndarray  # NaN for a class that is never predicted
    recall: np.ndarray  # NaN for a class without samples
    f1: np.ndarray


@dataclass(frozen=True)
class Confusion:
    """The cells of a confusion matrix that are not zero, and the measures that follow from them, in percent.

    `of` gives them in order of label. There is at most one for each sample, however many classes there are.
    The measures need at least one sample.
    """

    labels: np.ndarray
    predictions: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, predictions: np.ndarray) -> "Confusion":
        """Count the samples. Classes are any whole numbers."""
        classes, positions = np.unique(np.concatenate([labels, predictions]), return_inverse=True)
        rows, columns = positions.reshape(2, -1)
        cells, counts = np.unique(rows * len(classes) + columns, return_counts=True)
        return cls(classes[cells // len(classes)], classes[cells % len(classes)], counts)

    @classmethod
    def from_rows(
        cls, labels: Sequence[int], predicted_as: Sequence[Sequence[int]], counts: Sequence[Sequence[int]]
    ) -> "Confusion":
        """From those columns of the `classes` table. The rows of several trials add up."""
        repeated = np.repeat(labels, [len(row) for row in predicted_as])
        return cls(repeated, np.fromiter(chain(*predicted_as), np.int64), np.fromiter(chain(*counts), np.int64))

    @property
    def accuracy(self) -> float:
        """The share of the samples that are predicted correctly."""
        return 100 * float(self.counts[self.labels == self.predictions].sum() / self.counts.sum())

    @property
    def majority_baseline(self) -> float:
        """The accuracy of always answering the class that is commonest among the labels."""
        return 100 * float(self.by_class.samples.max() / self.counts.sum())

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that have samples."""
        return float(np.nanmean(self.by_class.recall))

    @property
    def macro_f1(self) -> float:
        """The mean F1 score of the classes that are a label or a prediction, as in scikit-learn."""
        return float(self.by_class.f1.mean())

    @cached_property
    def by_class(self) -> ClassScores:
        """Each class's precision, recall and F1 score."""
        classes = np.union1d(self.labels, self.predictions)

        def total(by: np.ndarray, counts: np.ndarray) -> np.ndarray:
            return np.bincount(classes.searchsorted(by), counts, len(classes))

        samples = total(self.labels, self.counts)
        predicted = total(self.predictions, self.counts)
        correct = 100 * total(self.labels, self.counts * (self.labels == self.predictions))
        with np.errstate(invalid="ignore"):
            precision, recall = correct / predicted, correct / samples
        return ClassScores(classes, samples.astype(np.int64), precision, recall, 2 * correct / (samples + predicted))


def predictions_among(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each sample's likeliest class, when it must be one of `classes`."""
    return classes[logits[:, classes].argmax(1)]


def accuracy_among(logits: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> float | None:
    """Percent correct when the prediction must be one of `classes`."""
    return 100 * float(np.mean(predictions_among(logits, classes) == labels)) if len(labels) else None


def final_average_accuracy(matrix: Matrix) -> float | None:
    """FAA: the mean accuracy over the tasks, after the last one. Tasks without test samples are left out."""
    tested = [accuracy for accuracy in matrix[-1] if accuracy is not None]
    return float(np.mean(tested)) if tested else None


def final_forgetting(matrix: Matrix) -> float | None:
    """The mean fall from best to final accuracy, over all tasks but the last."""
    falls = [
        max(row[task] or 0 for row in matrix[task:]) - final
        for task, final in enumerate(matrix[-1][: len(matrix) - 1])
        if final is not None
    ]
    return float(np.mean(falls)) if falls else None


def backward_transfer(matrix: Matrix) -> float | None:
    """The mean change from just after a task to the end, over all tasks but the last (Lopez-Paz and Ranzato, 2017)."""
    changes = [
        final - (matrix[task][task] or 0)
        for task, final in enumerate(matrix[-1][: len(matrix) - 1])
        if final is not None
    ]
    return float(np.mean(changes)) if changes else None


def purity(labels: np.ndarray, true_labels: np.ndarray) -> float | None:
    """Among the entries whose true label is known, and so not -1."""
    is_known = true_labels >= 0
    return float(np.mean(labels[is_known] == true_labels[is_known])) if is_known.any() else None


def class_balance(labels: np.ndarray, classes: int) -> float | None:
    """Entropy of the labels over that of an even spread across `classes`: 1 is even, 0 is a single class."""
    if not len(labels):
        return None
    shares = np.unique(labels, return_counts=True)[1] / len(labels)
    return float((shares * np.log(1 / shares)).sum() / np.log(classes)) if classes > 1 else 1.0


def diversity(features: np.ndarray, labels: np.ndarray) -> float | None:
    """Standard deviation of the features within a class, with classes weighed by their share."""
    if not len(labels):
        return None
    classes, counts = np.unique(labels, return_counts=True)
    spreads = [features[labels == label].std(0, dtype=np.float64).mean() for label in classes]
    return float(np.average(spreads, weights=counts))
