"""Nothing of a user's input is lost on its way in: placeholders, long texts, other scripts and wide images."""

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from earl_ray import ContinualClassifier
from earl_ray.backbones.placeholders import Placeholders
from earl_ray.settings.resolve import resolve
from tests.support.files import save
from tests.support.trials import begin, finish

SMALL = {"random_features": 64}
ON_PIXELS = {"backbone": "linear", "image_size": 8, **SMALL}


def rows_and_labels(count, seed):
    rows = np.random.default_rng(seed).normal(size=(count, 3))
    return rows, (rows[:, 0] + rows[:, 1] > 0).astype(int)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.003, 0.15])
@pytest.mark.parametrize(
    "settings",
    [
        SMALL,
        {"method": "slda", "backbone": "linear"},
        {"method": "earl", "epochs": 9},
        {"method": "earl_plus", "epochs": 4},
    ],
)
def test_a_placeholder_is_a_missing_value_for_every_method(settings, share):
    (rows, labels), (test, truth) = rows_and_labels(400, 0), rows_and_labels(400, 1)
    models = []
    for filling in (999_999, np.nan):
        rows[: round(share * len(rows)), 0] = filling
        models.append(ContinualClassifier(**settings).fit(rows, labels))
    assert models[0].score(test, truth) > 0.85
    assert np.array_equal(models[0].predict_proba(test), models[1].predict_proba(test))
    assert np.array_equal(models[0].novelty(test), models[1].novelty(test))


USUAL = np.linspace(0, 200, 300)


@pytest.mark.parametrize(
    ("real", "placeholders"),
    [
        (USUAL, [-999]),
        (USUAL, [-999_999, 999_999]),
        (USUAL, [9997, 9998, 9999]),
        (USUAL, [9999, 999_999]),
        (USUAL + 5000, [-1]),
        ([1, 2, 3, 4, 5], [99]),
        ([0, 1, 5], []),
        ([0, 1e6], []),
        ([*USUAL, 1e6, 2e6, 3e6], []),
        ([*USUAL, *(USUAL + 1e6)], []),
        (np.geomspace(1, 1e9, 100), []),
    ],
)
def test_only_values_that_lie_alone_and_far_are_placeholders(real, placeholders):
    rows = np.array([*real, *placeholders * 500], float)[:, None]
    assert sorted(Placeholders(1).observe(rows, []).get(0, [])) == placeholders
    assert rows[~np.isnan(rows)].tolist() == list(real)


@pytest.mark.filterwarnings("ignore:Columns that are wholly empty")
def test_a_later_task_may_bring_a_placeholder_but_no_earlier_value_becomes_one(tmp_path):
    (rows, labels), (later, later_labels) = rows_and_labels(200, 0), rows_and_labels(200, 1)
    later[:30, 0] = 999_999
    ContinualClassifier(**SMALL).fit(rows, labels).partial_fit(later, later_labels).save(tmp_path / "model")
    asked = np.array([[999_999, 1, 0], [np.nan, 1, 0]])
    # Each row goes alone, because a matrix product may round the rows of one batch differently.
    model = ContinualClassifier.load(tmp_path / "model")
    first, second = (model.predict_proba(row[None])[0] for row in asked)
    assert np.array_equal(first, second)
    by_program = torch.export.load(tmp_path / "model/model.pt2").module()(torch.tensor(asked)).softmax(1)
    np.testing.assert_allclose(by_program, [first, first], atol=1e-4)

    placeholders = Placeholders(1)
    placeholders.observe(USUAL[:, None].copy(), [])
    assert placeholders.observe(np.append(USUAL / 1000, 200)[:, None], []) == {}


def long_texts(count):
    """The tiny encoder has a token for each letter."""
    labels = np.arange(count) % 2
    return [
        f"{'preamble ' * 40}{chr(97 + row % 26)} {('yes', 'no')[label] * 9}" for row, label in enumerate(labels)
    ], labels


@pytest.mark.slow
def test_a_long_text_is_read_to_its_end_also_by_the_program(tiny, tmp_path):
    texts, labels = long_texts(40)
    model = ContinualClassifier(backbone=tiny("bert"), **SMALL).fit(texts[:26], labels[:26])
    assert model.score(texts[26:], labels[26:]) == 1

    asked = ["", "short 🙂", texts[0][:127], *texts[:2]]
    together = model.predict_proba(asked)
    model.save(tmp_path / "model")
    program = torch.export.load(tmp_path / "model/model.pt2").module()
    inputs = model._model.architecture.stored_inputs(model._samples_of(asked))
    np.testing.assert_allclose(program(inputs.fetch(np.arange(5))).softmax(1), together, atol=0.01)
    for row, text in enumerate(asked):
        np.testing.assert_allclose(model.predict_proba([text])[0], together[row], atol=0.01)
        np.testing.assert_allclose(program(inputs.fetch(np.array([row]))).softmax(1)[0], together[row], atol=0.01)


