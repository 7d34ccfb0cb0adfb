"""Data from a user's function, from a .npz file, and from Hugging Face's datasets."""

import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import earl_ray
from earl_ray.datasets.assets import AssetLoader
from earl_ray.errors import InputError
from earl_ray.files.rowfile import RowFile
from earl_ray.samples import decoding
from earl_ray.trial.plan import plan_trial
from tests.support.docs import BLOCK
from tests.support.trials import ROOT

HEAD = """
from pathlib import Path
import numpy as np, pandas as pd, torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

random = np.random.default_rng(0)
y = np.arange(60) % 4
x = (50 * y[:, None, None] + random.integers(50, size=(60, 8, 8))).astype(np.uint8)
rows = x[:, 0, :3] + 0.5

def split(inputs, labels=y):
    return (inputs[:40], labels[:40]), (inputs[40:], labels[40:])

class Each(Dataset):
    def __init__(self, pair, form=lambda sample: sample):
        self.pair, self.form = pair, form
    def __len__(self):
        return len(self.pair[1])
    def __getitem__(self, row):
        return self.form(self.pair[0][row]), self.pair[1][row]

class Streamed(IterableDataset):
    def __init__(self, pair):
        self.pair = pair
    def __iter__(self):
        return zip(*self.pair)
"""
Y = np.arange(60) % 4
X = (50 * Y[:, None, None] + np.random.default_rng(0).integers(50, size=(60, 8, 8))).astype(np.uint8)
QUICK = {"method": "er", "backbone": "mlp", "epochs": 2, "tasks": 2}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A module is written several times within a second, which Python's own cache would not notice.
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    return tmp_path


@pytest.fixture
def returning(folder):
    def write(expression, signature=""):
        (folder / "mine.py").write_text(f"{HEAD}\ndef load({signature}):\n    return {expression}\n")
        return "mine:load"

    return write


@pytest.fixture
def hf(monkeypatch, folder):
    monkeypatch.setenv("HF_HOME", str(folder / "hf_home"))
    datasets = pytest.importorskip("datasets")
    datasets.disable_progress_bars()
    return datasets


def gathered(**given):
    loader = AssetLoader()
    return loader.gather(loader.settings({"backbone": "mlp", **given}))


def loaded(**given):
    return gathered(**given)[1].dataset


def pixels(split):
    inputs = split.inputs
    return inputs.take(np.arange(len(inputs))) if isinstance(inputs, RowFile) else inputs


@pytest.mark.parametrize(
    "expression",
    [
        "split(x[..., None], y[:, None])",
        "split(torch.from_numpy(x)[:, None] / 255, torch.from_numpy(y).float())",
        "split([Image.fromarray(each) for each in x], [str(each) for each in y])",
        "[TensorDataset(*map(torch.from_numpy, pair)) for pair in split(x)]",
        "[Each(pair, Image.fromarray) for pair in split(x)]",
        "dict(zip(['train', 'valid'], map(Streamed, split(x))))",
    ],
)
def test_every_form_of_the_same_images_gives_the_same_pixels_and_the_same_trial(returning, expression):
    plain = plan_trial(*gathered(dataset=returning("split(x)")))
    settings, assets = gathered(dataset=returning(expression))
    train, test = assets.dataset.train, assets.dataset.test
    assert np.array_equal(np.concatenate([pixels(train), pixels(test)]), X[..., None])
    assert np.array_equal(np.concatenate([train.labels, test.labels]), Y)
    assert plan_trial(settings, assets).id == plain.id and not assets.user_code


def test_the_content_gives_the_id_and_a_setting_gets_a_column(returning):
    dataset = returning("split(x // step)", "*, step: int = 1, note: str = 'a'")

    def trial(**given):
        return plan_trial(*gathered(dataset=dataset, **given))

    assert trial().id == trial(note="b").id != trial(step=2).id
    row = trial(step="2").row("finished")
    assert (row["dataset"], row["step"], row["dataset_settings"]) == ("mine:load", 2, "step,note")


def test_a_search_sweeps_its_settings_and_cannot_tune_them(returning, cli, folder):
    dataset = returning("split(x // step)", "*, step: int = 1")
    (folder / "s.yaml").write_text(f"settings: {{dataset: '{dataset}'}}\ngrid: {{step: [1, 2]}}")
    status, printed = cli("sweep", "s.yaml", "--dry-run")
    assert status == 0 and "40 training and 20 test samples" in printed and printed.endswith("2 trials, 2 to run\n")
    (folder / "s.yaml").write_text(f"settings: {{dataset: '{dataset}'}}\ntune: {{space: {{step: [1, 2]}}}}")
    assert "Move it to grid" in cli("sweep", "s.yaml", "--dry-run")[1]


