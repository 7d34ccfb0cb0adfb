import io
import os
import pickle
import random
import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.utils.estimator_checks import check_estimator

from earl_ray import ContinualClassifier, InputError
from earl_ray.estimator.inputs import read_given
from earl_ray.learn.hardware import using_threads
from earl_ray.tables.frames import table_of_frame
from earl_ray.tables.schema import Schema
from tests.support.files import picture, save
from tests.support.tables import customers
from tests.support.trials import ROOT

TABLE = customers()
X, Y = TABLE.drop(columns="label"), TABLE.label


def small(**settings):
    return ContinualClassifier(method="ridge", random_features=64, **settings)


@pytest.mark.slow
def test_scikit_learns_checks_pass():
    on_repeats = {
        f"check_sample_weight_equivalence_on_{form}_data": "Copies count once" for form in ("dense", "sparse")
    }
    results = check_estimator(ContinualClassifier(), on_skip=None, expected_failed_checks=on_repeats)
    # scikit-learn itself skips this one unless SciPy was started with an experimental switch.
    assert {each["check_name"] for each in results if each["status"] != "passed"} <= {
        "check_array_api_input",
        *on_repeats,
    }
    assert len(results) > 50


def test_it_works_in_pipelines_and_searches_with_any_setting():
    assert cross_val_score(small(), X, Y, cv=2).min() > 0.9
    assert make_pipeline(OneHotEncoder(), small()).fit(X[["plan"]], Y).score(X[["plan"]], Y) == 1
    search = GridSearchCV(ContinualClassifier(method="er", epochs=10), {"lr": [1e-9, 0.1]}, cv=2).fit(X, Y)
    assert search.best_estimator_.settings_["lr"] == 0.1 and clone(search.best_estimator_).get_params()["epochs"] == 10


@pytest.mark.parametrize("settings", [{}, {"method": "er", "epochs": 20, "lr": 0.2}])
def test_new_classes_and_categories_need_no_announcing(settings):
    numbers = Y.map({"stay": 10, "leave": 30})
    model = ContinualClassifier(**settings).fit(X, numbers)
    model.partial_fit(X[:60].assign(plan=["gold", "silver"] * 30), [20, 5] * 30)
    assert model.classes_.tolist() == [5, 10, 20, 30]
    asked = X[:4].assign(plan=["silver", "basic", "gold", "pro"]).iloc[:, ::-1]
    assert model.predict(asked).tolist() == [5, 10, 20, 30]
    assert model.predict_proba(asked).argmax(1).tolist() == [0, 1, 2, 3]
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict_proba(asked), model.predict_proba(asked))


def test_its_folder_and_the_commands_are_the_same(cli, tmp_path):
    model = small().fit(X, Y == "stay")
    model.save("saved")
    loaded = ContinualClassifier.load("saved")
    assert loaded.classes_.tolist() == [False, True] and loaded.columns_["joined"] == "date"
    np.testing.assert_allclose(loaded.predict_proba(X.to_numpy()), model.predict_proba(X), atol=1e-9)
    save(tmp_path / "t.csv", X.assign(label=Y == "stay").to_csv(index=False))
    assert cli("predict", "saved", "t.csv", "--out", "p.csv")[0] == 0
    predicted = pd.read_csv("p.csv")
    assert predicted.prediction.tolist() == model.predict(X).tolist()
    np.testing.assert_allclose(predicted.novelty, model.novelty(X), rtol=1e-3)
    with pytest.raises(InputError, match="save: saved exists"):
        model.save("saved")


def test_it_loads_and_teaches_an_export_of_the_first_format():
    machines = pd.read_csv(ROOT / "searches/own_data/machines.csv")
    model = ContinualClassifier.load(ROOT / "tests/models/format_1")
    inputs = machines[list(model.columns_)]
    assert model.score(inputs, machines.true_label) > 0.8
    model.partial_fit(inputs[:64].assign(speed=9000), ["racing"] * 64)
    assert model.score(inputs[:50].assign(speed=9000), ["racing"] * 50) > 0.8
    assert model.score(inputs, machines.true_label) > 0.8
    with pytest.raises(InputError, match="knows its columns by name"):
        model.predict(inputs.to_numpy())


