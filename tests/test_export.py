import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import earl_ray
from earl_ray.learn.hardware import using_threads
from earl_ray.learn.step import Step
from earl_ray.model.folder import read_folder
from earl_ray.model.model import Model
from tests.support.files import class_folders, gathered, measurements, picture, save
from tests.support.trials import ROOT, SMALL, digits

TORCH_ALONE = """
import json, sys
sys.modules.update(dict.fromkeys(["earl_ray", "timm", "transformers", "torchvision", "safetensors"]))
import torch

for folder in sys.argv[1:]:
    samples, labels = torch.load(f"{folder}/../test.pt")
    right = torch.export.load(f"{folder}/model.pt2").module()(samples).argmax(1) == labels
    tasks = json.load(open(f"{folder}/model.json"))["tasks"]
    by_task = [right[torch.isin(labels, torch.tensor(task))].double().mean().item() for task in tasks]
    print(100 * sum(by_task) / len(tasks))
"""
TEXTS = pd.DataFrame(
    {"text": ["good", "bad, so bad", "fine and dandy", "é"] * 8, "text_pair": "x", "label": list("abcd") * 8}
).assign(split=["train"] * 28 + ["test"] * 4)


def classify(folder, samples):
    with Model.opened(folder) as model:
        return model.predict(samples)


def export(cli, folder, *options, **settings):
    row = earl_ray.run(store=folder / "store", **{"save_model": True, **settings})
    status, printed = cli("export", folder / "store", "--out", folder / "model", *options)
    assert status == 0, printed
    return row, printed


@pytest.mark.slow
def test_an_export_gives_the_stored_accuracy_with_torch_alone(cli, tmp_path, tiny):
    table, texts = save(tmp_path / "t.csv", measurements().to_csv()), save(tmp_path / "texts.csv", TEXTS.to_csv())
    quick = {**SMALL, "train_per_class": 10, "epochs": 2, "lr": 0.01}
    cases = [
        {**SMALL, "backbone": "convnet", "augment": True},
        {**SMALL, "method": "earl_plus"},
        {**SMALL, "method": "earl_plus", "backbone": tiny("vit"), "freeze": True},
        {**quick, "method": "coda_prompt", "backbone": tiny("test_vit"), "prompt_pool": 5},
        {**quick, "method": "l2p", "backbone": tiny("vit")},
        {"dataset": "custom", "data": table, "epochs": 4},
        {"dataset": "custom", "data": texts, "backbone": tiny("bert"), "epochs": 4},
    ]
    stored = []
    for number, settings in enumerate(cases):
        stored.append(export(cli, folder := tmp_path / str(number), **settings)[0].faa)
        test = gathered(**settings)[1].dataset.test
        with Model.opened(folder / "model") as model:
            samples = model.architecture.stored_inputs(test.inputs).fetch(np.arange(len(test.labels)))
        torch.save((samples, torch.tensor(test.labels)), folder / "test.pt")
        for name in ("model.json", "model.pt2"):
            assert not any(
                str(path).encode() in (folder / "model" / name).read_bytes() for path in (tmp_path.parent, ROOT)
            )
    folders = [tmp_path / str(number) / "model" for number in range(len(cases))]
    printed = subprocess.run([sys.executable, "-c", TORCH_ALONE, *folders], capture_output=True, text=True)
    assert list(map(float, printed.stdout.split())) == pytest.approx(stored), printed.stderr


@pytest.mark.slow
@pytest.mark.parametrize(("name", "freeze"), [("test_vit", False), ("vit", False), ("vit", True)])
def test_a_backbone_is_exported_once_for_the_program_and_once_for_this_package(cli, tmp_path, tiny, name, freeze):
    data = class_folders(tmp_path / "data", ["x", "y"], each=6)
    export(cli, tmp_path, dataset="custom", data=data, backbone=tiny(name), freeze=freeze, method="er", epochs=1)
    files = [path for path in (tmp_path / "model").rglob("*.safetensors") if b"cls_token" in path.read_bytes()]
    assert files == [tmp_path / ("model/pretrained/model.safetensors" if freeze else "model/model.safetensors")]
    with Model.opened(tmp_path / "model") as model:
        pixels = model.sample_format.examples(3)
        by_program = torch.export.load(tmp_path / "model/model.pt2").module()(torch.from_numpy(pixels)).exp()
        np.testing.assert_allclose(model.probabilities(pixels), by_program, atol=0.03 if freeze else 1e-4)


