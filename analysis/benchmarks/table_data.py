"""The real tables of the benchmarks, and CatBoost as they run it.

`--data` is a folder whose `own/` holds `letter.csv`, `pendigits.csv`, `gas_drift.parquet`, `elec2.parquet` and
`adult/` with `adult-train.csv` and `adult-test.csv`. The tables with a header have their classes in `label`.
Its `tables/` holds any tables of PMLB, as `.tsv.gz` files.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from earl_ray.protocol.noise import symmetric

STATIC = ("letter", "pendigits", "adult")
DRIFTING = ("gas_drift", "elec2")
_TEST_SHARE = 0.3
# Elec2 has no batches of its own, so it is cut into this many, in time order.
_ELEC2_BATCHES = 20
_NOT_INPUTS = ["label", "true_label", "split", "task"]
# CatBoost stops after so many rounds without a gain on this share of its rows.
_PATIENCE = 50
_VALIDATION_SHARE = 0.15


def pmlb_names(data: Path) -> list[str]:
    """The tables of PMLB that the folder has."""
    return sorted(path.name.removesuffix(".tsv.gz") for path in (data / "tables").glob("*.tsv.gz"))


def read(data: Path, name: str, seed: int) -> pd.DataFrame:
    """With the columns `label` and `split`. A stream has `task` and no test rows. Any other table is shuffled."""
    if name in DRIFTING:
        rows = pd.read_parquet(data / f"own/{name}.parquet").assign(split="train")
        return rows if "task" in rows else rows.assign(task=np.arange(len(rows)) * _ELEC2_BATCHES // len(rows))
    if name == "adult":
        parts = [
            pd.read_csv(data / f"own/adult/adult-{split}.csv", header=None, skipinitialspace=True).assign(split=split)
            for split in ("train", "test")
        ]
        rows = pd.concat(parts, ignore_index=True).sample(frac=1, random_state=seed, ignore_index=True)
        labels = rows.pop(rows.columns[-2]).str.rstrip(".")
        return rows.rename(columns=lambda column: column if column == "split" else f"x{column}").assign(label=labels)
    if name in STATIC:
        rows = pd.read_csv(data / f"own/{name}.csv")
    else:
        rows = pd.read_csv(data / f"tables/{name}.tsv.gz", sep="\t")
        labels = rows.pop("target")
        rows = rows.set_axis([f"x{number}" for number in range(rows.shape[1])], axis=1).assign(label=labels)
    return with_split(rows.sample(frac=1, random_state=seed, ignore_index=True))


def with_split(rows: pd.DataFrame, test_share: float = _TEST_SHARE) -> pd.DataFrame:
    """The first rows are for testing."""
    return rows.assign(split=np.where(np.arange(len(rows)) < test_share * len(rows), "test", "train"))


def with_noise(rows: pd.DataFrame, rate: float, seed: int) -> pd.DataFrame:
    """This share of each class's training rows gets another class, at random."""
    numbers, classes = pd.factorize(rows["label"])
    is_train = (rows["split"] == "train").to_numpy()
    numbers[is_train] = symmetric(numbers[is_train], rate, len(classes), np.random.default_rng([seed, 1]))
    return rows.assign(true_label=rows["label"], label=classes[numbers])


def inputs(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns that a model may read."""
    return rows.drop(columns=_NOT_INPUTS, errors="ignore")


def accuracy(model: Any, rows: pd.DataFrame) -> float:
    """In percent, against the true labels."""
    return 100 * float(np.mean(model.predict(inputs(rows)).ravel() == rows["true_label"].to_numpy()))


def catboost(rows: pd.DataFrame, seed: int, *, on_all_rows: bool = True) -> Any:
    """Default CatBoost on one thread, stopped early. If it is `on_all_rows`, it then trains that many rounds on all."""
    from catboost import CatBoostClassifier

    words = list(inputs(rows).select_dtypes(exclude=["number", "datetime"]))
    options = {"cat_features": words, "random_seed": seed, "thread_count": 1, "allow_writing_files": False}
    held = rows.sample(frac=_VALIDATION_SHARE, random_state=seed)
    rest = rows.drop(held.index)
    held = held[held["label"].isin(rest["label"])]
    model = CatBoostClassifier(early_stopping_rounds=_PATIENCE, verbose=False, **options)
    model.fit(inputs(rest), rest["label"], eval_set=(inputs(held), held["label"]))
    if not on_all_rows:
        return model
    again = CatBoostClassifier(model.tree_count_, model.learning_rate_, verbose=False, **options)
    return again.fit(inputs(rows), rows["label"])
