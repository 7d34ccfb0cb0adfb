"""`evaluate` scores an export, and fails it only if it is significantly worse than another."""

import numpy as np
import pytest
from scipy.stats import binomtest

from earl_ray import ContinualClassifier
from earl_ray.serving.evaluate import PairedErrors
from tests.support.files import class_folders, measurements, save
from tests.support.trials import ROOT

TABLE = measurements(("a", "b", "c", "d"), each=60)
LEARNT, NEW = TABLE[:160], TABLE[160:]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")

    def fit(name, table, **settings):
        ContinualClassifier(**settings).fit(table.drop(columns="label"), table.label).save(folder / name)

    fit("good", LEARNT, random_features=64)
    fit("swapped", LEARNT.replace({"label": {"a": "b", "b": "a"}}), random_features=64)
    # It lacks the first class and a column, so its classes have other numbers.
    fit("narrow", LEARNT[LEARNT.label != "a"].drop(columns="x0"), random_features=64)
    fit("replaying", LEARNT, method="er", buffer_size=20, epochs=1)
    save(folder / "new.csv", NEW.to_csv(index=False))
    return folder


@pytest.mark.slow
def test_only_a_significantly_worse_model_fails(cli, models):
    good, swapped, data = models / "good", models / "swapped", models / "new.csv"
    status, printed = cli("evaluate", swapped, data)
    assert status == 0 and "Accuracy: 50.00%" in printed and "has learnt" not in printed
    status, printed = cli("evaluate", swapped, data, "--against", good)
    assert status == 1 and "right on 0 samples, and only the old one on 40" in printed
    assert "a (recall from 100 to 0 on 20 samples), b (" in printed
    status, printed = cli("evaluate", good, data, "--against", swapped)
    assert status == 0 and "significantly better" in printed
    assert cli("evaluate", good, data, "--against", good)[0] == 0
    status, printed = cli("evaluate", swapped, save(models / "few.csv", NEW[:8].to_csv(index=False)), "--against", good)
    assert status == 0 and "not significantly different" in printed


def test_copies_of_a_few_errors_are_not_significant(cli, models, tmp_path):
    data = save(tmp_path / "t.csv", NEW.iloc[np.tile(np.arange(8), 5)].to_csv(index=False))
    status, printed = cli("evaluate", models / "swapped", data, "--against", models / "good")
    assert status == 0 and "left out of the comparison: 32" in printed and "only the old one on 4" in printed


@pytest.mark.parametrize("counts", [(0, 5), (0, 6), (40, 60), (39, 61), (61, 39), (7, 7)])
def test_the_verdict_is_that_of_the_exact_binomial_test(counts):
    expected = binomtest(counts[0], sum(counts)).pvalue
    assert PairedErrors(*counts).p_value == pytest.approx(expected)
    assert PairedErrors(*counts).is_worse == (counts in [(0, 6), (39, 61)])


def test_the_models_may_have_other_classes_and_columns(cli, models):
    status, printed = cli("evaluate", models / "narrow", models / "new.csv", "--against", models / "good")
    assert status == 1 and "count as wrong: 'a' (20)" in printed and "Accuracy: 75.00%" in printed
    assert "right on 0 samples, and only the old one on 20" in printed


def test_it_counts_the_rows_that_a_model_has_learnt(cli, models, tmp_path):
    table = TABLE[100:].assign(label=np.where(TABLE.index[100:] < 160, "a", TABLE.label[100:]))
    printed = cli("evaluate", models / "good", save(tmp_path / "t.csv", table.to_csv(index=False)))[1]
    assert "at least 60 of these samples" in printed and "On the others it is 100.00%" in printed
    printed = cli("evaluate", models / "replaying", save(tmp_path / "t.csv", TABLE.to_csv(index=False)))[1]
    assert "at least 20 of these samples" in printed


@pytest.mark.parametrize("first", [0, 160])
def test_test_rows_and_true_labels_are_what_counts(cli, models, tmp_path, first):
    table = TABLE.assign(kind="a", true_label=TABLE.label, split=["train"] * 160 + ["test"] * 80).drop(columns="label")
    data = save(tmp_path / "t.csv", table[first:].to_csv(index=False))
    status, printed = cli("evaluate", models / "good", data, "--set", "label_column=kind")
    assert status == 0 and "80 test samples" in printed and "Accuracy: 100.00%" in printed


def test_bad_input_is_no_verdict(cli, models, tmp_path):
    good, narrow, data = models / "good", models / "narrow", models / "new.csv"

    def file(name, table):
        return save(tmp_path / name, table.to_csv(index=False))

    for arguments, message in (
        ([good, "nowhere.csv"], "Cannot read nowhere.csv"),
        ([good, data, "--against", tmp_path], "has no model.json"),
        ([good, data, "--against", ""], "has no model.json"),
        ([good, data, "--set", "seed=1"], "only label_column"),
        ([good, file("a.csv", NEW.drop(columns="label"))], "no column label"),
        ([narrow, file("b.csv", NEW.drop(columns="x0")), "--against", good], "no column x0"),
        ([good, file("c.csv", NEW.assign(label="z"))], "knows none of the classes"),
        ([good, file("d.csv", NEW[:0])], "no rows"),
        ([good, class_folders(tmp_path / "images", ["a", "b"])], "the model reads numbers"),
    ):
        status, printed = cli("evaluate", *arguments)
        assert status == 2 and message in printed


def test_exports_of_earlier_formats_are_compared(cli):
    data, older = ROOT / "searches/own_data/machines.csv", ROOT / "tests/models"
    status, printed = cli("evaluate", older / "format_2", data, "--against", older / "format_1")
    assert printed.count("Accuracy: ") == 2 and status == ("significantly worse" in printed)