@pytest.mark.slow
def test_a_model_that_was_not_kept_is_trained_again_to_the_same_weights(cli, tmp_path):
    kept, _ = export(cli, tmp_path / "kept", **SMALL)
    again, printed = export(cli, tmp_path / "again", "--without-buffer", **SMALL, save_model=False)
    assert kept.trial_id == again.trial_id and "trained again" in printed
    assert len({(tmp_path / each / "model/model.safetensors").read_bytes() for each in ("kept", "again")}) == 1
    assert [(tmp_path / each / "model/buffer.parquet").exists() for each in ("kept", "again")] == [True, False]
    assert not (tmp_path / "again/store/models").exists()


def test_asking_to_keep_the_model_of_a_stored_trial_runs_it_again(cli, tmp_path):
    row = earl_ray.run(store="store", **SMALL)
    search = save(tmp_path / "s.yaml", json.dumps({"settings": {**SMALL, "save_model": True}}))
    assert cli("sweep", search, "--store", "store", "--dry-run")[1].endswith("1 to run\n")
    earl_ray.run(store="store", **SMALL, save_model=True)
    assert cli("sweep", search, "--store", "store", "--dry-run")[1].endswith("0 to run\n")
    assert (tmp_path / "store/models" / row.trial_id / "model.json").exists() and len(
        earl_ray.load("store").trials
    ) == 1


def test_an_update_reads_the_models_own_label_column_and_tests_on_true_labels(cli, tmp_path):
    table = measurements(each=30).rename(columns={"label": "kind"}).assign(label=["u", "v"] * 60)
    export(
        cli,
        tmp_path,
        dataset="custom",
        data=save(tmp_path / "t.csv", table.to_csv()),
        label_column="kind",
        method="joint",
    )
    new = table.assign(
        true_label=table.kind, split=["train"] * 100 + ["test"] * 20, kind=[*table.kind[:100], *"b" * 20]
    )
    printed = cli("update", "model", save(tmp_path / "new.csv", new.to_csv()), "--out", "updated")[1]
    assert "0 new classes" in printed and "test samples: 100.00" in printed


@pytest.mark.slow
def test_an_export_of_the_digits_reads_ordinary_images(cli, tmp_path):
    export(cli, tmp_path, epochs=2, method="joint")
    pixels = digits().test.inputs[:20]
    for number, each in enumerate(pixels):
        save(tmp_path / f"new/{number:02}.png", Image.fromarray((each[..., 0] * (255 / 16)).round().astype(np.uint8)))
    assert cli("predict", "model", "new", "--out", "out.csv")[0] == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").confidence, classify(tmp_path / "model", pixels)[1], rtol=1e-4)


def test_changed_data_is_not_passed_off_as_the_stored_trial(cli, tmp_path):
    earl_ray.run(store="store", dataset="custom", data=save(tmp_path / "t.csv", measurements().to_csv()), epochs=2)
    save(tmp_path / "t.csv", measurements(each=11).to_csv())
    status, printed = cli("export", "store", "--out", "model")
    assert status == 2 and "have changed" in printed and [path.name for path in tmp_path.glob("*/")] == ["store"]


@pytest.mark.slow
def test_among_several_trials_the_user_chooses_and_nothing_is_overwritten(cli, tmp_path):
    rows = [earl_ray.run(store="store", **SMALL, seed=seed, save_model=True) for seed in (0, 1)]
    status, printed = cli("export", "store", "--out", "model")
    assert status == 2 and all(row.trial_id in printed and f"{row.faa:.1f}" not in printed for row in rows)
    status, printed = cli("export", "store", "--out", "model", "--trial", rows[1].trial_id[:6])
    assert status == 0 and "training samples" in printed
    assert json.loads((tmp_path / "model/model.json").read_text())["faa"] == rows[1].faa
    assert cli("export", "store", "--out", "model", "--trial", rows[0].trial_id)[0] == 2