def test_a_short_latin_text_has_the_encoders_own_features(tiny):
    texts = ["café “one”", "two", "a" * 90 + " " + "b" * 36, ""]
    plain, whole = (
        ContinualClassifier(backbone=tiny("bert"), **SMALL, **settings).fit(texts, [0, 1, 0, 1])
        for settings in ({"text_window": 0, "char_ngrams": False}, {})
    )
    features = [each._model.embed(each._samples_of(texts)) for each in (plain, whole)]
    np.testing.assert_allclose(*features, atol=1e-3)


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        (("😀", "😡"), SMALL),
        (("很好", "不好"), SMALL),
        (("ดีมาก", "แย่มาก"), SMALL),
        (("ดีมาก", "แย่มาก"), {"method": "finetune", "freeze": False, "epochs": 20, "lr": 0.1}),
    ],
)
def test_what_the_encoder_cannot_read_still_counts(tiny, words, settings):
    labels = np.arange(60) % 2
    texts = [f"order {row} {words[label]}" for row, label in enumerate(labels)]
    model = ContinualClassifier(backbone=tiny("bert"), **settings).fit(texts[:40], labels[:40])
    assert model.score(texts[40:], labels[40:]) == 1


@pytest.mark.slow
def test_a_text_that_is_still_cut_is_named(tiny, cli, tmp_path):
    texts, labels = long_texts(8)
    table = pd.DataFrame({"text": [*texts[:6], "a", "b"], "label": labels})
    table.to_csv("texts.csv", index=False)
    told = r"Texts in text that are cut after 100 tokens: 6 of 8. They lose 71% on average."
    with pytest.warns(UserWarning, match=told):
        model = ContinualClassifier(backbone=tiny("bert"), max_tokens=100, **SMALL).fit(table[["text"]], labels)
    with pytest.warns(UserWarning, match=told):
        model.predict(table[["text"]])
    model.save("model")
    given = [f"backbone={tiny('bert')}", "max_tokens=100", "data=texts.csv", "test_share=0", "random_features=8"]
    assert told in cli("run", *(f"--set={each}" for each in given))[1]
    assert told in cli("predict", "model", "texts.csv", "--out", "predicted.csv")[1]
    assert told in cli("audit", "model", "texts.csv", "--out", "audit.csv")[1]
    assert told in cli("update", "model", "texts.csv", "--out", "updated")[1]


def strips(count, is_tall):
    """Only one end tells the class."""
    labels = np.arange(count) % 2
    images = np.random.default_rng(0).integers(60, size=(count, 16, 64, 3), dtype=np.uint8)
    images[labels == 1, :, :12] += 150
    return images.transpose(0, 2, 1, 3) if is_tall else images, labels


@pytest.mark.slow
@pytest.mark.parametrize("is_tall", [False, True])
def test_a_wide_or_tall_image_is_seen_whole(tmp_path, is_tall):
    images, labels = strips(60, is_tall)
    assert ContinualClassifier(**ON_PIXELS).fit(images[:40], labels[:40]).score(images[40:], labels[40:]) == 1
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        (tmp_path / str(label)).mkdir(exist_ok=True)
        Image.fromarray(image).save(tmp_path / str(label) / f"{row}.png")
    whole, cropped = (
        finish(begin(data=str(tmp_path), **ON_PIXELS, test_share=0.5, **fit)).row for fit in ({}, {"image_fit": "crop"})
    )
    assert whole["faa"] == 100 and cropped["faa"] < 80 and whole["trial_id"] != cropped["trial_id"]


def test_a_model_that_crops_says_how_much():
    images, labels = strips(8, is_tall=False)
    with pytest.warns(UserWarning, match="cropped to their central square: 8 of 8. They lose 75% on average"):
        ContinualClassifier(**ON_PIXELS, image_fit="crop").fit(images, labels)


def test_the_papers_datasets_keep_their_protocols():
    texts, photos = resolve({"dataset": "glue_nli"}), resolve({"dataset": "isic"})
    assert (texts.max_tokens, texts.text_window, texts.char_ngrams, photos.image_fit) == (128, 0, False, "crop")


@pytest.mark.slow
def test_texts_are_learnt_without_a_test_set(cli, tmp_path, tiny):
    save(tmp_path / "texts.csv", "text,label\n" + "".join(f"note {row} here,{row % 2}\n" for row in range(20)))
    given = [f"backbone={tiny('bert')}", "data=texts.csv", "test_share=0", "random_features=8", "save_model=true"]
    assert cli("run", *(f"--set={each}" for each in given), "--store", "store")[0] == 0
    assert cli("export", "store", "--out", "model")[0] == 0