def test_it_finds_files_beside_its_own_source(returning, folder):
    np.save(folder / "x.npy", X[:, ::2, ::2])
    assert loaded(dataset=returning("split(np.load(Path(__file__).with_name('x.npy')))")).facts.shape == (4, 4, 1)


def test_a_trial_on_it_is_exported_audited_and_reported(returning, cli):
    dataset = returning("split(x)", "*, root: str = 's3://me:secret@bucket/private'")
    row = earl_ray.run(dataset=dataset, **QUICK, noise_rate=0.2, scenario="rotated", save_model=True, store="store")
    assert row.realised_noise_rate == pytest.approx(0.2) and row.purity == pytest.approx(0.8, abs=0.1)
    for command in (("export", "store", "--out", "model"), ("audit", "store", "--out", "audit.csv")):
        status, printed = cli(*command)
        assert status == 0, printed
    assert "secret" not in row.root and not any("private" in path.read_text() for path in Path("model").glob("*.json"))
    np.savez("more.npz", x_train=X, y_train=Y + 1)
    Path("mine.py").unlink()
    status, printed = cli("update", "model", "more.npz", "--out", "updated")
    assert status == 0, printed
    assert len(earl_ray.summarise(earl_ray.load("store"))) == 1


def test_without_added_noise_its_labels_are_not_taken_for_true(returning):
    row = earl_ray.run(dataset=returning("split(x)"), **QUICK)
    assert pd.isna(row.purity) and pd.isna(row.realised_noise_rate)


def test_without_a_test_set_copies_stay_on_one_side(returning):
    dataset = loaded(dataset=returning("(np.tile(x, (2, 1, 1)), np.tile(y, 2)), None"))
    train, test = ({image.tobytes() for image in pixels(each)} for each in (dataset.train, dataset.test))
    assert len(train) + len(test) == 60 and len(test) >= 8 and dataset.noisy_test_labels


def test_images_of_several_sizes_become_squares(returning):
    dataset = loaded(dataset=returning("split([np.tile(each, (2, 2 + row % 2)) for row, each in enumerate(x)])"))
    assert pixels(dataset.train).shape == (40, 24, 24, 3)
    whole = Image.fromarray(np.tile(X[1], (2, 3))).resize((24, 24), Image.Resampling.BICUBIC)
    assert np.array_equal(pixels(dataset.train)[1, ..., 0], whole)


def test_a_large_dataset_is_read_once_and_never_held_whole(returning, monkeypatch):
    monkeypatch.setattr(decoding, "_MOST_BYTES_IN_MEMORY", 2**20)
    grow = "lambda image: (reads.append(1), np.tile(image, (64, 64)))[1]"
    dataset = returning(f"[Each(pair, {grow}) for reads in [torch.test_reads] for pair in split(x)]")
    monkeypatch.setattr("torch.test_reads", reads := [], raising=False)
    loader = AssetLoader()
    loader.user_folder.recipe_and_parts({"dataset": dataset})
    tracemalloc.start()
    assets = [loader.gather(loader.settings({"dataset": dataset, **QUICK, "seed": seed}))[1] for seed in range(2)]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    stored = assets[0].dataset.train.inputs
    assert isinstance(stored, RowFile) and peak < stored.nbytes / 2
    # Beside the one pass, the first 16 of each split are read twice to find random transforms.
    assert len(reads) == 60 + 2 * 2 * 16


def test_class_folders_of_torchvision_keep_their_names(returning, folder):
    for row, (image, label) in enumerate(zip(X, Y, strict=True)):
        (path := folder / "images" / "dcba"[label]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path / f"{row}.png")
    dataset = loaded(dataset=returning("__import__('torchvision').datasets.ImageFolder('images'), None"))
    assert dataset.facts.class_names == ("a", "b", "c", "d") and pixels(dataset.train)[0].min() >= 150
    by_path = loaded(
        dataset=returning("split(paths := sorted(Path('images').glob('*/*'), key=lambda path: int(path.stem)))")
    )
    assert np.array_equal(pixels(by_path.train)[..., 0], X[:40])


@pytest.mark.parametrize(
    "expression",
    [
        "split(rows)",
        "[TensorDataset(*map(torch.from_numpy, pair)) for pair in split(rows)]",
        "split(pd.DataFrame(rows, range(100, 160), ['x0', 'x1', 'x2']), pd.Series(y))",
        "[pd.DataFrame(a).add_prefix('x').assign(Label=b) for a, b in split(rows)]",
    ],
)
def test_a_table_is_read_as_its_files_would_be(returning, folder, expression):
    frame = pd.DataFrame(X[:, 0, :3] + 0.5).add_prefix("x").assign(label=Y)
    (folder / "files").mkdir()
    frame[:40].to_csv("files/train.csv", index=False)
    frame[40:].to_csv("files/test.csv", index=False)
    assert loaded(dataset=returning(expression)).fingerprint == loaded(data=str(folder / "files")).fingerprint


