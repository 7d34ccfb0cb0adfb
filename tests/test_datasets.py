"""Each public dataset trains, from real files or from a few samples in its official layout."""

import functools
import http.server
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import earl_ray
from earl_ray.datasets.public.glue_nli import NLI_TASKS
from earl_ray.datasets.public.isic import ISIC
from earl_ray.datasets.sources import load_dataset
from earl_ray.files.skeletons import decode_skeleton
from earl_ray.protocol.stream import noisy_labels, split_into_tasks
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.resolve import resolve
from tests.support.files import COLOURS, as_bytes, class_folders, gathered, picture, save


def write_animal10n(root):
    for folder in ("training", "testing"):
        for label in range(10):
            save(root / "raw" / folder / f"{label}_img_{label + 1}.jpg", picture(label, (64, 64)))


def write_animal_records(root):
    planes = [np.asarray(picture(label, (64, 64))).transpose(2, 0, 1).tobytes() for label in range(10)]
    records = b"".join(np.array([7, label], "<u4").tobytes() + planes[label] for label in range(10))
    save(root / "data_batch_1.bin", records), save(root / "test_batch.bin", records)


def write_food101n(root):
    names, noisy = [f"dish_{200 - label}" for label in range(101)], root / "Food-101N_release"
    save(noisy / "meta/classes.txt", "\n".join(["class_name", *names]))
    save(noisy / "meta/imagelist.tsv", "\n".join(["class_name/key", *(f"{name}/0a.jpg" for name in names)]))
    save(root / "food-101/meta/test.txt", "\r\n".join(f"{name}/17" for name in names))
    for label, name in enumerate(names):
        save(noisy / "images" / name / "0a.jpg", picture(label, (20, 16)))
        save(root / "food-101/images" / name / "17.jpg", picture(label, (16, 24)))


def write_webvision(root):
    save(root / "info/synsets.txt", "\n".join(f"n{label:08} kind {label}, other name" for label in range(60)))
    save(root / "info/train_filelist_google.txt", "\n".join(f"google/q{n:04}/a.jpg {n}" for n in range(60)))
    save(root / "info/val_filelist.txt", "\n".join(f"val{n:06}.jpg {n}" for n in range(60)))
    for label in range(50):
        save(root / f"google/q{label:04}/a.jpg", picture(label))
        save(root / f"val_images_256/val{label:06}.jpg", picture(label))


def write_eurosat(root):
    class_folders(root / "EuroSAT_RGB", DATASETS["eurosat"].class_names)


def write_isic(root):
    columns = ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    for role in ("Training", "Test"):
        truth = pd.DataFrame(np.eye(7), pd.Index([f"ISIC_{name}" for name in columns], name="image"), columns)
        save(root / f"ISIC2018_Task3_{role}_GroundTruth/ISIC2018_Task3_{role}_GroundTruth.csv", truth.to_csv())
        for label, name in enumerate(ISIC.class_names):
            save(root / f"ISIC2018_Task3_{role}_Input/ISIC_{name}.jpg", picture(label, (24, 18)))


def write_isic_parquet(root):
    """Numbered alphabetically, and with the naevi."""
    names = sorted([*ISIC.class_names, "NV"])
    images = [{"bytes": as_bytes(picture((*ISIC.class_names, "NV").index(name))), "path": None} for name in names]
    features = json.dumps({"info": {"features": {"label": {"names": names}}}})
    for role in ("train", "validation"):
        table = pa.table({"image": images, "label": range(7)}, metadata={"huggingface": features})
        pq.write_table(table, root / f"{role}-00000-of-00001.parquet")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("animal10n", write_animal10n),
        ("animal10n", write_animal_records),
        ("food101n", write_food101n),
        ("webvision", write_webvision),
        ("eurosat", write_eurosat),
        ("isic", write_isic),
        ("isic", write_isic_parquet),
    ],
)
def test_each_image_keeps_its_label_and_the_set_trains(tmp_path, tiny, name, write):
    write(tmp_path)
    given = {"dataset": name, "data": tmp_path, "epochs": 1, "image_size": 16, "admission": "all"}
    if resolve({"dataset": name}).backbone.startswith("timm"):
        given["backbone"] = tiny("test_vit")
    dataset = gathered(**given)[1].dataset
    for split in (dataset.train, dataset.test):
        assert set(split.labels) == set(range(DATASETS[name].classes))
        pixels = (
            split.inputs if isinstance(split.inputs, np.ndarray) else split.inputs.take(np.arange(len(split.labels)))
        )
        np.testing.assert_allclose(pixels.mean((1, 2)), COLOURS[split.labels], atol=5)
    row = earl_ray.run(**given, lr=0.001, store=tmp_path / "store")
    assert row.status == "finished" and not row.noisy_test_labels
    assert (row.purity, row.realised_noise_rate) == ((1, 0) if name in ("eurosat", "isic") else (None, None))
    first_classes = {"food101n": "dish_200", "webvision": "kind 0", "isic": "MEL", "animal10n": "cat"}
    assert earl_ray.load(tmp_path / "store").tasks.class_names[0][0] == first_classes.get(name, "AnnualCrop")


