import functools
import gzip
import hashlib
import http.server
import io
import pickle
import shutil
import tarfile
import threading
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

import earl_ray
from earl_ray.cache import download
from earl_ray.datasets.sources import load_dataset
from earl_ray.protocol import noise
from earl_ray.protocol.stream import hold_out, noisy_labels, split_into_tasks
from earl_ray.samples.dataset import Dataset, Split
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.resolve import resolve

LABELS = np.random.default_rng(0).permutation(np.repeat(np.arange(10), 1000))


def labelled(name, labels=LABELS):
    return Dataset(DATASETS[name], Split(None, labels), None)


def test_symmetric_noise_moves_an_exact_share_evenly_to_the_other_classes():
    noisy = noise.symmetric(LABELS, 0.4, 10, np.random.default_rng(0))
    moves = np.histogram2d(LABELS, noisy, bins=10)[0]
    assert (moves.diagonal() == 600).all()
    assert moves[~np.eye(10, dtype=bool)].min() > 22 and moves[~np.eye(10, dtype=bool)].max() < 70
    assert 0.35 < np.mean(noisy[:2000] != LABELS[:2000]) < 0.45


@pytest.mark.parametrize(("dataset", "moves"), [("cifar10", {0: 1, 4: 5, 9: 0}), ("cifar100", {0: 1, 4: 0, 9: 5})])
def test_asymmetric_noise_follows_the_next_class_rule(dataset, moves):
    noisy = noisy_labels(labelled(dataset), resolve({"dataset": dataset, "noise": "asymmetric", "noise_rate": 0.2}))
    for source, target in moves.items():
        assert sorted(noisy[source == LABELS]) == sorted([source] * 800 + [target] * 200)


def test_a_sample_joins_the_task_of_its_noisy_label():
    settings = resolve({"noise_rate": 0.4, "tasks": 3, "train_per_class": 50, "class_order": "shuffled"})
    stream = split_into_tasks(noisy_labels(labelled("digits"), settings), labelled("digits"), settings)
    assert [len(task.classes) for task in stream.tasks] == [4, 3, 3]
    assert list(stream.merged().classes) != sorted(stream.merged().classes) == list(range(10))
    assert np.bincount(LABELS[stream.sample_ids]).tolist() == [50] * 10 and stream.sample_ids.max() > 9000
    assert sorted(np.concatenate([task.sample_ids for task in stream.tasks])) == list(stream.sample_ids)
    for task in stream.tasks:
        assert set(stream.labels[task.sample_ids]) == set(task.classes) < set(LABELS[task.sample_ids])


def test_held_out_samples_are_stratified_and_never_trained_on():
    labels = np.where(np.arange(len(LABELS)) % 2, LABELS, -1)
    training, held = hold_out(labels, 0.2, seed=0)
    assert (np.maximum(training, held) == labels).all() and not ((training >= 0) & (held >= 0)).any()
    assert np.bincount(held[held >= 0]).tolist() == np.round(0.2 * np.bincount(labels[labels >= 0])).tolist()


def images(classes, shape):
    random = np.random.default_rng(classes)
    return [
        (random.integers(256, size=(count, *shape), dtype=np.uint8), random.permutation(count) % classes)
        for count in (5 * classes, classes)
    ]


def write_parquet(folder, splits, label="label"):
    def png(pixels):
        Image.fromarray(pixels.squeeze()).save(content := io.BytesIO(), "PNG")
        return {"bytes": content.getvalue(), "path": None}

    for name, (pixels, labels) in zip(("train", "test"), splits, strict=True):
        for shard, rows in enumerate(np.array_split(np.arange(len(labels)), 2)):
            table = pa.table({"img": [png(image) for image in pixels[rows]], label: labels[rows]})
            pq.write_table(table, folder / f"{name}-0000{shard}-of-00002.parquet")


