"""The measures of a trial. `matrix[t][j]` is the accuracy on task j after task t, for j up to t."""

from collections.abc import Sequence

import numpy as np

# A task without test samples has no accuracy, and is left out of the means.
Matrix = Sequence[Sequence[float | None]]


def accuracy_among(logits: np.ndarray, labels: np.ndarray, classes: np.ndarray) -> float | None:
    """Percent correct when the prediction must be one of `classes`."""
    return 100 * float(np.mean(classes[logits[:, classes].argmax(1)] == labels)) if len(labels) else None


def final_average_accuracy(matrix: Matrix) -> float | None:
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
