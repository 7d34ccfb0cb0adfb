"""What an update tells its user: how the model did on each batch before learning it, and what it has forgotten."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from earl_ray.plurals import counted
from earl_ray.results.metrics import Confusion

# A class got worse if it lost so many standard errors more samples than it gained (McNemar's test).
_SIGNIFICANT = 2
_MOST_CLASSES_NAMED = 10


class Compared(NamedTuple):
    """Samples that were predicted before and after an update."""

    # What they are, such as "test sample".
    noun: str
    labels: np.ndarray
    before: np.ndarray
    after: np.ndarray


def accuracy_in_words(labels: np.ndarray, predictions: np.ndarray) -> str:
    """The accuracy, beside that of always answering the commonest class."""
    confusion = Confusion.of(labels, predictions)
    return f"{confusion.accuracy:.2f}%. Always answering the commonest class gives {confusion.majority_baseline:.2f}%."


def score_before_learning(labels: np.ndarray, predictions: np.ndarray, known_classes: np.ndarray) -> str:
    """A sentence on a batch that the model has not learnt yet. Only the classes that it knows can be scored."""
    is_known = np.isin(labels, known_classes)
    if not is_known.any():
        return "All its classes are new, so it has no accuracy before learning."
    samples = counted(int(is_known.sum()), "sample") + ("" if is_known.all() else " of known classes")
    return f"Accuracy on its {samples}, before learning: {accuracy_in_words(labels[is_known], predictions[is_known])}"


def forgetting_in_words(old_names: Sequence[str], old_classes: np.ndarray, evidence: Sequence[Compared]) -> str:
    """Which old classes got worse. Each is scored on the first kind of evidence that has samples of it."""
    worse, scored, nouns = [], 0, []
    remaining = old_classes
    for noun, labels, before, after in evidence:
        present = np.intersect1d(remaining, labels)
        remaining = np.setdiff1d(remaining, present)
        scored += len(present)
        nouns += [f"{noun}s"] if len(present) else []
        for label in present.tolist():
            was_right, is_right = before[labels == label] == label, after[labels == label] == label
            lost, gained = np.sum(was_right & ~is_right), np.sum(is_right & ~was_right)
            if lost - gained >= _SIGNIFICANT * np.sqrt(lost + gained) > 0:
                change = f"from {100 * was_right.mean():.0f} to {100 * is_right.mean():.0f}"
                text = f"{old_names[label]} (recall {change} on {counted(len(is_right), noun)})"
                worse.append((is_right.mean() - was_right.mean(), text))

    if not scored:
        return "Whether old classes got worse is not known. To see that, give the data test rows of them."
    unscored = f" There were no samples to judge the other {len(remaining):,} by." if len(remaining) else ""
    if not worse:
        return f"No old class got clearly worse, of the {scored:,} with {' or '.join(nouns)}.{unscored}"
    named = ", ".join(text for _, text in sorted(worse)[:_MOST_CLASSES_NAMED])
    more = f", and {len(worse) - _MOST_CLASSES_NAMED:,} more" if len(worse) > _MOST_CLASSES_NAMED else ""
    return f"Old classes that got worse: {named}{more}.{unscored}"
