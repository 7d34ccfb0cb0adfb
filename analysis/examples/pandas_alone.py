"""Accuracy after each task, with nothing but pandas."""

import sys

import pandas as pd


def main(store: str) -> None:
    """Print a row for each combination of the axes, and a column for each task."""
    trials = pd.read_parquet(f"{store}/trials").query("phase == 'final' and status == 'finished'")
    # The join also drops the details of any trial that was cut off while being written.
    accuracy = pd.read_parquet(f"{store}/accuracy").merge(trials, on="trial_id")
    # Name here every setting that your store varies, or its values are averaged. Null is a value: keep it.
    axes = ["method", "noise_rate", "buffer_size"]
    curves = accuracy.groupby([*axes, "after_task"], dropna=False).accuracy.mean()
    print(curves.unstack().round(1).to_string())


if __name__ == "__main__":
    main(sys.argv[1])