def test_predictions_for_a_table_are_in_order_and_in_the_users_words(cli, tmp_path):
    table = measurements(("NA", "café", "=1+1", "-1"), each=30)
    export(cli, tmp_path, dataset="custom", data=save(tmp_path / "t.csv", table.to_csv()), epochs=30, method="joint")
    new = table.iloc[:8, 3::-1].assign(ID=list("abcdefgh"), other=1).rename(columns=str.upper)
    save(tmp_path / "new.csv", "New readings\n" + new.to_csv(sep=";", decimal=",", index=False))
    for _ in range(2):
        assert cli("predict", "model", "new.csv", "--out", "out.csv")[0] == 0
    predicted = pd.read_csv("out.csv", keep_default_na=False)
    assert predicted.prediction.tolist() == ["NA", "café", "'=1+1", "-1"] * 2 and predicted.id.tolist() == list(
        "abcdefgh"
    )
    assert predicted.confidence.between(0.5, 1).all()
    for name in ("new.csv", save(tmp_path / "blank_first.csv", "\nmine")):
        assert "did not write it" in cli("predict", "model", "new.csv", "--out", name)[1]
    assert (
        "has no column x3"
        in cli("predict", "model", save(tmp_path / "few.csv", table.iloc[:, :3].to_csv()), "--out", "o.csv")[1]
    )


def test_predictions_for_a_folder_of_images(cli, tmp_path):
    export(cli, tmp_path, dataset="custom", data=class_folders(tmp_path / "data", ["x", "y"], each=10), epochs=20)
    for name, label in (("b.JPG", 0), ("a/c.png", 1)):
        save(tmp_path / "new" / name, picture(label, (50, 40)))
    assert cli("predict", "model", "new", "--out", "out.csv")[0] == 0
    assert pd.read_csv("out.csv")[["file", "prediction"]].to_numpy().tolist() == [["a/c.png", "y"], ["b.JPG", "x"]]
    save(tmp_path / "new/broken.png", "")
    status, printed = cli("predict", "model", "new", "--out", "out.csv")
    assert status == 2 and "broken.png" in printed


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("model.json", lambda content: content[:50], "is damaged"),
        ("model.json", lambda content: content.replace(b'"format": 1', b'"format": 99'), "Upgrade"),
        ("model.json", lambda content: content.replace(b'"mlp"', b'"linear"'), "does not fit"),
        ("model.safetensors", lambda content: content[:50], "Cannot read"),
    ],
)
def test_a_damaged_export_is_refused(cli, tmp_path, name, spoil, message):
    shutil.copytree(ROOT / "tests/models/format_1", tmp_path / "model")
    save(tmp_path / "model" / name, spoil((tmp_path / "model" / name).read_bytes()))
    status, printed = cli("predict", "model", ROOT / "searches/own_data/machines.csv", "--out", "out.csv")
    assert status == 2 and message in printed


def test_an_export_of_format_1_still_predicts_and_learns(cli):
    model, data = ROOT / "tests/models/format_1", ROOT / "searches/own_data/machines.csv"
    assert cli("update", model, data, "--out", "updated", "--set", "epochs=2")[0] == 0
    assert cli("predict", model, data, "--out", "out.csv")[0] == 0
    assert (pd.read_csv("out.csv").prediction == pd.read_csv(data).true_label).mean() > 0.85


def test_buffer_diversity_is_seen_through_one_models_features(cli, tmp_path):
    export(cli, tmp_path, **SMALL, method="joint", backbone="linear")
    earl_ray.run(store="store", **SMALL, method="er")
    results = earl_ray.load("store")
    measured = earl_ray.buffer_diversity(results, "model").set_index("label").loc[3]
    held = results.buffer.query("task == 4 and label == 3")
    assert measured.diversity == pytest.approx((digits().train.inputs[held.sample_id] / 16).std(0).mean())
    assert (measured.share, measured.purity) == (len(held) / 40, (held.true_label == 3).mean())


def digits_table(split, /, classes, **columns):
    table = (
        pd.DataFrame(split.inputs.reshape(-1, 64))
        .rename(columns="p{:02}".format)
        .assign(**{"label": split.labels, **columns})
    )
    return table[table.label.isin(classes)]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["earl", "derpp", "slda", "earl_plus"])
