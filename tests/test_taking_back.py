"""Forgetting samples, renaming and dropping classes, and weights."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

from earl_ray import ContinualClassifier, InputError
from earl_ray.methods.ridge.solver import RidgeProblem, RidgeSolution, Sums

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
# With kept rows, and on fixed features.
BOTH = pytest.mark.parametrize("keep_rows", [4096, 0])


def small(**settings):
    return ContinualClassifier(random_features=64, follow_drift=False, **settings)


def samples(seed, rows=240, classes="abcd", gap=5):
    random = np.random.default_rng(seed)
    numbers = random.integers(len(classes), size=rows)
    table = pd.DataFrame(gap * np.eye(4)[numbers] + random.normal(size=(rows, 4))).add_prefix("x")
    return table.assign(shop=random.choice(["north", "south"], rows)), np.array(list(classes), object)[numbers]


def sums_of(model, width=None):
    head = model._model.network.classifier.head
    sums = head.sums(head.in_features)
    return sums.of_features(torch.arange(head.in_features) < (width or head.in_features))


def assert_same_sums(one, other):
    for own, others in zip(one.tensors, other.tensors, strict=True):
        np.testing.assert_allclose(own, others, rtol=1e-4, atol=2e-3)


@pytest.mark.parametrize("seed", range(6))
def test_on_fixed_features_forgetting_equals_never_having_learnt(seed):
    random = np.random.default_rng(seed)
    first, (inputs, labels) = samples(seed, gap=2), samples(100 + seed, 120, gap=2)
    # The later rows reach beyond the first, and have gaps and a category of their own.
    inputs = inputs.assign(x0=3 * inputs.x0, x1=inputs.x1.mask(np.arange(120) % 7 == 0))
    inputs.loc[::5, "shop"] = "east"
    weights = random.uniform(0.2, 3, 120) if seed % 2 else np.ones(120)
    is_gone = (np.arange(120) > 7) & (random.random(120) < random.uniform(0.2, 0.8))
    forgot, never = small(keep_rows=0).fit(*first), small(keep_rows=0).fit(*first)
    forgot.partial_fit(inputs, labels, sample_weight=weights).forget(inputs[is_gone][::-1], labels[is_gone][::-1])
    never.partial_fit(inputs[~is_gone], labels[~is_gone], sample_weight=weights[~is_gone])
    # A new category draws its direction at random, so the later rows' own features are compared under one model.
    features, expected = forgot._model.network.classifier.features, None
    for table, names, some in ((*first, np.ones(240)), (inputs[~is_gone], labels[~is_gone], weights[~is_gone])):
        rows = features(torch.from_numpy(forgot._samples_of(table)))
        expected = expected or Sums.zeros(rows.shape[1], 4, like=rows)
        expected.add_samples(rows, torch.from_numpy(forgot.classes_.searchsorted(names)), torch.tensor(some).float())
    expected.gram.tril_()
    assert_same_sums(sums_of(forgot), expected)
    test = samples(200 + seed, 500, gap=2)[0]
    assert np.mean(forgot.predict(test) == never.predict(test)) > 0.95


def test_with_kept_rows_forgetting_leaves_the_very_model_that_never_saw_them():
    inputs, labels = samples(0)
    inputs.loc[0, "x0"], labels[1] = 999_999, "e"
    is_gone = np.arange(240) % 3 < 2
    forgot = small().fit(inputs, labels).forget(inputs[is_gone], labels[is_gone])
    never = small().fit(inputs[~is_gone], labels[~is_gone])
    assert forgot.classes_.tolist() == list("abcd")
    for name, tensor in never._model.saved.tensors.items():
        np.testing.assert_array_equal(forgot._model.saved.tensors[name], tensor, name)


@BOTH
def test_a_correction_undoes_a_batch_of_wrong_labels(keep_rows):
    (inputs, labels), test = samples(1, 600), samples(2)
    wrong = np.where(labels == "a", "b", labels)
    model = small(keep_rows=keep_rows).fit(*samples(0, 120)).partial_fit(inputs, wrong)
    assert model.score(*test) < 0.85
    is_wrong = wrong != labels
    model.forget(inputs[is_wrong], wrong[is_wrong]).partial_fit(inputs[is_wrong], labels[is_wrong])
    assert model.score(*test) > 0.98


@BOTH
def test_what_was_never_learnt_is_refused_and_nothing_changes(keep_rows):
    inputs, labels = samples(0)
    model = small(keep_rows=keep_rows).fit(inputs, labels).forget(inputs[:1], labels[:1])
    before, other = model.predict_proba(inputs), "a" if labels[1] != "a" else "b"
    for rows, names, message in (
        (inputs[:3], labels[:3], "1 of the 3 samples"),
        (inputs[1:2], [other], f"the input of sample 0 as '{labels[1]}'"),
        (inputs[1:2], ["z"], "has not learnt"),
        (inputs[:30], ["z"] * 30, "11 and 18 more"),
        (inputs.iloc[[1, 1]], labels[[1, 1]], "not that often"),
        (inputs[1:], labels[1:], "all the samples"),
    ):
        with pytest.raises(InputError, match=message):
            model.forget(rows, names)
    np.testing.assert_array_equal(model.predict_proba(inputs), before)


@BOTH
def test_a_row_that_was_sent_twice_is_gone_once_it_is_forgotten(keep_rows):
    inputs, labels = samples(0)
    model = small(keep_rows=keep_rows).fit(inputs, labels).partial_fit(inputs, labels)
    model.forget(inputs[:10], labels[:10]).forget(inputs.iloc[[10, 10]], labels[[10, 10]])
    assert sums_of(model).class_counts.sum() == 229
    with pytest.raises(InputError, match="has not learnt"):
        model.forget(inputs[:1], labels[:1])


@BOTH
def test_merged_classes_have_the_sums_of_one_class(keep_rows):
    inputs, labels = samples(0)
    merged = np.where(np.isin(labels, ["a", "b"]), "z", labels)
    model = small(keep_rows=keep_rows).fit(inputs, labels)
    apart = sums_of(model)
    model.rename_classes({"a": "z", "b": "z"})
    assert model.classes_.tolist() == ["c", "d", "z"] and model.score(inputs, merged) > 0.98
    assert sums_of(model).class_counts.tolist() == [np.sum(merged == name) for name in "zcd"]
    if not keep_rows:
        np.testing.assert_allclose(sums_of(model).class_sums[0], apart.class_sums[:2].sum(0))
    assert model.forget(inputs[:9], merged[:9]).partial_fit(inputs[:9], merged[:9]).score(inputs, merged) > 0.98


@pytest.mark.parametrize("settings", [{"random_features": 64}, {"method": "er", "epochs": 10, "lr": 0.2}])
@pytest.mark.slow
def test_any_method_renames_and_drops(settings, tmp_path):
    inputs, labels = samples(0)
    model = ContinualClassifier(**settings).fit(inputs, labels)
    before = model.predict(inputs)
    model.rename_classes({"a": "b", "b": "a"})
    np.testing.assert_array_equal(model.predict(inputs), pd.Series(before).replace({"a": "b", "b": "a"}))
    model.drop_classes(["c"]).save(tmp_path)
    is_d = labels == "d"
    model = ContinualClassifier.load(tmp_path).partial_fit(*samples(1, 20, "ba"))
    assert "c" not in model.predict(inputs) and model.score(inputs[is_d], labels[is_d]) > 0.9


def test_a_class_dropped_from_the_sums_leaves_only_its_spread_and_can_come_back():
    inputs, labels = samples(0)
    model = small(keep_rows=0).fit(inputs, labels)
    rows = model._model.network.classifier.features(torch.from_numpy(model._samples_of(inputs)))
    rows[labels == "b"] -= rows[labels == "b"].mean(0)
    model.drop_classes("b")
    np.testing.assert_allclose(sums_of(model).gram, (rows.T @ rows).tril(), atol=2e-3)
    assert model.classes_.tolist() == list("acd") and model.score(inputs[labels != "b"], labels[labels != "b"]) > 0.98
    assert model.partial_fit(inputs[labels == "b"], labels[labels == "b"]).score(*samples(1)) > 0.97


def test_another_method_refuses_by_name_what_it_cannot_do():
    inputs, labels = samples(0)
    model = ContinualClassifier(method="er", epochs=1).fit(inputs, labels)
    for action, change in {
        "forget samples": lambda: model.forget(inputs[:1], labels[:1]),
        "merge classes": lambda: model.rename_classes({"a": "b"}),
        "take sample weights": lambda: model.partial_fit(inputs, labels, sample_weight=np.arange(240) + 1),
    }.items():
        with pytest.raises(InputError, match=f"^er cannot {action}"):
            change()


def test_bad_classes_are_refused():
    model = small().fit(*samples(0))
    for message, change in {
        "no class 'e'": lambda: model.drop_classes("e"),
        "at least one": lambda: model.drop_classes(list("abcd")),
        "no class 'f'": lambda: model.rename_classes({"f": "a"}),
        "to nothing": lambda: model.rename_classes({"a": " "}),
        "letter case": lambda: model.rename_classes({"a": "cat", "b": "Cat"}),
    }.items():
        with pytest.raises(InputError, match=message):
            change()


def test_numbered_classes_can_get_names():
    inputs, labels = samples(0, classes="12")
    model = small().fit(inputs, labels.astype(int))
    assert model.rename_classes({2: 0}).classes_.tolist() == [0, 1]
    assert model.rename_classes({0: "no", 1: "yes"}).classes_.tolist() == ["no", "yes"]


def test_weighted_sums_give_scikit_learns_ridge_and_its_leave_one_out():
    random = np.random.default_rng(0)
    features, labels, weights = random.normal(2, size=(30, 5)), np.arange(30) % 3, random.uniform(0.1, 9, 30)
    given = [torch.from_numpy(each) for each in (features, labels, weights)]
    sums = Sums.zeros(5, 3, like=given[0])
    sums.add_samples(*given)
    solution = RidgeSolution(RidgeProblem(sums), torch.full((5,), 2.0, dtype=torch.float64))
    scaled, targets = weights * weights.sum() / np.square(weights).sum(), np.eye(3)[labels]
    np.testing.assert_allclose(solution.weight, Ridge(alpha=2).fit(features, targets, scaled).coef_)
    left_out = [
        Ridge(alpha=2).fit(features, targets, scaled * (np.arange(30) != row)).predict(features)[row]
        for row in range(30)
    ]
    np.testing.assert_allclose(solution.leave_one_out(*given), left_out)


@BOTH
@pytest.mark.slow
def test_sample_weights_count_across_updates_and_only_by_their_ratios(keep_rows):
    (trusted, labels), (doubtful, others), test = samples(0, 100, "ab"), samples(1, 300, "ba"), samples(2, classes="ab")

    def learnt(weight, unit):
        model = small(keep_rows=keep_rows).fit(trusted, labels, sample_weight=np.full(100, weight * unit))
        return model.partial_fit(doubtful, others, sample_weight=np.full(300, unit))

    assert learnt(1, 1).score(*test) < 0.2 and learnt(30, 1).score(*test) > 0.9
    assert np.mean(learnt(30, 1).predict(test[0]) == learnt(30, 1024).predict(test[0])) > 0.99


def test_a_sample_of_weight_zero_is_not_learnt():
    inputs, labels = samples(0)
    is_kept = labels != "c"
    weighted, without = small().fit(inputs, labels, is_kept), small().fit(inputs[is_kept], labels[is_kept])
    np.testing.assert_array_equal(weighted.predict_proba(inputs), without.predict_proba(inputs))
    for bad in (-np.ones(240), np.ones(3), np.zeros(240), np.full(240, np.nan)):
        with pytest.raises(ValueError, match="sample_weight"):
            small().fit(inputs, labels, bad)


@pytest.mark.slow
def test_class_weights_multiply_the_probabilities_in_python_in_an_export_and_after_a_rename(cli):
    inputs, labels = samples(0, classes="aaab", gap=1)
    inputs = inputs.drop(columns="shop")
    plain = small().fit(inputs, labels).predict_proba(inputs)
    for class_weight, factors in (("balanced", 1 / np.unique(labels, return_counts=True)[1]), ({"b": 9}, [1, 9])):
        model, expected = small(class_weight=class_weight).fit(inputs, labels), plain * factors
        expected /= expected.sum(1, keepdims=True)
        np.testing.assert_allclose(model.predict_proba(inputs), expected, atol=1e-6)
    model.rename_classes({"b": "c"}).save("model")
    assert model.class_weight == ContinualClassifier.load("model").class_weight == {"c": 9}
    program = torch.export.load("model/model.pt2").module()
    np.testing.assert_allclose(program(torch.tensor(inputs.to_numpy())).exp(), expected, atol=1e-3)


@pytest.mark.slow
def test_the_command_forgets_drops_renames_and_then_learns(cli):
    inputs, labels = samples(0, classes=["<=5", "b", "c", "d"])
    table = inputs.assign(label=labels)
    small().fit(inputs, labels).save("old")
    table[:20].to_csv("wrong.csv", index=False)
    table[:20].replace({"<=5": "low"}).query("label != 'd'").to_csv("right.csv", index=False)
    changes = ["--forget", "wrong.csv", "--drop", "d", "--rename", "<=5=low"]
    status, printed = cli("update", "old", "right.csv", "--out", "new", *changes)
    assert status == 0 and "Forgot the 20 samples" in printed and "buffer.parquet holds training samples" in printed
    model = ContinualClassifier.load("new")
    assert model.classes_.tolist() == ["b", "c", "low"] and len(model._model.saved.held_samples) == sum(labels != "d")
    for arguments, message in (
        ([], "nothing to do"),
        (["--forget", "wrong.csv"], "Nothing was forgotten"),
        (["--rename", "b"], "OLD=NEW"),
        (["--drop", "b", "--set", "lr=0.1"], "no use without DATA"),
    ):
        status, printed = cli("update", "new", "--out", "newer", *arguments)
        assert status == 2 and message in printed
    assert cli("update", "new", "--out", "newer", "--rename", "b=c")[0] == 0
    assert ContinualClassifier.load("newer").classes_.tolist() == ["c", "low"]


@pytest.mark.slow
def test_a_few_corrections_are_not_taken_for_the_latest_state_of_a_drifting_stream():
    months = [samples(seed, 200, "ab" if seed < 2 else "ba") for seed in range(8)]
    model = ContinualClassifier(random_features=64)
    for month in months[:-1]:
        model.partial_fit(*month)
    assert model._model.network.classifier.forecasts.predicting().favours_a_task
    inputs, labels = months[0]
    assert model.forget(inputs[:20], labels[:20]).partial_fit(inputs[:20], labels[:20]).score(*months[-1]) > 0.95
