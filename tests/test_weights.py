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


@pytest.fixture(params=["plain", "xet"])
def hub(request, sharded, tmp_path, monkeypatch):
    """The cached snapshot of `hf:some/model`, and a stand-in for the hub that fills it as the library would."""
    # Over Xet, which is the hub's default, the library moves large files on to a store that all models share.
    shared_store = request.param == "xet" and pytest.importorskip("huggingface_hub.utils._shared_blobs")
    repository = tmp_path / "hub/models--some--model"
    snapshot = repository / "snapshots" / ("1" * 40)
    snapshot.mkdir(parents=True)
    save(repository / "refs/main", snapshot.name)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(repository.parent))
    real = huggingface_hub.snapshot_download

    def download(path):
        content, is_large = path.read_bytes(), path.suffix == ".safetensors"
        etag = hashlib.sha256(content) if is_large else hashlib.sha1(b"blob %d\0" % len(content) + content)
        blob = repository / "blobs" / etag.hexdigest()
        blob.unlink(missing_ok=True)
        save(blob, content)
        if shared_store and is_large:
            assert shared_store.publish_blob_to_shared_store(
                blob_path=str(blob),
                xet_hash=hashlib.sha3_256(content).hexdigest(),
                cache_dir=repository.parent,
                expected_size=len(content),
                replace_existing=True,
            )
        return blob

    def snapshot_download(name, *, local_files_only=False, force_download=False, **options):
        for path in () if local_files_only else sharded.iterdir():
            link = snapshot / path.name
            if force_download or not link.exists():
                link.unlink(missing_ok=True)
                link.symlink_to(download(path))
        return real(name, local_files_only=True, **options)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    snapshot_download("some/model")
    return snapshot


def overwrite(path, content):
    """The shared store's files are read-only."""
    path.chmod(0o644)
    path.write_bytes(content)


def cut_short(path):
    overwrite(path, path.read_bytes()[:-1])


def flip_last_bit(path):
    content = path.read_bytes()
    overwrite(path, content[:-1] + bytes([content[-1] ^ 1]))


def test_a_model_from_the_hub_is_that_of_its_files(hub, sharded):
    assert found("hf:some/model").revision == found(f"hf:{sharded}").revision


@pytest.mark.parametrize("pattern", ["model-00002-*", "*.index.json", "config.json"])
@pytest.mark.parametrize("harm", [Path.unlink, cut_short, flip_last_bit])
def test_a_half_downloaded_or_damaged_model_is_fetched_again(hub, pattern, harm):
    revision = found("hf:some/model").revision
    harm(next(hub.glob(pattern)))
    assert found("hf:some/model") is None
    assert found("hf:some/model", may_download=True).revision == revision
    assert found("hf:some/model").revision == revision


def test_a_model_that_another_program_left_cut_short_is_fetched_again(hub, sharded):
    cut_short(next(hub.glob("model-00002-*")))
    assert found("hf:some/model", may_download=True).revision == found(f"hf:{sharded}").revision
    assert found("hf:some/model") is not None


def test_a_download_that_fails_in_xet_gives_a_message(tmp_path, monkeypatch):
    real = huggingface_hub.snapshot_download

    def snapshot_download(name, **options):
        if options.get("local_files_only"):
            return real(name, cache_dir=tmp_path, **options)
        raise RuntimeError("Data processing error: CAS service error")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    with pytest.raises(earl_ray.InputError, match=r"could not get some/model .*CAS service error"):
        found("hf:some/model", may_download=True)


def test_a_clone_without_its_large_files_is_refused(tiny, tmp_path):
    folder = copy_of(tiny("bert"), tmp_path / "model")
    save(folder / "model.safetensors", "version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(earl_ray.InputError, match=r"model\.safetensors is cut short, or is no safetensors file"):
        found(f"hf:{folder}")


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


@pytest.mark.parametrize("name", ["test_vit", "vit"])
def test_a_pickle_beside_the_safetensors_is_never_read(tiny, tmp_path, name):
    model, folder = tiny(name), copy_of(tiny(name), tmp_path / "model")
    save(folder / "pytorch_model.bin", "Reading this would raise.")
    both = [found(model), found(f"{model.partition(':')[0]}:{folder}")]
    size = both[0].image_size
    ours, theirs = (build_encoder(weights, size)[0].eval()(torch.ones(1, 3, size, size)) for weights in both)
    assert torch.equal(ours, theirs)


@pytest.mark.parametrize("name", ["bert", "vit", "clip"])
def test_no_kernel_is_fetched_for_a_gpu(tiny, monkeypatch, name):
    import transformers

    asked, module = [], transformers.modeling_utils
    # In transformers 5.0 it is a method.
    owner = module if hasattr(module, "kernelize") else module.PreTrainedModel
    monkeypatch.setattr(owner, "kernelize", lambda *given, **options: asked.append(given))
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
