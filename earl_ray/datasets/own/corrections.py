"""Replacing a user's labels by those that a person has verified."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from earl_ray.datasets.classes import as_class_names, natural_order, numbers_of
from earl_ray.datasets.own.labelled import Labelled, followed_by_others
from earl_ray.datasets.own.verified import VERIFIED, read_verified
from earl_ray.files.reading import reading
from earl_ray.plurals import listed
from earl_ray.samples.dataset import Dataset, Split, sample_ids


def with_corrections(found: Labelled, location: str | None) -> Labelled:
    """The data with the verified labels in this table. Every sample stays on its side of the split.

    A class whose last training sample is corrected is gone, and a verified label that is no class makes a new one.
    """
    if location is None:
        return found
    train, test = found.train, found.test
    samples = _samples(train, test)
    old_names = np.array(found.class_names, object)
    given = old_names[np.concatenate([train.labels, test.labels])]

    with reading(f"corrections: cannot read {location}"):
        verified = read_verified(location, samples, found.class_names)
        words = given.copy()
        named = as_class_names(pa.chunked_array([verified[VERIFIED].tolist()], pa.string()), found.class_names)
        words[verified.index] = named.to_numpy()
        if "label" in verified:
            _check_same_data(verified, given, samples)
        trained = natural_order(pd.unique(words[: len(train.labels)]))
    if set(trained) == set(found.class_names[: found.trained]):
        # A file may have given the classes an order of its own.
        trained = found.class_names[: found.trained]
    class_names = followed_by_others(trained, [*pd.unique(words), *found.class_names])

    def numbers(names: np.ndarray) -> np.ndarray:
        return numbers_of(pa.chunked_array([names], pa.string()), class_names)

    is_verified = samples.index.isin(verified.index)
    record = pa.table({"label": given, VERIFIED: np.where(is_verified, words, "")})

    def corrected(split: Split, rows: slice) -> Split:
        # The last entry keeps -1, which marks a true label that is not known.
        renumbered = np.append(numbers(old_names), -1)
        true_labels = None if split.true_labels is None else renumbered[split.true_labels]
        return replace(split, labels=numbers(words[rows]), true_labels=true_labels, corrections=record[rows])

    remark = f"{len(verified):,} labels verified, of which {np.count_nonzero(words != given):,} changed"
    if new := [repr(name) for name in trained if name not in found.class_names[: found.trained]]:
        remark += f", some to the new classes {listed(new)}"
    return found.remarking(remark)._replace(
        class_names=class_names,
        trained=len(trained),
        train=corrected(train, slice(len(train.labels))),
        test=corrected(test, slice(len(train.labels), None)),
    )


def verified_labels(dataset: Dataset) -> pd.DataFrame:
    """The samples that its corrections name: `sample_id`, any `id`, the data's own `label`, and `verified_label`."""
    train, test = dataset.train, dataset.test
    records = pa.concat_tables([train.corrections, test.corrections]).to_pandas()
    return _samples(train, test).join(records)[records[VERIFIED] != ""]


def _samples(train: Split, test: Split) -> pd.DataFrame:
    samples = pd.DataFrame({"sample_id": sample_ids(train, test)})
    if train.names is not None and test.names is not None:
        samples["id"] = [*train.names.to_pylist(), *test.names.to_pylist()]
    return samples


def _check_same_data(verified: pd.DataFrame, given: np.ndarray, samples: pd.DataFrame) -> None:
    """An audit's file repeats each label. If the data now has a third one there, its rows have probably moved."""
    in_data = given[verified.index]
    is_foreign = (verified["label"] != "") & (verified["label"] != in_data) & (verified[VERIFIED] != in_data)
    if is_foreign.any():
        sample = int(verified.index[is_foreign][0])
        raise ValueError(
            f"it says that sample_id {samples['sample_id'][sample]} is labelled {verified['label'][sample]!r}, and the "
            f"data has {given[sample]!r} there. Have the data's rows moved? If not, and the file shows labels that "
            "were corrected, add its verified labels to those corrections. Otherwise remove its column label"
        )
