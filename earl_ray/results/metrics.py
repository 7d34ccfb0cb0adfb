"""The measures of a trial. `matrix[t][j]` is the accuracy on task j after task t, for j up to t."""

from collections.abc import Sequence

import numpy as np


def accuracy_among(logits: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> float:
    """Percent correct when the prediction must be one of `classes`."""
    return 100 * float(np.mean(classes[logits[:, classes].argmax(1)] == labels))


def final_average_accuracy(matrix: Sequence[Sequence[float]]) -> float:
    return float(np.mean(matrix[-1]))


def final_forgetting(matrix: Sequence[Sequence[float]]) -> float | None:
    """The mean fall from best to final accuracy, over all tasks but the last."""
    falls = [max(row[task] for row in matrix[task:]) - matrix[-1][task] for task in range(len(matrix) - 1)]
    return float(np.mean(falls)) if falls else None


def purity(labels: np.ndarray, true_labels: np.ndarray) -> float | None:
    return float(np.mean(labels == true_labels)) if len(labels) else None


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
