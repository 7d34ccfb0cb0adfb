import json
import pickle
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import earl_ray
from earl_ray.datasets.labelfiles import read_labels
from earl_ray.datasets.sources import load_dataset
from earl_ray.protocol.stream import noisy_labels
from earl_ray.settings.resolve import resolve
from tests.support.files import class_folders, gathered, save
from tests.support.trials import digits


@pytest.mark.slow
def test_cifar_100n_has_its_published_noise_rate(real_data):
    given = {"dataset": "cifar100", "data": real_data("cifar100"), "noise": "human", "noise_rate": 0.1}
    labels, quick = real_data("labels"), {"backbone": "linear", "augment": False, "method": "joint", "epochs": 1}
    row = earl_ray.run(**given, **quick, noise_file=labels / "CIFAR-100_human.pt", batch_size=4096)
    assert (row.realised_noise_rate, row.noise_rate, row.noise_column) == (0.4020, None, "noisy_label")
    from_table = gathered(**given, noise_file=labels / "cifar100_train_labels.parquet")[1]
    assert from_table.fingerprints.noise_fingerprint == row.noise_fingerprint


@pytest.mark.parametrize(
    ("column", "same_as"), [(None, "human_worst"), ("aggregate", "human_aggre"), ("random2", "human_random2")]
)
def test_a_part_of_cifar_10_finds_its_human_labels_by_its_index(real_data, column, same_as):
    dataset, labels = load_dataset("cifar10", str(real_data("cifar10"))), real_data("labels")
    listed = read_labels(str(labels / "CIFAR-10_human.pt"), column, dataset, must_have_clean=True)
    index = pd.read_parquet(real_data("cifar10") / "train-00000-of-00001.parquet")["index"]
    expected = pd.read_parquet(labels / "cifar10_train_labels.parquet").set_index("index").loc[index, same_as]
    assert listed.labels.tolist() == expected.tolist()


@pytest.mark.slow
def test_human_labels_are_refused_for_another_order_of_rows(real_data):
    dataset = load_dataset("cifar100", str(real_data("cifar100")))
    turned = replace(dataset, train=replace(dataset.train, labels=dataset.train.labels[::-1]))
    with pytest.raises(earl_ray.InputError, match="another order"):
        read_labels(str(real_data("labels") / "CIFAR-100_human.pt"), None, turned, must_have_clean=True)


def test_systematic_noise_stays_within_the_true_superclass(real_data):
    dataset = load_dataset("cifar100", str(real_data("cifar100")))
    coarse = (
        pd.read_parquet(real_data("cifar100") / "test-00000-of-00001.parquet")
        .groupby("fine_label")
        .coarse_label.first()
    )
    noisy, clean = (
        noisy_labels(dataset, resolve({"dataset": "cifar100", "noise": "systematic", "noise_rate": 0.4})),
        dataset.train.labels,
    )
    assert coarse[noisy].tolist() == coarse[clean].tolist() and np.mean(noisy != clean) == 0.4
    assert set(noisy[clean == 4]) == {4, 30, 55, 72, 95}