def test_short_texts_are_texts(returning):
    dataset = AssetLoader().dataset({"dataset": returning("split([f'word {each}' for each in y])")}, None)
    assert dataset.facts.kind == "text" and dataset.test.inputs["text"][1].as_py() == "word 1"


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        ("x, y", "train is of type ndarray. The function must return train, test"),
        ("x, y, x, y", "of type tuple of 4"),
        ("None", "NoneType"),
        ("(x, y[:5]), None", "60 inputs, and labels of shape (5,)"),
        ("split(x, np.eye(4)[y])", "labels of shape (40, 4)"),
        ("split(x, y / 3)", "has the label 0.333333"),
        ("split(x, np.where(y == 2, np.nan, y))", "label 2 of train is missing"),
        ("split(x / 255 - 0.5)", "train, image 0 needs pixels from 0 to 255"),
        ("(x, y), (rows, y)", "only one of train and test holds images"),
        ("(rows[:, :2], y), (rows, y)", "train has 2 values, and one of test has 3"),
        ("(pd.DataFrame({'a': y, 'label': y}), y), None", "have a column label"),
        ("Each((x, y), lambda image: image + random.integers(9, dtype='u1')), None", "differs each time"),
        ("DataLoader(Each((x, y))), None", "Give its dataset"),
        ("TensorDataset(*[torch.from_numpy(y)] * 3), None", "must be a pair (input, label)"),
        ("Each((x[:20], y)), None", "in __getitem__: return self.form"),
        ("1 / 0", "mine:load failed. ZeroDivisionError"),
    ],
)
def test_a_function_that_returns_the_wrong_thing_gets_a_message(returning, expression, message):
    with pytest.raises(InputError) as raised:
        loaded(dataset=returning(expression))
    assert message in str(raised.value)


def test_a_location_beside_a_function_is_refused(returning):
    with pytest.raises(InputError, match="data: mine:load finds its own files"):
        loaded(dataset=returning("split(x)"), data="/somewhere")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("inputs", [X, np.asfortranarray(X), X[:, 0, :3] + 0.5])
def test_a_npz_file_is_the_dataset_that_its_arrays_are(returning, folder, save, inputs):
    save("data.npz", X_train=inputs[:40], y_train=Y[:40], x_test=inputs[40:], y_test=Y[40:], ids=Y)
    dataset = loaded(data=str(folder / "data.npz"))
    assert (
        dataset.fingerprint == loaded(dataset=returning("split(x)" if inputs.ndim > 2 else "split(rows)")).fingerprint
    )
    assert "arrays not used: ids" in dataset.description


def test_a_bad_npz_file_gets_a_message(folder):
    def refusal():
        with pytest.raises(InputError) as raised:
            loaded(data=str(folder / "data.npz"))
        return str(raised.value)

    np.savez("data.npz", X, Y)
    assert "no array x_train, only arr_0, arr_1" in refusal()
    np.savez("data.npz", x_train=X, y_train=Y, x_test=X)
    assert "no array y_test" in refusal()
    np.savez("data.npz", x_train=X, y_train=Y.astype(object))
    assert "never unpickled" in refusal()
    (folder / "data.npz").write_bytes((folder / "data.npz").read_bytes()[:500])
    assert "not a whole .npz file" in refusal()
    with zipfile.ZipFile("data.npz", "w") as archive:
        for name in ("x_train.npy", "y_train.npy"):
            with archive.open(name, "w") as file:
                np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**12,)})
    assert "x_train is cut short" in refusal()


def hf_splits(hf):
    features = hf.Features({"img": hf.Image(), "kind": hf.ClassLabel(names=list("dcba"))})
    whole = hf.Dataset.from_dict({"img": [Image.fromarray(each) for each in X], "kind": Y}, features)
    withheld = hf.Dataset.from_dict({"img": [Image.fromarray(X[0])], "kind": [-1]}, features)
    return hf.DatasetDict(train=whole.select(range(40)), validation=whole.select(range(40, 60)), test=withheld)


def assert_is_the_images(dataset):
    assert dataset.facts.class_names == tuple("dcba") and "splits not used: test" in dataset.description
    assert np.array_equal(np.concatenate([pixels(dataset.train), pixels(dataset.test)])[..., 0], X)
    assert np.array_equal(np.concatenate([dataset.train.labels, dataset.test.labels]), Y)


