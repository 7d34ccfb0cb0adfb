"""Pretrained models: finding their files, and what their configs say. Builds no network."""

import hashlib
import json
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyarrow import fs

from earl_ray.data.cache import made_once
from earl_ray.data.files.place import Place
from earl_ray.errors import InputError
from earl_ray.spec.catalog import Kind

# Never *.bin or *.pth, which are pickles, nor *.py.
_WANTED = (
    *("config.json", "preprocessor_config.json", "model*.safetensors", "model.safetensors.index.json"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*piece*.model"),
)


@dataclass(frozen=True)
class Weights:
    library: str  # timm or hf
    folder: Path
    # A digest of its files.
    revision: str
    reads: tuple[Kind, ...]
    # For images. The input is (pixel - mean) / std, in bytes.
    image_size: int | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    architecture: str
    # The side of a transformer's patches, where its config or its name says.
    patch: int = 1

    def normalisation(self, brightest: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Its mean and deviation, for pixels that go up to this value."""
        mean, std = (tuple(each * (brightest / 255) for each in values) for values in (self.mean, self.std))
        return mean, std

    @property
    def files(self) -> list[Path]:
        return _files(self.folder)


def find_weights(setting: str, model: str, *, may_download: bool) -> Weights | None:
    """None if they would have to be downloaded, and may not be."""
    library, _, name = model.partition(":")
    folder = Path(name) if name.startswith("/") else _from_hub(setting, library, name, may_download)
    if folder is None:
        return None
    if not _is_whole(folder):
        raise InputError(f"{setting}: {model} needs config.json and model.safetensors. Pickled weights are not read.")
    try:
        return _described(library, folder)
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(f"{setting}: the config of {model} is not that of a {library} model ({error!r}).") from None


def _files(folder: Path) -> list[Path]:
    return sorted({path for pattern in _WANTED for path in folder.glob(pattern) if path.is_file()})


def _is_whole(folder: Path) -> bool:
    return (folder / "config.json").is_file() and any(folder.glob("model*.safetensors"))


def _from_hub(setting: str, library: str, name: str, may_download: bool) -> Path | None:
    from huggingface_hub import snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    name, _, revision = name.partition("@")
    repository = _timm_repository(setting, name) if library == "timm" else name
    try:
        # What is cached comes first, so that a trial keeps its id, and runs offline.
        config = try_to_load_from_cache(repository, "config.json", revision=revision or None)
        if isinstance(config, str) and _is_whole(folder := Path(config).parent) and _reads(library, folder):
            return folder
        if not may_download:
            return None
        return Path(snapshot_download(repository, revision=revision or None, allow_patterns=list(_WANTED)))
    except (OSError, HFValidationError) as error:
        raise InputError(
            f"{setting}: could not get {repository} from the Hugging Face hub ({str(error).splitlines()[0][:200]}). "
            f"Check the name, or give a folder with its files as {library}:./FOLDER."
        ) from None


def _timm_repository(setting: str, name: str) -> str:
    if "/" in name or "." in name:
        return name if "/" in name else f"timm/{name}"
    import timm

    config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
    if not config or not config.hf_hub_id:
        raise InputError(f"{setting}: timm has no pretrained model {name}. timm.list_pretrained() names them all.")
    return config.hf_hub_id


def _reads(library: str, folder: Path) -> tuple[Kind, ...]:
    names = [path.name for path in _files(folder)]
    has: dict[Kind, bool] = {
        "images": library == "timm" or "preprocessor_config.json" in names,
        "text": library == "hf" and any(name.startswith(("tokenizer.", "vocab.")) or "piece" in name for name in names),
    }
    return tuple(kind for kind, present in has.items() if present)


def _described(library: str, folder: Path) -> Weights:
    config, reads = json.loads((folder / "config.json").read_text()), _reads(library, folder)
    size, mean, std = None, [0.0], [1.0]
    if library == "timm":
        inputs = config["pretrained_cfg"]
        size, mean, std = inputs["input_size"][-1], inputs["mean"], inputs["std"]
    elif "images" in reads:
        inputs = json.loads((folder / "preprocessor_config.json").read_text())
        crop = inputs.get("crop_size") if inputs.get("do_center_crop", True) else None
        size = _side(crop or inputs["size"])
        if inputs.get("do_normalize", True):
            mean, std = inputs["image_mean"], inputs["image_std"]
    in_bytes = [tuple(255.0 * share for share in shares) for shares in (mean, std)]
    architecture = config["architecture" if library == "timm" else "model_type"]
    named = re.search(r"patch(\d+)", architecture)
    patch = int(named[1]) if named else _side(config.get("vision_config", config).get("patch_size", 1))
    return Weights(library, folder, _revision(folder), reads, size, in_bytes[0], in_bytes[1], architecture, patch)


def _side(size: Any) -> int:
    if isinstance(size, dict):
        return int(size.get("shortest_edge") or size["height"])
    return int(size[0] if isinstance(size, list) else size)


def _revision(folder: Path) -> str:
    def save(target: Path) -> None:
        digest = hashlib.sha256()
        for path in _files(folder):
            with path.open("rb") as file:
                digest.update(path.name.encode() + hashlib.file_digest(file, "sha256").digest())
        (target / "revision").write_text(digest.hexdigest()[:20])

    stamp = Place(fs.LocalFileSystem(), str(folder)).stamp(path.name for path in _files(folder))
    return (made_once("surveys", stamp, save) / "revision").read_text()