def test_an_update_with_the_later_tasks_is_like_one_run_on_all(cli, tmp_path, method):
    data, random = digits(), np.random.default_rng(0)
    noisy = np.where(random.random(1438) < 0.2, random.integers(10, size=1438), data.train.labels)

    def table(name, classes):
        parts = [
            digits_table(data.train, classes, label=noisy, split="train"),
            digits_table(data.test, classes, split="test"),
        ]
        return save(tmp_path / name, pd.concat(parts).to_csv(index=False))

    settings = {"dataset": "custom", "method": method, "epochs": 10, "buffer_size": 200}
    # Without random weights, an update must come to the very same classifier.
    settings |= {"backbone": "linear"} if method == "slda" else {}
    whole = earl_ray.run(data=table("all.csv", range(10)), tasks=5, **settings)
    export(cli, tmp_path, data=table("old.csv", range(6)), tasks=3, **settings)
    (tmp_path / "old.csv").unlink()
    before = {path: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    status, printed = cli("update", "model", table("new.csv", range(6, 10)), "--out", "updated", "--set", "tasks=2")
    assert status == 0 and "4 new classes" in printed and "Accuracy on the" in printed
    assert before == {path: path.read_bytes() for path in (tmp_path / "model").iterdir()}
    predicted = classify(tmp_path / "updated", data.test.inputs.reshape(-1, 64).astype(float))[0]
    assert 100 * np.mean(predicted == data.test.labels) == pytest.approx(whole.faa, abs=0.2 if method == "slda" else 6)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["images", "text"])
def test_updates_follow_each_other_with_new_and_recurring_classes(cli, tmp_path, tiny, kind):
    def data(name, classes):
        if kind == "text":
            return save(tmp_path / f"{name}.csv", TEXTS[TEXTS.label.isin(list(classes))].to_csv())
        for label in classes:
            for number in range(8):
                save(tmp_path / name / label / f"{number}.png", picture("abcd".index(label), seed=number))
        return tmp_path / name

    backbone = tiny("bert" if kind == "text" else "vit")
    export(cli, tmp_path, dataset="custom", data=data("first", "bd"), backbone=backbone, method="er", epochs=30)
    assert cli("update", "model", data("second", "ab"), "--out", "second_model")[0] == 0
    assert cli("update", "second_model", data("third", "c"), "--out", "third_model")[0] == 0
    assert cli("predict", "third_model", data("every", "abcd"), "--out", "out.csv")[0] == 0
    expected = list("abcd") * 8 if kind == "text" else sorted("abcd" * 8)
    assert pd.read_csv("out.csv").prediction.tolist() == expected
    assert read_folder(tmp_path / "third_model").card.tasks == [[0, 1], [0, 2], [3]]


def test_a_dense_network_trains_and_updates_on_one_thread(cli, tmp_path, monkeypatch):
    data, threads, train = save(tmp_path / "t.csv", measurements().to_csv()), set(), Step.train
    monkeypatch.setattr(Step, "train", lambda *given: threads.add(torch.get_num_threads()) or train(*given))
    with using_threads(2):
        export(cli, tmp_path, dataset="custom", data=data, epochs=1)
        assert cli("update", "model", data, "--out", "updated")[0] == 0
        assert (threads, torch.get_num_threads()) == ({1}, 2)


def test_an_update_that_would_do_harm_is_refused(cli, tmp_path):
    shutil.copytree(ROOT / "tests/models/format_1", tmp_path / "model")
    table = pd.read_csv(ROOT / "searches/own_data/machines.csv")
    (
        save(tmp_path / "new.csv", table.to_csv()),
        save(tmp_path / "upper.csv", table.assign(label="LEAK", true_label="").to_csv()),
    )

    def refusal(*arguments):
        status, printed = cli("update", "model", *arguments)
        assert status == 2 and not (tmp_path / "out").exists()
        return printed

    assert "never changed" in refusal("new.csv", "--out", "model/inside")
    assert "only in letter case" in refusal("upper.csv", "--out", "out")
    for column in ("label", "true_label"):
        save(tmp_path / "dot.csv", table.assign(label="new", true_label="").assign(**{column: "leak."}).to_csv())
        assert "'leak.' for 'leak'" in refusal("dot.csv", "--out", "out")
    assert "the model reads numbers" in refusal(class_folders(tmp_path / "photos", ["a"]), "--out", "out")
    assert "--set backbone" in refusal("new.csv", "--out", "out", "--set", "backbone=linear")
    table.to_parquet(tmp_path / "model/buffer.parquet")
    assert "not this model's buffer" in refusal("new.csv", "--out", "out")
    (tmp_path / "model/buffer.parquet").unlink()
    assert "would forget the old classes" in refusal("new.csv", "--out", "out")
