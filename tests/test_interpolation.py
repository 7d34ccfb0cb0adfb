"""A pretrained model sees small images as its own library would enlarge them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import earl_ray
from earl_ray import ContinualClassifier
from tests.support.trials import begin

# In bytes. Only our bicubic filter rounds as Pillow does. The wrong filter is off by over 2.
MEAN_ERRORS = {"bicubic": 0.02, "bilinear": 0.5, "nearest": 0.001}
QUICK = {"tasks": 2, "train_per_class": 2, "epochs": 1, "precision": "fp32", "freeze": True}


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)


def with_filter(model, folder, name):
    """A copy of the model whose config names this filter."""
    library, _, source = model.partition(":")
    path = Path(shutil.copytree(source, folder)) / ("config.json" if library == "timm" else "preprocessor_config.json")
    config = json.loads(path.read_text())
    if library == "timm":
        config["pretrained_cfg"] |= {"interpolation": name, "crop_pct": 1.0}
    else:
        config["resample"] = Image.Resampling[name.upper()].value
    path.write_text(json.dumps(config))
    return f"{library}:{folder}"


def features_by_library(model, images):
    library, _, folder = model.partition(":")
    pictures = [Image.fromarray(each) for each in images]
    if library == "timm":
        import timm

        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0).eval()
        transform = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        inputs = torch.stack([transform(each) for each in pictures])
        return inputs, network(inputs)
    import transformers

    inputs = transformers.ViTImageProcessor.from_pretrained(folder)(pictures, return_tensors="pt")["pixel_values"]
    return inputs, transformers.AutoModel.from_pretrained(folder)(inputs).last_hidden_state[:, 0]


@torch.no_grad()
@pytest.mark.parametrize("interpolation", ["bicubic", "bilinear", "nearest"])
@pytest.mark.parametrize("name", ["test_vit", "vit"])
def test_features_equal_those_of_the_models_own_library(tiny, tmp_path, images, name, interpolation):
    from earl_ray.architecture.images import pretrained_inputs
    from earl_ray.backbones.pretrained import build_encoder
    from earl_ray.cache.weights import find_weights

    model = with_filter(tiny(name), tmp_path / "model", interpolation)
    weights = find_weights("backbone", model, may_download=False)
    inputs = pretrained_inputs(images, weights, weights.image_size, torch.device("cpu"))
    ours = inputs.prepare(torch.tensor(images))
    theirs, features = features_by_library(model, images)
    assert ((ours - theirs).abs().mean((0, 2, 3)) * torch.tensor(weights.std)).max() < MEAN_ERRORS[interpolation]
    error = build_encoder(weights, weights.image_size)[0].eval()(ours) - features
    assert error.norm() < 0.01 * features.norm()


def test_each_interpolation_has_its_own_id_and_its_own_cached_features(tiny, tmp_path):
    model = with_filter(tiny("test_vit"), tmp_path / "model", "bicubic")
    by_config, bicubic, bilinear = (
        earl_ray.run(backbone=model, interpolation=each, **QUICK) for each in (None, "bicubic", "bilinear")
    )
    assert by_config.interpolation == "bicubic" and by_config.trial_id == bicubic.trial_id != bilinear.trial_id
    benches = (begin(backbone=model, interpolation=each, **QUICK).trainer.learner.bench for each in (None, "bilinear"))
    first, second = (bench.inputs.fetch(np.flatnonzero(bench.labels >= 0)) for bench in benches)
    assert not torch.allclose(first, second, atol=1e-3)


@pytest.mark.slow
def test_a_model_saved_before_the_setting_existed_goes_on_enlarging_bilinearly(tiny, tmp_path, images):
    model = with_filter(tiny("test_vit"), tmp_path / "model", "bicubic")
    fitted = ContinualClassifier(backbone=model, interpolation="bilinear", precision="fp32").fit(images, [0, 1] * 6)
    fitted.save(tmp_path / "saved")
    card = json.loads((tmp_path / "saved/model.json").read_text())
    del card["settings"]["interpolation"]
    (tmp_path / "saved/model.json").write_text(json.dumps(card))
    loaded = ContinualClassifier.load(tmp_path / "saved")
    np.testing.assert_allclose(loaded.predict_proba(images), fitted.predict_proba(images), atol=1e-6)
