"""Finding and loading a pretrained model's files."""

import hashlib
import json
import shutil
from pathlib import Path

import huggingface_hub
import pytest
import torch

import earl_ray
from earl_ray.backbones.pretrained import build_encoder, load_transformer
from earl_ray.cache.weights import find_weights
from tests.support.files import save


def found(model, may_download=False):
    return find_weights("backbone", model, may_download=may_download)


def copy_of(model, folder):
    return Path(shutil.copytree(model.partition(":")[2], folder))


@pytest.fixture(scope="module")
def sharded(tiny, tmp_path_factory):
    folder = copy_of(tiny("bert"), tmp_path_factory.mktemp("sharded") / "model")
    (folder / "model.safetensors").unlink()
    load_transformer(found(tiny("bert"))).save_pretrained(folder, max_shard_size="20KB")
    assert len(list(folder.glob("*.safetensors"))) > 1
    return folder


@pytest.fixture
def hub(sharded, tmp_path, monkeypatch):
    """The cached snapshot of `hf:some/model`, and a stand-in for the hub that fills it as the library would."""
    repository = tmp_path / "hub/models--some--model"
    snapshot = repository / "snapshots" / ("1" * 40)
    snapshot.mkdir(parents=True)
    save(repository / "refs/main", snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    real = huggingface_hub.snapshot_download

    def snapshot_download(name, *, local_files_only=False, force_download=False, **options):
        for path in () if local_files_only else sharded.iterdir():
            content, link = path.read_bytes(), snapshot / path.name
            git_hash = hashlib.sha1(b"blob %d\0" % len(content) + content)
            blob = hashlib.sha256(content) if path.suffix == ".safetensors" else git_hash
            if force_download or not link.exists():
                link.unlink(missing_ok=True)
                link.symlink_to(save(repository / "blobs" / blob.hexdigest(), content))
        return real(name, local_files_only=True, **options)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    snapshot_download("some/model")
    return snapshot


@pytest.mark.parametrize("pattern", ["model-00002-*", "*.index.json", "config.json"])
@pytest.mark.parametrize("harm", [Path.unlink, lambda path: path.write_bytes(bytes(path.stat().st_size - 1))])
def test_a_half_downloaded_or_damaged_model_is_fetched_again(hub, pattern, harm):
    revision = found("hf:some/model").revision
    harm(next(hub.glob(pattern)))
    assert found("hf:some/model") is None
    assert found("hf:some/model", may_download=True).revision == revision


def test_a_folder_that_lacks_a_shard_is_refused_by_its_name(sharded, tmp_path):
    folder = copy_of(f"hf:{sharded}", tmp_path / "model")
    next(folder.glob("model-00002-*")).unlink()
    with pytest.raises(earl_ray.InputError, match="lacks model-00002-of-"):
        found(f"hf:{folder}")


def test_a_clip_folder_is_read_as_transformers_saves_it(tiny, tmp_path):
    import transformers as hf

    folder, expected = copy_of(tiny("clip"), tmp_path / "clip"), found(tiny("clip"))
    # Beside the older file, the newer one is not read, and so is no part of a trial's id.
    save(folder / "processor_config.json", '{"processor_class": "CLIPProcessor"}')
    assert found(f"hf:{folder}").revision == expected.revision

    (folder / "preprocessor_config.json").unlink()
    images = hf.CLIPImageProcessor(size=16, crop_size=16, image_mean=[0.5] * 3, image_std=[0.25] * 3)
    hf.CLIPProcessor(images, hf.AutoTokenizer.from_pretrained(folder)).save_pretrained(folder)
    weights = found(f"hf:{folder}")
    assert (weights.reads, weights.image_size, weights.std) == (("images", "text"), 16, expected.std)
    assert folder / "processor_config.json" in weights.files


@pytest.mark.parametrize("name", ["bert", "vit", "clip"])
def test_no_kernel_is_fetched_for_a_gpu(tiny, monkeypatch, name):
    import transformers

    asked = []
    monkeypatch.setattr(transformers.modeling_utils, "kernelize", lambda *given, **options: asked.append(given))
    model = load_transformer(found(tiny(name)))
    model._kernels_device = torch.device("cuda")
    model.train().eval()
    assert not asked and not model.use_kernels


@pytest.mark.parametrize("name", ["bert", "clip"])
def test_a_kernel_that_a_config_names_is_not_fetched(tiny, tmp_path, name):
    folder, kernel = copy_of(tiny(name), tmp_path / "model"), {"attn_implementation": "kernels-community/flash-attn2"}
    config = json.loads((folder / "config.json").read_text())
    inner = {key: config[key] | kernel for key in ("text_config", "vision_config") if key in config}
    save(folder / "config.json", json.dumps(config | kernel | inner))
    encoder = build_encoder(found(f"hf:{folder}"), None)[0]
    assert encoder.model.config._attn_implementation == "sdpa"