def write_cifar(folder, splits, classes, protocol):
    (train, labels), test = splits
    batches = {"train": (train, labels), "test": test}
    if classes == 10:
        parts = zip(np.split(train, 5), np.split(labels, 5), strict=True)
        batches = {f"data_batch_{number}": part for number, part in enumerate(parts, 1)} | {"test_batch": test}
    for name, (pixels, labels) in batches.items():
        planes = pixels.transpose(0, 3, 1, 2).reshape(len(labels), -1)
        if protocol == "binary":
            columns = [labels] if classes == 10 else [labels // 5, labels]
            (folder / f"{name}.bin").write_bytes(np.column_stack([*columns, planes]).astype(np.uint8).tobytes())
        else:
            named = (
                {b"labels": labels.tolist()}
                if classes == 10
                else {b"fine_labels": labels.tolist(), b"coarse_labels": (labels // 5).tolist()}
            )
            (folder / name).write_bytes(pickle.dumps({b"batch_label": b"batch", **named, b"data": planes}, protocol))


def write_idx(folder, splits):
    for prefix, (pixels, labels) in zip(("train", "t10k"), splits, strict=True):
        for part, array in (("images-idx3", pixels[..., 0]), ("labels-idx1", labels.astype(np.uint8))):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (folder / f"{prefix}-{part}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))


def assert_holds(dataset, splits):
    for split, (pixels, labels) in zip((dataset.train, dataset.test), splits, strict=True):
        assert np.array_equal(split.inputs, pixels) and np.array_equal(split.labels, labels)


@pytest.mark.parametrize("classes", [10, 100])
def test_every_cifar_layout_gives_the_same_data(tmp_path, classes):
    splits, name = images(classes, (32, 32, 3)), f"cifar{classes}"
    locations = []
    for protocol in (2, 4, 5, "binary"):
        (folder := tmp_path / str(protocol) / "batches").mkdir(parents=True)
        write_cifar(folder, splits, classes, protocol)
        locations.append(folder.parent)
    with tarfile.open(archive := tmp_path / f"cifar-{classes}-python.tar.gz", "w:gz") as tar:
        tar.add(locations[0], "cifar")
    (tmp_path / "hub").mkdir()
    write_parquet(tmp_path / "hub", splits, "label" if classes == 10 else "fine_label")
    datasets = [load_dataset(name, str(location)) for location in [*locations, archive, (tmp_path / "hub").as_uri()]]
    for dataset in datasets:
        assert_holds(dataset, splits)
    assert len({dataset.fingerprint for dataset in datasets}) == 1


def test_a_pickle_is_never_executed(tmp_path):
    class Payload:
        def __reduce__(self):
            return open, (str(tmp_path / "executed"), "w")

    for name in ("train", "test"):
        (tmp_path / name).write_bytes(pickle.dumps(Payload()))
    with pytest.raises(earl_ray.InputError, match="not a batch of cifar100"):
        load_dataset("cifar100", str(tmp_path))
    assert not (tmp_path / "executed").exists()


def test_a_trial_is_identified_by_its_datas_content_and_not_its_path(tmp_path):
    splits, settings = images(10, (28, 28, 1)), {"dataset": "fashion_mnist", "epochs": 1}
    (tmp_path / "a").mkdir()
    write_idx(tmp_path / "a", splits)
    assert_holds(load_dataset("fashion_mnist", str(tmp_path / "a")), splits)
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    first = earl_ray.run(data=tmp_path / "a", **settings).trial_id
    assert earl_ray.run(data=tmp_path / "b", **settings).trial_id == first
    splits[0][0][0, 0, 0] ^= 1
    write_idx(tmp_path / "a", splits)
    assert earl_ray.run(data=tmp_path / "a", **settings).trial_id != first


def break_image(folder):
    table = pa.table({"img": [{"bytes": b"not an image"}], "label": [0]})
    pq.write_table(table, folder / "test-00001-of-00002.parquet")


@pytest.mark.parametrize(
    ("dataset", "spoil", "message"),
    [
        (
            "cifar10",
            lambda folder: (folder / "train-00001-of-00002.parquet").unlink(),
            "1 train files, but their names say 2",
        ),
        ("cifar10", lambda folder: (folder / "test-00000-of-00002.parquet").write_text("text"), "test-00000-of-00002"),
        ("cifar10", break_image, "row 1: the image is missing or broken"),
        ("cifar10", lambda folder: shutil.copytree(folder, folder.with_name("other")), "Name one of them"),
        ("cifar10", shutil.rmtree, "expected a folder with data_batch_1"),
        ("cifar100", lambda folder: None, "no sample of class 10"),
        ("fashion_mnist", lambda folder: None, "is 32x32, not 28x28"),
    ],
)
def test_bad_data_is_refused_with_its_cause(tmp_path, dataset, spoil, message):
    (folder := tmp_path / "files").mkdir()
    write_parquet(folder, images(10, (32, 32, 3)))
    spoil(folder)
    with pytest.raises(earl_ray.InputError, match=message):
        load_dataset(dataset, str(tmp_path))


def test_a_dataset_is_downloaded_once_and_only_when_whole(tmp_path, monkeypatch, cli):
    (served := tmp_path / "served").mkdir()
    splits = images(10, (28, 28, 1))
    write_idx(served, splits)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=served)
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (tmp_path / "search.yaml").write_text("settings: {dataset: fashion_mnist}")
    facts = DATASETS["fashion_mnist"]
    assert {file.url.rsplit("/")[-1] for file in facts.downloads} == {path.name for path in served.iterdir()}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        files = [
            download.Download(
                f"http://127.0.0.1:{server.server_port}/{path.name}", hashlib.md5(path.read_bytes()).hexdigest()
            )
            for path in served.iterdir()
        ]
        one_wrong = [*files[:3], files[3]._replace(md5="0" * 32)]
        monkeypatch.setitem(DATASETS, facts.name, replace(facts, downloads=one_wrong))
        with pytest.raises(earl_ray.InputError, match="could not download"):
            load_dataset("fashion_mnist")
        assert "to run, after a download" in cli("sweep", "search.yaml", "--dry-run")[1]
        monkeypatch.setitem(DATASETS, facts.name, replace(facts, downloads=files))
        load_dataset("fashion_mnist")
        server.shutdown()
    assert_holds(load_dataset("fashion_mnist"), splits)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "sizes", "first_labels"),
    [("cifar10", (10_000, 2_000), [6, 9, 9, 4, 1]), ("cifar100", (50_000, 10_000), [19, 29, 0, 11, 1])],
)
def test_real_cifar_trains(real_data, name, sizes, first_labels):
    dataset = load_dataset(name, str(real_data(name)))
    assert (len(dataset.train.labels), len(dataset.test.labels)) == sizes
    assert dataset.train.labels[:5].tolist() == first_labels
    row = earl_ray.run(dataset=name, data=real_data(name), backbone="mlp", epochs=4, train_per_class=500, lr=0.01)
    assert row.faa_task_il > 1.3 * 100 / {"cifar10": 2, "cifar100": 10}[name]