def test_real_isic_labels_leave_out_the_naevi(real_data):
    from pyarrow import fs

    from earl_ray.datasets.public.isic.reader import LAYOUTS
    from earl_ray.files.directory import Directory

    names = [f"ISIC2018_Task3_{role}_{part}" for role in ("Training", "Test") for part in ("Input/", "GroundTruth.csv")]
    dataset = LAYOUTS[0].read(ISIC, Directory(fs.LocalFileSystem(), str(real_data("isic2018"))), names)
    assert np.bincount(dataset.train.labels).tolist() == [1113, 514, 327, 1099, 115, 142]


@pytest.mark.slow
def test_real_eurosat_trains(real_data):
    given = {"backbone": "convnet", "image_size": 16, "train_per_class": 150, "method": "joint", "lr": 0.01}
    rows = [earl_ray.run(dataset="eurosat", data=real_data("eurosat"), seed=seed, **given) for seed in range(2)]
    # Guessing among the ten classes gives 10. One seed gives 40 to 65, in fp32 as in bf16.
    assert np.mean([row.faa for row in rows]) > 30


def skeleton(*tracks):
    """Each track is an id and, for each frame, the x of every joint or None."""
    lines = [str(len(tracks[0][1]))]
    for frame in range(len(tracks[0][1])):
        bodies = [(body, xs[frame]) for body, xs in tracks if xs[frame] is not None]
        lines.append(str(len(bodies)))
        for body, x in bodies:
            lines += [
                f"{body} 0 1 1 1 1 0 0.1 0.1 2",
                "25",
                *(f"{x} {joint} 3 1 1 1 1 0 0 0 0 2" for joint in range(25)),
            ]
    return "\r\n".join(lines)


def test_a_skeleton_keeps_the_two_bodies_that_move_most():
    text = skeleton((1, [None, 5, 5, 5]), (2, [None, None, 1, 2]), (3, [None, 1, 3, 6]))
    bodies = decode_skeleton("name", text.encode(), frames=4)
    assert bodies[:, :, 7, 0].tolist() == [[1, 0], [3, 1], [6, 2], [0, 0]] and bodies[0, 0, 7].tolist() == [1, 7, 3]


@pytest.mark.slow
def test_ntu_is_split_by_performer_and_trains(tmp_path):
    for action in range(1, 61):
        for performer in (1, 3):
            save(tmp_path / f"S001C001P00{performer}R001A{action:03}.skeleton", skeleton((1, [0, action, performer])))
    save(tmp_path / "S001C002P001R001A001.skeleton", skeleton((1, [None, None])))
    save(tmp_path / "S001C003P001R001A001.skeleton", skeleton((1, [1, 2])))
    save(tmp_path / "samples_with_missing_skeletons.txt", "These are missing:\n\nS001C003P001R001A001\n")
    dataset = gathered(dataset="ntu60", data=tmp_path)[1].dataset
    for split, performer in ((dataset.train, 1), (dataset.test, 3)):
        assert split.inputs.take(np.arange(60))[:, 1:, 0, 0, 0].tolist() == [[n + 1, performer] for n in split.labels]
    first, again = (earl_ray.run(dataset="ntu60", data=tmp_path, epochs=1, tasks=2) for _ in range(2))
    assert first.status == "finished" and first.faa == again.faa


def test_real_nli_has_fifteen_classes_in_the_papers_order_and_noise_stays_in_a_task(real_data):
    dataset = load_dataset("glue_nli", str(real_data("nli")))
    assert np.bincount(dataset.train.tasks).tolist() == [3000, 2995, 2490, 549, 3000, 3000]
    for noise in ("symmetric", "asymmetric"):
        settings = resolve({"dataset": "glue_nli", "noise": noise, "noise_rate": 0.4})
        stream = split_into_tasks(noisy_labels(dataset, settings), dataset, settings)
        assert [(len(task.classes), task.epochs) for task in stream.tasks] == [
            (3, 3),
            (3, 20),
            (2, 20),
            (2, 20),
            (2, 3),
            (3, 3),
        ]
        for task in stream.tasks:
            noisy, clean = stream.labels[task.sample_ids], dataset.train.labels[task.sample_ids]
            assert set(noisy) == set(clean) == set(task.classes) and np.mean(noisy != clean) == pytest.approx(
                0.4, abs=0.005
            )