def test_a_few_rows_are_stored_as_many_are():
    frame = X[:9].assign(
        written=["2026-01-31", "2026-01-31 23:59:59.9", "2026-01-31T01:00+02:00"] * 3,
        zoned=X.joined[:9].dt.tz_localize("Asia/Tokyo"),
        code=pd.array([7, None, -1] * 3, "Int64"),
        whole=[7.0, np.nan, -0.0] * 3,
        word=[" a  B", "?", "TRUE"] * 3,
    )
    kinds = ["category", "number", "date", "category", "category", "date", "date", "category", "category", "category"]
    schema = Schema([{"name": name, "kind": kind} for name, kind in zip(frame.columns, kinds, strict=True)])
    one_by_one = [table_of_frame(frame[row : row + 1], "X") for row in range(9)]
    np.testing.assert_array_equal(schema.encode(*one_by_one), schema.encode(table_of_frame(frame, "X")))


def test_it_takes_texts_and_images_in_any_form(tmp_path, tiny):
    texts, labels = ["a b c", "x y z z y", "a c b", "z y x y z"] * 5, ["first", "second"] * 10
    model = small(backbone=tiny("bert")).fit(texts, labels)
    for given in (pd.Series(texts), np.array(texts), pd.DataFrame({"text": texts})):
        assert model.predict(given).tolist() == labels

    pictures = [picture(number % 2, (8, 8), number) for number in range(20)]
    arrays = np.array(pictures)
    paths = [save(tmp_path / f"{number}.png", each) for number, each in enumerate(pictures)]
    model = small(backbone="linear").fit(arrays, labels)
    expected = model.predict_proba(arrays)
    assert model.score(arrays, labels) == 1
    for given in (pictures, paths, arrays / 255, arrays.transpose(0, 3, 1, 2), pd.DataFrame({"file": paths})):
        assert np.array_equal(model.predict_proba(given), expected)


@pytest.mark.parametrize("is_learnt", [False, True])
def test_the_audit_puts_wrong_labels_first(is_learnt):
    later = customers(seed=1)
    labels = later.pop("label")
    labels[[4, 9, 50]] = labels[[4, 9, 50]].map({"stay": "leave", "leave": "stay"})
    # A network that trains this long memorises the wrong labels that it is given.
    model = ContinualClassifier(method="finetune", epochs=150, lr=0.1) if is_learnt else small()
    audit = (model.fit(later, labels) if is_learnt else model.fit(X, Y)).audit(later, labels)
    assert sorted(audit.sample_id[:3]) == [4, 9, 50] and len(audit) == len(later)
    assert (audit.suggested_label != audit.label)[:3].all() and audit.probability_wrong.is_monotonic_decreasing


def test_the_largest_whole_numbers_are_labels():
    assert small().fit(X[:4], [1, 2**63 - 1] * 2).classes_.tolist() == [1, 2**63 - 1]


def test_it_changes_nothing_in_its_callers_process(tmp_path, monkeypatch, tiny):
    import transformers

    def snapshot():
        generators = random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()
        of_torch = torch.get_num_threads(), torch.is_grad_enabled(), torch.get_default_dtype()
        of_transformers = transformers.logging.get_verbosity(), transformers.logging.is_progress_bar_enabled()
        return generators, of_torch, of_transformers, dict(os.environ), list(tmp_path.iterdir())

    backbone = tiny("bert")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path / "cache"))
    with using_threads(2):
        before = snapshot()
        small().fit(X, Y).partial_fit(X, Y)
        assert snapshot() == before
        beside_text = ContinualClassifier(method="er", backbone=backbone, epochs=20, lr=0.2)
        assert beside_text.fit(X.assign(text="a b"), Y).score(X.assign(text="a b"), Y) > 0.9
        # The cache keeps the checksums of pretrained files.
        assert snapshot()[:-1] == before[:-1]