LABELS = np.random.default_rng(0).integers(10, size=1438)
SAVED = {
    "labels.csv": lambda path: pd.DataFrame({"Label": LABELS}).to_csv(path),
    "two.csv": lambda path: pd.DataFrame({"clean": digits().train.labels, "noisy": LABELS * 1.0}).to_csv(path, sep=";"),
    "bare.txt": lambda path: np.savetxt(path, LABELS, "%d"),
    "floats.txt": lambda path: np.savetxt(path, LABELS),
    "labels.npy": lambda path: np.save(path, LABELS),
    "labels.json": lambda path: path.write_text(json.dumps(LABELS.tolist())),
    "shuffled.parquet": lambda path: pd.DataFrame({"label": LABELS}).reset_index().sample(frac=1).to_parquet(path),
    "audit.csv": lambda path: pd.DataFrame({"label": LABELS})[::-1].to_csv(path, index_label="sample_id"),
    "labels.pt": lambda path: torch.save({"noisy_label": LABELS}, path),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_list_of_labels_in_any_form(tmp_path, name):
    SAVED[name](tmp_path / name)
    settings, assets = gathered(noise="file", noise_file=tmp_path / name, noise_rate=0.3)
    assert (settings.noise, settings.noise_rate) == ("file", None)
    assert noisy_labels(assets.dataset, settings, assets.listed_labels).tolist() == LABELS.tolist()


def test_a_trial_is_identified_by_the_labels_and_not_by_their_file(tmp_path):
    for name in ("labels.npy", "two.csv"):
        SAVED[name](tmp_path / name)
    np.save(tmp_path / "other.npy", LABELS[::-1])
    rows = [earl_ray.run(noise_file=tmp_path / name, epochs=1) for name in ("labels.npy", "two.csv", "other.npy")]
    assert rows[0].trial_id == rows[1].trial_id != rows[2].trial_id
    assert rows[0].realised_noise_rate == np.mean(digits().train.labels != LABELS)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label\n1\n2\n", "2 labels for 1,438"),
        ("label\n" + "1\n" * 1437 + "11\n", "row 1438: '11' is not one of"),
        ("a,b\n" + "1,2\n" * 1438, "set noise_column"),
        ("clean,noisy\n" + "1,2\n" * 1438, "another order"),
        ("index,label\n" + "1,2\n" * 1438, "each training sample once"),
        (pd.DataFrame({"label": LABELS})[::-1].to_csv(), "row 2: unnamed:_0 is out of order"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_a_list_that_does_not_fit_is_refused(tmp_path, content, message):
    with pytest.raises(earl_ray.InputError, match=message):
        gathered(noise_file=save(tmp_path / "labels.csv", content))


def test_labels_find_their_samples_by_id(tmp_path):
    table = pd.DataFrame({"id": list("qwertyuiop"), "x": range(10), "label": list("aabbbaabba")})
    dataset = load_dataset("custom", str(save(tmp_path / "data.csv", table.to_csv())))
    path = save(tmp_path / "labels.csv", table.sort_values("id").to_csv(index=False))
    assert read_labels(str(path), None, dataset, must_have_clean=False).labels.tolist() == dataset.train.labels.tolist()


def test_a_label_file_is_never_unpickled(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    with zipfile.ZipFile(tmp_path / "labels.pt", "w") as archive:
        archive.writestr("labels/data.pkl", pickle.dumps({"noisy_label": Payload()}, 2))
    np.save(tmp_path / "labels.npy", np.array([Payload()]))
    for name in ("labels.pt", "labels.npy"):
        with pytest.raises(earl_ray.InputError):
            gathered(noise_file=tmp_path / name)
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"noise": "human"}, "cifar10 and cifar100"),
        ({"noise": "systematic", "noise_rate": 0.2}, "superclasses"),
        ({"noise": "file"}, "needs a noise_file"),
        ({"noise_file": "labels.csv", "noise_rate": 0.2}, "Say which counts"),
    ],
)
def test_a_source_that_the_dataset_lacks_is_refused(given, message):
    with pytest.raises(earl_ray.InputError, match=message):
        resolve(given)


def test_clip_labels_as_the_model_itself_does_and_only_once(tmp_path, tiny, cli):
    import transformers

    names = ["cat", "dog", "sea_lion", "x", "yak", "zebu"]
    given = {
        "dataset": "custom",
        "data": class_folders(tmp_path / "data", names),
        "noise": "clip",
        "clip_model": tiny("clip"),
    }
    arguments = [word for name, value in given.items() for word in ("--set", f"{name}={value}")]
    keep_all = ["--set", "method=er", "--set", "buffer_size=99", "--set", "epochs=1", "--set", "tasks=1"]
    assert "Labelling" in cli("run", *arguments, *keep_all, "--store", "store")[1]
    assert "Labelling" not in cli("run", *arguments, *keep_all, "--set", "seed=1")[1]

    folder, train = tiny("clip").removeprefix("hf:"), gathered(**given, method="er")[1].dataset.train
    captions = [f"a photo of a {name.replace('_', ' ')}." for name in names]
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(captions, padding=True, return_tensors="pt")
    images = (torch.tensor(train.inputs.take(np.arange(24))).permute(0, 3, 1, 2) / 255 - 0.5) / 0.25
    logits = transformers.CLIPModel.from_pretrained(folder)(
        tokens.input_ids, images, tokens.attention_mask
    ).logits_per_image
    held = earl_ray.load(tmp_path / "store").buffer.sort_values("sample_id")
    assert held.label.tolist() == logits.argmax(1).tolist() != train.labels.tolist()
    assert held.label.nunique() > 1