@pytest.mark.slow
def test_real_nli_folders_are_read_without_quoting_and_train(real_data, tmp_path, tiny):
    shutil.copytree(real_data("nli"), folder := tmp_path / "nli", ignore=shutil.ignore_patterns("*.parquet"))
    folders, pairs = load_dataset("glue_nli", str(folder)), load_dataset("glue_nli", str(real_data("nli")))
    assert np.bincount(folders.train.tasks).tolist() == [480, 3000, 2490, 549, 320, 480]
    assert np.bincount(folders.test.tasks).tolist() == [1, 500, 277, 500, 500, 493]

    def rte(split):
        own = split.take(np.flatnonzero(split.tasks == 2))
        return set(zip(own.inputs["text"].to_pylist(), own.labels.tolist(), strict=True))

    assert rte(folders.train) == rte(pairs.train)
    given = {
        "dataset": "glue_nli",
        "data": folder,
        "backbone": tiny("bert"),
        "train_per_class": 2,
        "max_tokens": 8,
        "freeze": True,
    }
    row = earl_ray.run(**given, store=tmp_path / "store")
    assert (row.epochs, row.optimizer, row.batch_size) == (None, "adamw", 16) and row.faa_task_il > row.faa
    assert earl_ray.load(tmp_path / "store").epochs.groupby("task").size().tolist() == [3, 20, 20, 20, 3, 3]


def test_nli_in_the_hubs_layout(tmp_path):
    for task, labels in NLI_TASKS.items():
        features = json.dumps({"info": {"features": {"label": {"names": labels[::-1]}}}})
        table = pa.table(
            {"premise": ["a", "b"], "hypothesis": ["c", "d"], "label": [0, -1]}, metadata={"huggingface": features}
        )
        (tmp_path / task).mkdir()
        for role in ("train", "validation"):
            pq.write_table(table, tmp_path / task / f"{role}-00000-of-00001.parquet")
    assert load_dataset("glue_nli", str(tmp_path)).test.labels.tolist() == [2, 5, 7, 9, 11, 14]


def test_trials_that_start_together_download_and_unpack_once(tmp_path, monkeypatch):
    write_eurosat(tmp_path / "files")
    shutil.make_archive(tmp_path / "EuroSAT_RGB", "zip", tmp_path / "files")
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    requests = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            super().do_GET()

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        file = DATASETS["eurosat"].downloads[0]._replace(url=f"http://127.0.0.1:{server.server_port}/EuroSAT_RGB.zip")
        monkeypatch.setitem(DATASETS, "eurosat", replace(DATASETS["eurosat"], downloads=[file]))
        with ThreadPoolExecutor() as pool:
            datasets = list(pool.map(load_dataset, ["eurosat"] * 3))
        server.shutdown()
    # torchvision asks once for redirects, and once for the file.
    assert len(requests) == 2
    assert {each.fingerprint for each in datasets} == {load_dataset("eurosat", str(tmp_path / "files")).fingerprint}


@pytest.mark.parametrize("name", ["animal10n", "food101n", "ntu60"])
def test_a_set_that_is_on_request_says_where_to_get_it(cli, tmp_path, name):
    save(tmp_path / "search.yaml", f"settings: {{dataset: {name}}}")
    status, printed = cli("sweep", "search.yaml", "--dry-run")
    assert status == 0 and "by hand" in printed and printed.endswith("1 trials, 1 to run\n")
    status, printed = cli("sweep", "search.yaml")
    assert status == 2 and "https://" in printed and "set data to" in printed


def test_the_addresses_and_checksums_are_those_that_torchvision_has():
    from torchvision.datasets import CIFAR10, CIFAR100, MNIST, FashionMNIST

    theirs = {
        "mnist": [(MNIST.mirrors[0] + name, md5) for name, md5 in MNIST.resources],
        "fashion_mnist": [(FashionMNIST.mirrors[0] + name, md5) for name, md5 in FashionMNIST.resources],
        "cifar10": [(CIFAR10.url, CIFAR10.tgz_md5)],
        "cifar100": [(CIFAR100.url, CIFAR100.tgz_md5)],
    }
    assert {name: [file[:2] for file in DATASETS[name].downloads] for name in theirs} == theirs
