"""Repairing and merging a store in a bucket."""

import pandas as pd

import earl_ray
from earl_ray.store.store import Store
from tests.support.trials import SMALL, trial


def test_a_store_on_s3_is_repaired_and_merged(s3, cli):
    source, merged = s3.uri("results/source"), s3.uri("results/merged")
    for seed in (0, 1):
        earl_ray.run(store=source, **SMALL, seed=seed, save_model=True)
    files = Store(source).files
    files.write("trials/Thumbs.db", b"stray")
    files.write(f"epochs/trial-{trial(seed=1).id}.parquet", b"PAR1")
    assert "1 trial must run again" in " ".join(Store(source).repair())
    assert pd.read_parquet("results/source/trials", filesystem=s3.filesystem()).seed.tolist() == [0]

    status, printed = cli("merge", source, "--out", merged)
    assert status == 0 and s3.secret not in printed
    assert "not empty" in cli("merge", source, "--out", merged)[1]
    for seed in (0, 2):
        earl_ray.run(store=merged, **SMALL, seed=seed)
    assert len(pd.read_parquet("results/merged/accuracy", filesystem=s3.filesystem())) == 30
    assert len(earl_ray.load(merged).details("accuracy", [trial().id])) == 15
    assert Store(merged).kept(trial().id, "model.json")