def test_intervals_are_the_same_categories_in_a_frame_and_in_its_csv_file():
    values = {
        "cut": pd.cut([1, 15, np.nan], [0, 10, 20]),
        "quantile": pd.qcut([0.1, 0.7, np.nan], 2),
        "span": pd.arrays.IntervalArray.from_tuples([(0, 1), (1, 2), None]),
    }
    frame, schema = pd.DataFrame(values), Schema([{"name": name, "kind": "category"} for name in values])
    written = pd.read_csv(io.StringIO(frame.to_csv(index=False)))
    codes, from_file = (pd.DataFrame(schema.encode(table_of_frame(each, "X"))) for each in (frame, written))
    pd.testing.assert_frame_equal(codes, from_file, check_exact=True)
    assert (codes.nunique() == 2).all()
    assert small().fit(X.assign(band=pd.cut(X.amount, 4)), Y).columns_["band"] == "category"


def test_columns_that_are_left_out_are_named():
    with pytest.warns(UserWarning, match=r"user_id \(an id, .*\), true_label \(a reserved name\)"):
        model = small().fit(X.assign(user_id=range(120), true_label=Y), Y)
    with pytest.warns(UserWarning, match="extra"):
        model.partial_fit(X.assign(extra=1), Y)
    with warnings.catch_warnings(action="error"):
        assert "town" not in small(ignore=["town", "task"]).fit(X.assign(task=0), Y).columns_


def test_a_copy_of_the_labels_is_left_out():
    with pytest.warns(UserWarning, match=r"outcome, class_id \(a copy of the label\)"):
        model = small().fit(X.assign(outcome=Y.str.upper(), class_id=(Y == "stay") + 10), Y)
    assert not {"outcome", "class_id"} & set(model.columns_)


def test_numbered_columns_are_matched_by_their_numbers():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 4)))
    model = small().fit(frame[[2, 0, 1]], frame[2] > 0)
    expected = model.predict_proba(frame[[2, 0, 1]])
    for given in (frame, frame[[0, 1, 2]], frame[[2, 0, 1]].to_numpy()):
        assert np.array_equal(model.predict_proba(given), expected)


def test_a_text_may_end_in_the_name_of_an_image():
    assert read_given(["see attached scan.png", "thanks", None]).names == ["text"]
    assert read_given(["scan", "a.png", None, "b.JPG"]).names == ["image"]


def test_bad_input_is_refused_and_the_model_stays_as_it_was():
    model = small().fit(X, Y == "stay")
    before = model.predict_proba(X)
    for call, message in [
        (lambda: model.predict(X.drop(columns="town")), "no column town"),
        (lambda: model.predict(X[:1].assign(amount="much")), "row 1: amount is 'much'"),
        (lambda: model.partial_fit(X, Y), "another type"),
        (lambda: model.partial_fit(X, [True]), "inconsistent numbers of samples"),
        (lambda: model.partial_fit(X, Y.where(Y.index != 2)), "row 2 is missing"),
        (lambda: small().fit(X, Y).partial_fit(X, Y + "."), r"'leave\.' for 'leave', 'stay\.' for 'stay'"),
        (lambda: small().partial_fit(X, Y, classes=["Stay"]), "only in letter case: 'Stay' for 'stay'"),
        (lambda: small(noise_rate=0.2).fit(X, Y), "setting of a trial"),
        (lambda: small(buffer_sise=5).fit(X, Y), "Did you mean buffer_size"),
        (lambda: small().fit(np.full((4, 8, 8), -1.0), [0, 1] * 2), "pixels from 0 to 255"),
        (lambda: small().fit(X[:4], np.array([1, 2**63] * 2, np.uint64)), "beyond the range of int64"),
        (lambda: small(random_state=1).fit(X, Y).set_params(random_state=None).partial_fit(X, Y), "cannot be unset"),
        (lambda: model.set_params(method="er").partial_fit(X, Y == "stay"), "method: only epochs"),
    ]:
        with pytest.raises(InputError, match=message):
            call()
    assert np.array_equal(model.predict_proba(X), before)
