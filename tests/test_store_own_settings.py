"""Columns for the settings that users' own parts bring."""

import pyarrow as pa
import pytest

import earl_ray
from earl_ray.store.schema import SCHEMAS, TrialResult
from earl_ray.store.store import Store
from earl_ray.store.tables import to_parquet
from earl_ray.trial.plan import Trial
from tests.support.trials import SMALL, table, trial


def row(seed, **own):
    return {**trial(seed=seed).row("failed"), **own, "own_settings": ",".join(own) or None}


def stored(path, *rows):
    (store := Store(str(path))).prepare()
    for each in rows:
        store.commit(TrialResult(each))
    return store


def by_seed(frame, name):
    return frame.sort_values("seed")[name].astype(object).fillna("null").tolist()


def test_pandas_and_load_show_own_settings_and_integers_share_a_column_with_fractions(tmp_path):
    stored(tmp_path, row(0), row(1, q=2, shape="wide", gated=True, unset=None), row(2, q=0.7))
    for frame in (table(tmp_path), earl_ray.load(tmp_path).trials):
        assert by_seed(frame, "q") == ["null", 2, 0.7]
        assert by_seed(frame, "shape") == ["null", "wide", "null"]
        assert by_seed(frame, "gated") == ["null", True, "null"]
        assert by_seed(frame, "unset") == ["null"] * 3


@pytest.mark.parametrize("other", ["high", True])
def test_another_kind_of_value_is_refused_and_even_so_never_breaks_a_store(tmp_path, other):
    store = stored(tmp_path / "one", row(0, q=0.5))
    store.check_settings([row(1, q=3)])
    with pytest.raises(earl_ray.InputError, match="a number in the store"):
        store.check_settings([row(1, q=other)])
    with pytest.raises(earl_ray.InputError, match="a number for earl"):
        Store(str(tmp_path / "new")).check_settings([row(0, q=1), row(1, q=other)])
    as_text = ["0.5", str(other).lower()]
    stored(tmp_path / "two", row(1, q=other))
    assert by_seed(earl_ray.load(tmp_path / "one", tmp_path / "two").trials, "q") == as_text
    store.commit(TrialResult(row(1, q=other)))
    assert by_seed(table(store.address), "q") == by_seed(earl_ray.load(store.address).trials, "q") == as_text


def test_an_integer_that_a_float_would_round_is_refused(tmp_path):
    with pytest.raises(earl_ray.InputError, match="too large"):
        stored(tmp_path).check_settings([row(0, salt=2**53 + 1)])


def test_an_own_setting_may_become_a_column_of_a_later_release(tmp_path, monkeypatch):
    stored(tmp_path, row(0, warm_up=0.5))
    monkeypatch.setitem(SCHEMAS, "trials", SCHEMAS["trials"].append(pa.field("warm_up", pa.int64())))
    stored(tmp_path, row(1) | {"warm_up": 3})
    assert by_seed(table(tmp_path), "warm_up") == by_seed(earl_ray.load(tmp_path).trials, "warm_up") == [0.5, 3]


@pytest.mark.parametrize("columns", [b"", to_parquet(SCHEMAS["trials"].empty_table())], ids=["empty", "outdated"])
def test_own_settings_outlive_the_list_of_columns(tmp_path, columns):
    store = stored(tmp_path, row(0, q=0.5))
    store.files.write("trials/columns.parquet", columns)
    assert earl_ray.load(tmp_path).trials.q.tolist() == [0.5]
    store.repair()
    assert table(tmp_path).q.tolist() == [0.5]


def test_run_returns_own_settings_and_checks_them_before_training(tmp_path, monkeypatch):
    own, plain_row = {"width": 64, "own_settings": "width"}, Trial.row
    monkeypatch.setattr(Trial, "row", lambda *arguments, **columns: plain_row(*arguments, **columns) | own)
    assert [earl_ray.run(store=tmp_path, **SMALL).width for _ in range(2)] == [64, 64]
    own["width"] = "wide"
    with pytest.raises(earl_ray.InputError, match="width is text"):
        earl_ray.run(store=tmp_path, **SMALL, seed=1)
    assert len(table(tmp_path)) == 1
