import os

import numpy as np
import pytest
from PIL import Image

import earl_ray
from earl_ray.datasets.sources import load_dataset
from earl_ray.files import pictures
from earl_ray.settings.resolve import resolve
from tests.support.files import as_bytes, class_folders, custom, picture, save

DINO = "hf:facebook/dinov2-small"


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (9, 30), 70), "PNG", [70, 70, 70]),
        (Image.new("I;16", (9, 9), 70 * 257), "PNG", [70, 70, 70]),
        (Image.new("RGBA", (30, 9), (0, 0, 200, 0)), "PNG", [255, 255, 255]),
        (Image.new("RGBA", (9, 9), (0, 0, 200, 255)), "WEBP", [0, 0, 200]),
        (Image.new("CMYK", (99, 99), (255, 0, 0, 0)), "JPEG", [0, 255, 255]),
        (Image.new("RGB", (1, 1), (9, 200, 9)).quantize(), "GIF", [9, 200, 9]),
    ],
)
def test_every_kind_of_image_becomes_rgb(image, kind, colour):
    np.testing.assert_allclose(
        pictures.decode_picture("name", as_bytes(image, kind), 8), np.tile(colour, (8, 8, 1)), atol=3
    )


def test_a_photo_is_turned_upright(tmp_path):
    upright, exif = picture(0), Image.Exif()
    exif[0x0112] = 6
    upright.rotate(90).save(tmp_path / "photo.png", exif=exif)
    assert np.array_equal(pictures.decode_picture("name", (tmp_path / "photo.png").read_bytes(), 16), upright)


@pytest.mark.slow
def test_class_folders_with_their_ordinary_mess(tmp_path):
    root = class_folders(tmp_path / "data", ["NA", "train", "e\u0301te\u0301", "zebra", "zoo"], each=10)
    save(root / "NA" / "Holiday" / "BIG.JPG", picture(0, (40, 20)))
    for litter in (".DS_Store", "NA/.DS_Store", "NA/._1.png", "NA/Thumbs.db", "__MACOSX/1.png", "notes.txt"):
        save(root / litter, "not an image")
    (root / "empty").mkdir()
    dataset = custom(root)
    assert dataset.facts.class_names == ("NA", "train", "zebra", "zoo", "été")
    assert (len(dataset.train.labels), np.bincount(dataset.test.labels).tolist()) == (41, [2] * 5)
    row = earl_ray.run(dataset="custom", data=root, epochs=10, batch_size=8)
    assert (row.backbone, row.image_size, row.tasks, row.noisy_test_labels) == ("convnet", 40, 2, True)
    assert (row.method, row.faa) == ("earl_plus", 100)


def test_a_loop_of_links_is_refused(tmp_path):
    (class_folders(tmp_path, ["a", "b"]) / "a" / "up").symlink_to("..")
    with pytest.raises(earl_ray.InputError, match=r"a/up/a/.*in a loop"):
        custom(tmp_path)


def test_a_split_in_folders_is_kept(tmp_path):
    class_folders(tmp_path / "Train", ["a", "b", "c"]), class_folders(tmp_path / "test", ["b"], each=2)
    dataset = custom(tmp_path)
    assert (len(dataset.train.labels), dataset.test.labels.tolist(), dataset.noisy_test_labels) == (15, [1, 1], False)


@pytest.mark.parametrize(
    ("size", "given", "method", "backbone"),
    [
        ((15, 15), {}, "ridge", "linear"),
        ((16, 16), {}, "ridge", DINO),
        ((80, 70), {}, "ridge", DINO),
        ((32, 32), {"image_size": 112}, "ridge", DINO),
        ((32, 32), {"backbone": "patches"}, "ridge", "patches"),
        ((32, 32), {"epochs": 2}, "earl_plus", "convnet"),
        ((80, 70), {"epochs": 2}, "earl_plus", "timm:resnet18.a1_in1k"),
    ],
)
def test_the_default_backbone_goes_by_the_images_and_the_method(tmp_path, size, given, method, backbone):
    facts = load_dataset("custom", str(class_folders(tmp_path, ["a", "b"], size=size))).facts
    settings = resolve({"dataset": "custom", **given}, facts)
    assert (settings.method, settings.backbone) == (method, backbone)
    assert settings.has_fixed_features == (backbone != "convnet")
    assert settings.inner_layers == (3 if backbone == DINO else None)


def test_the_papers_datasets_keep_their_features_for_ridge():
    assert resolve({"dataset": "cifar100", "method": "ridge"}).backbone == "patches"
    assert resolve({"dataset": "eurosat", "method": "ridge"}).backbone == resolve({"dataset": "eurosat"}).backbone
    assert resolve({"dataset": "cifar100", "method": "ridge", "backbone": DINO}).inner_layers is None


def test_the_classifier_asks_for_the_same_encoder():
    with pytest.raises(earl_ray.InputError, match="could not get facebook/dinov2-small"):
        earl_ray.ContinualClassifier().fit([picture(0), picture(1)], [0, 1])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a/bad.jpg", b"text", "a/bad.jpg: the image is missing or broken"),
        ("a/cut.png", as_bytes(picture(0))[:200], "a/cut.png: the image is missing or broken"),
        ("a/huge.png", as_bytes(Image.new("1", (9000, 9000))), "a/huge.png: the image has over 80,000,000 pixels"),
        ("loose.png", as_bytes(picture(0)), "loose.png lies outside the class folders"),
    ],
    ids=["text", "cut", "huge", "loose"],
)
def test_a_bad_image_is_named_by_a_dry_run(cli, tmp_path, name, content, message):
    save(class_folders(tmp_path / "data", ["a", "b"]) / name, content)
    status, printed = cli("sweep", save(tmp_path / "s.yaml", "settings: {dataset: custom, data: data}"), "--dry-run")
    assert status == 2 and message in printed


def test_a_changed_image_is_another_dataset_and_a_touched_one_is_not(tmp_path):
    before = custom(class_folders(tmp_path, ["a", "b"])).fingerprint
    os.utime(tmp_path / "a/0.png", (0, 0))
    assert custom(tmp_path).fingerprint == before
    save(tmp_path / "a/0.png", picture(3))
    assert custom(tmp_path).fingerprint != before


def test_what_is_passed_over_is_named(tmp_path):
    for seed, part in enumerate(("train", "test", "val")):
        class_folders(tmp_path / part, ["a", "b"], seed=10 * seed)
    save(tmp_path / "train/c/scan.dcm", "not read")
    assert "not used: val/, train/c/scan.dcm." in custom(tmp_path).description


def test_a_link_to_a_lost_image_is_refused(tmp_path):
    (class_folders(tmp_path, ["a", "b"]) / "a/gone.png").symlink_to(tmp_path / "unmounted/gone.png")
    with pytest.raises(earl_ray.InputError, match=r"a/gone\.png is a link to an image that is not there"):
        custom(tmp_path)


def test_the_default_encoder_keeps_its_inner_layers_when_its_revision_is_pinned(tmp_path):
    facts = load_dataset("custom", str(class_folders(tmp_path, ["a", "b"], size=(32, 32)))).facts
    assert resolve({"dataset": "custom", "backbone": f"{DINO}@main"}, facts).inner_layers == 3
