"""What may and may not cross from the test set, or from true labels, into training."""

import numpy as np
import pandas as pd
import pytest

import earl_ray
from earl_ray.datasets.classes import with_new_classes
from earl_ray.datasets.sources import load_dataset
from earl_ray.protocol.holdout import held_out_rows
from earl_ray.testing.trials import CPU, finish
from earl_ray.trial.plan import plan_trial
from earl_ray.trial.training import Training
from tests.support.files import class_folders, custom, gathered, measurements, picture, save
from tests.support.trials import begin, bit_equal, state_of

NAMES = ("a", "b", "c", "d")


def loaded(folder, table, name="t.csv"):
    return load_dataset("custom", str(save(folder / name, table.to_csv(index=False))))


def repeated_rows(times=5):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(200, 6))).assign(label=np.tile(NAMES, 50))
    return pd.concat([table] * times, ignore_index=True)


def test_repeated_rows_stay_on_one_side_of_the_test_split(tmp_path):
    dataset = loaded(tmp_path, repeated_rows())
    assert set(dataset.train.rows % 200).isdisjoint(dataset.test.rows % 200)
    assert np.bincount(dataset.test.labels).tolist() == [50] * 4
    assert "stay on its side of the split: 800." in dataset.description


def test_rows_that_repeat_by_chance_are_on_both_sides_of_the_test_split(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(3, size=(900, 2)), columns=["plan", "region"])
    dataset = loaded(tmp_path, table.assign(label=(table.plan + table.region) % 2))
    assert len(np.unique(dataset.train.inputs, axis=0)) == len(np.unique(dataset.test.inputs, axis=0)) == 9


def test_repeated_texts_stay_together_whatever_their_case_spacing_and_label(tmp_path):
    texts = [form.format(number) for form in ("note {} here", "Note  {} HERE") for number in range(50)]
    dataset = loaded(tmp_path, pd.DataFrame({"text": texts, "label": ["a", "b"] * 40 + ["b", "a"] * 10}))
    assert len(dataset.test.rows) == 20 and set(dataset.train.rows % 50).isdisjoint(dataset.test.rows % 50)


def test_copies_of_an_image_stay_together_in_any_format(tmp_path):
    class_folders(tmp_path, ["a", "b"], each=10)
    for label, name in enumerate("ab"):
        for number in range(10):
            save(tmp_path / name / "copies" / f"{number}.bmp", picture(label, seed=number))
    dataset = custom(tmp_path)
    train, test = (
        {name.replace("copies/", "")[:-4] for name in split.names.to_pylist()}
        for split in (dataset.train, dataset.test)
    )
    assert len(test) == 4 and train.isdisjoint(test)


@pytest.mark.parametrize("train_per_class", [None, 100])
def test_repeated_rows_stay_on_one_side_of_the_validation_split(tmp_path, train_per_class):
    table = repeated_rows().assign(split="train")
    table.loc[len(table)] = [*range(6), "a", "test"]
    path = save(tmp_path / "t.csv", table.to_csv())
    settings, assets = gathered(dataset="custom", data=path, train_per_class=train_per_class)
    trained = Training(plan_trial(settings, assets, validation=0.2), assets, CPU).trainer.learner.bench.labels >= 0
    used = Training(plan_trial(settings, assets), assets, CPU).trainer.learner.bench.labels >= 0
    held = used & ~trained
    assert 0.18 < held.sum() / used.sum() < 0.22
    assert set(np.flatnonzero(trained) % 200).isdisjoint(np.flatnonzero(held) % 200)


def test_a_large_group_is_trained_on_and_every_class_keeps_a_sample():
    # Class 0 is half one input. Class 2 has only copies of class 1's inputs, and class 3 a single input.
    strata = np.repeat([0, 1, 2, 3], [100, 2, 1, 4])
    groups = np.concatenate([np.zeros(50, int), np.arange(1, 51), [51, 52, 51], [53] * 4])
    for seed in range(20):
        held = held_out_rows(strata, groups, 0.2, np.random.default_rng(seed))
        assert held[:50].sum() == 0 and held[50:100].sum() == 20
        assert set(strata[~held]) == {0, 1, 2, 3} and set(groups[held]).isdisjoint(groups[~held])


def test_only_data_that_a_leak_touched_has_another_fingerprint(tmp_path):
    """The pinned values are those of the last release, whose stored trials carry them in their ids."""
    table = measurements(NAMES)
    assert loaded(tmp_path, table).fingerprint == "e803234a9a4f8b918d83"
    assert loaded(tmp_path, table.assign(true_label=table.label)).fingerprint == "f3756dbaf35ac8b571f6"
    twice = pd.concat([table, table], ignore_index=True).assign(split=["train"] * 76 + ["test"] * 4)
    assert loaded(tmp_path, twice).fingerprint != "533f759df5d8a95bf7ca"


