"""Reading scikit-learn's digits from its installed files."""

from importlib.metadata import distribution

import numpy as np

from earl_ray.samples.dataset import Dataset, Split, fingerprint
from earl_ray.settings.dataset_facts import DatasetFacts


def read(facts: DatasetFacts) -> Dataset:
    """The digits, with a fixed test set."""
    # The file behind `sklearn.datasets.load_digits`. Importing scikit-learn takes longer than a trial on it.
    file = distribution("scikit-learn").locate_file("sklearn/datasets/data/digits.csv.gz")
    rows = np.loadtxt(str(file), np.uint8, delimiter=",")
    pixels = rows[:, :-1].reshape(-1, 8, 8, 1)
    labels = rows[:, -1].astype(np.int64)
    # The set comes without a split: every fifth image of each class is for testing.
    is_test = np.zeros(len(labels), bool)
    for label in np.unique(labels):
        is_test[np.flatnonzero(labels == label)[2::5]] = True
    train, test = Split(pixels, labels).divide(is_test)
    return Dataset(facts, train, test, fingerprint(train, test))