def test_a_saved_and_a_loaded_hugging_face_dataset_are_the_same(hf, returning, folder):
    hf_splits(hf).save_to_disk("saved", num_shards={"train": 3, "validation": 1, "test": 1})
    from_folder = loaded(data=str(folder / "saved"))
    assert_is_the_images(from_folder)
    load = "__import__('datasets').load_from_disk('saved')"
    assert loaded(dataset=returning(load)).fingerprint == from_folder.fingerprint
    assert len(loaded(data=str(folder / "saved/train")).test.labels) == 8
    selected = loaded(dataset=returning(f"(all := {load})['train'].select([7, 2, 1]), all['train'].select([1])"))
    assert np.array_equal(pixels(selected.train)[..., 0], X[[7, 2, 1]])
    for change, message in (("with_transform(dict)", "Apply it with map"), ("to_iterable_dataset()", "streaming")):
        with pytest.raises(InputError, match=message):
            loaded(dataset=returning(f"{load}['train'].{change}, None"))


def test_a_changed_image_that_a_hugging_face_dataset_only_names_changes_the_id(hf, returning):
    for row in range(8):
        Image.fromarray(X[row]).save(f"{row}.png")
    columns = "{'image': [str(Path(f'{row}.png').resolve()) for row in range(8)], 'label': y[:8]}"
    dataset = returning(
        f"(hf := __import__('datasets')).Dataset.from_dict({columns}).cast_column('image', hf.Image()), None"
    )
    before = loaded(dataset=dataset).fingerprint
    Image.fromarray(X[9]).save("1.png")
    assert loaded(dataset=dataset).fingerprint != before


CARD = """---
configs:
- config_name: other
  data_files: plain/test-*
- config_name: plain
  default: true
  data_files:
  - {split: train, path: plain/train-*}
  - {split: validation, path: [plain/validation-*]}
  - {split: test, path: plain/test-*}
---
# A dataset
"""


@pytest.mark.parametrize(("inner", "card"), [("data", "# A dataset"), ("plain", CARD)])
def test_a_cloned_dataset_is_read_as_the_library_reads_it(hf, folder, inner, card):
    (folder / "clone" / inner).mkdir(parents=True)
    (folder / "clone/README.md").write_text(card)
    for name, split in hf_splits(hf).items():
        count = 2 if name == "train" else 1
        for shard in range(count):
            split.shard(count, shard).to_parquet(f"clone/{inner}/{name}-{shard:05}-of-{count:05}.parquet")
    dataset = loaded(data=str(folder / "clone"))
    assert_is_the_images(dataset)
    theirs = hf.load_dataset(str(folder / "clone"), cache_dir=str(folder / "hf_cache"))
    assert list(theirs["train"]["kind"]) == dataset.train.labels.tolist()
    (folder / f"clone/{inner}/train-00001-of-00002.parquet").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(InputError, match="git lfs pull"):
        loaded(data=str(folder / "clone"))
    (folder / "clone/README.md").write_text(CARD.replace("  default: true\n", ""))
    with pytest.raises(InputError, match="configurations other, plain, and no default"):
        loaded(data=str(folder / "clone"))


def example(name, folder):
    """The function that the manual shows, as the setting that names it."""
    blocks = BLOCK.findall((ROOT / "docs/data.md").read_text())
    (folder / "shown.py").write_text(next(text for _, _, text in blocks if f"def {name}(" in text))
    return f"shown:{name}"


def test_the_manual_reads_cub(folder):
    (folder / "CUB_200_2011/images").mkdir(parents=True)
    for row, image in enumerate(X):
        Image.fromarray(image).save(f"CUB_200_2011/images/{row}.png")
    columns = {
        "images": [f"{row}.png" for row in range(60)],
        "image_class_labels": Y + 1,
        "train_test_split": [1] * 40 + [0] * 20,
    }
    for name, values in columns.items():
        pd.Series(values, range(1, 61)).to_csv(f"CUB_200_2011/{name}.txt", sep=" ", header=False)
    dataset = loaded(dataset=example("cub", folder), species=3)
    assert dataset.facts.classes == 3 and np.array_equal(pixels(dataset.test)[..., 0], X[40:][Y[40:] < 3])


def test_the_manual_reads_tiny_imagenet(hf, folder, monkeypatch):
    splits = hf_splits(hf).rename_columns({"img": "image", "kind": "label"})
    monkeypatch.setattr(
        hf, "load_dataset", lambda name: hf.DatasetDict(train=splits["train"], valid=splits["validation"])
    )
    assert np.array_equal(pixels(loaded(dataset=example("tiny_imagenet", folder)).test)[..., 0], X[40:])