@pytest.mark.parametrize("has_split", [False, True])
def test_true_labels_outside_the_classes_change_nothing_that_a_learner_sees(tmp_path, has_split):
    table = measurements(("2", "10", "30", "40", "other", "0"), each=20)
    table["true_label"] = table.label
    table["label"] = table.label.replace({"other": "2", "0": "40"})
    if has_split:
        table["split"] = ["train"] * 96 + ["test"] * 24
    given = {"dataset": "custom", "method": "er", "noise_rate": 0.2}
    known = begin(data=str(save(tmp_path / "a.csv", table.to_csv())), epochs=2, **given)
    unknown = begin(data=str(save(tmp_path / "b.csv", table.drop(columns="true_label").to_csv())), epochs=2, **given)
    row = finish(known).row
    finish(unknown)
    assert bit_equal(state_of(known), state_of(unknown))
    assert (row["tasks"], row["buffer_size"]) == (2, 40) and row["realised_noise_rate"] > 1 / 3

    dataset = custom(tmp_path / "a.csv")
    assert dataset.facts.class_names == ("2", "10", "30", "40")
    assert (dataset.test.labels < 0).tolist() == table.true_label[dataset.test.rows].isin(["other", "0"]).tolist()
    assert "are not scored" in dataset.description


def with_test_labels(train_names, test_labels):
    """The test rows take their inputs from the classes in turn."""
    table = measurements(train_names, each=20)
    labels = [*table.label[: -len(test_labels)], *test_labels]
    return table.assign(label=labels, split=["train"] * (len(table) - len(test_labels)) + ["test"] * len(test_labels))


@pytest.mark.parametrize(
    ("train", "test", "message"),
    [
        (("0", "1"), ["-1"] * 4, "4 of its 4 test samples have labels that no training sample has: '-1'"),
        (("no", "yes"), ["no", "1", "no", "1"], "2 of its 4 test samples"),
        (("<=50K", ">50K"), ["<=50K.", ">50K."], r"'<=50K\.' for '<=50K', '>50K\.' for '>50K'"),
        (("no", "yes"), ["no", "yes;"], "'yes;' for 'yes'"),
        (("sea lake", "b"), ["sea lake", "b", "b", "SeaLake"], "'SeaLake' for 'sea lake'"),
        (("cat", "dog"), ["cat", "cat", "cat", "dogs"], "'dogs' for 'dog'"),
        (("1", "2"), ["1", "2", "2", "01"], "'01' for '1'"),
    ],
)
def test_test_labels_that_cannot_be_meant_are_refused(tmp_path, train, test, message):
    with pytest.raises(earl_ray.InputError, match=message):
        loaded(tmp_path, with_test_labels(train, test))


def test_test_folders_of_other_classes_are_refused(tmp_path):
    class_folders(tmp_path / "train", ["a", "b"])
    class_folders(tmp_path / "test", ["unlabelled"])
    with pytest.raises(earl_ray.InputError, match="no training sample has: 'unlabelled'"):
        custom(tmp_path)


@pytest.mark.parametrize("rare", ["A+", "type_11"])
def test_a_rare_class_of_the_test_set_counts_as_wrong_and_is_no_class(tmp_path, rare):
    names = ("A", "B", "C", "type_1")
    path = save(tmp_path / "t.csv", with_test_labels(names, [*names * 2, "A", "B", "C", rare]).to_csv())
    dataset = custom(path)
    assert dataset.facts.class_names == names and f"count as wrong: 1 of '{rare}'" in dataset.description
    row = earl_ray.run(dataset="custom", data=path, epochs=20, batch_size=8)
    assert row.faa == pytest.approx((100 + 100 * 5 / 6) / 2)


@pytest.mark.parametrize("other", ["<=50K.", "<=\N{FULLWIDTH DIGIT FIVE}0K"])
def test_a_class_in_two_spellings_is_refused_without_a_split_too(tmp_path, other):
    with pytest.raises(earl_ray.InputError, match="differ only in a final full stop or in the form"):
        loaded(tmp_path, measurements(("<=50K", ">50K", other)))


def test_names_that_are_only_alike_are_classes_and_known_ones_are_never_refused():
    known, new = ("C", "1", "a", "2", ".", "cat", "Cat"), ("C++", "-1", "A", "\N{SUPERSCRIPT TWO}", "..", "cats")
    assert with_new_classes(known, [*new, *known]) == (*known, *new)


def test_repeats_across_a_given_split_and_unused_files_are_named(tmp_path):
    table = measurements(NAMES)
    for name, part in (("train", table[:32]), ("test", table[29:]), ("val", table[:4])):
        save(tmp_path / f"{name}.csv", part.to_csv())
    said = custom(tmp_path).description
    assert "files not used: val.csv." in said and "repeat a training sample's input: 3." in said
