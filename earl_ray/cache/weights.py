"""Pretrained models: finding their files, and what their configs say. Builds no network."""

import hashlib
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from earl_ray.cache.folders import made_once, remove
from earl_ray.errors import InputError, describe
from earl_ray.settings.dataset_facts import Kind
from earl_ray.settings.identity import digest

_IMAGE_PROCESSOR = "preprocessor_config.json"
_PROCESSOR = "processor_config.json"
_SHARD = re.compile(r"model-\d+-of-(?P<total>\d{1,5})\.safetensors")
# The files that are fetched and read. Never *.bin or *.pth, which are pickles, nor *.py.
_WANTED = [
    *("config.json", _IMAGE_PROCESSOR, _PROCESSOR, "model*.safetensors", "model.safetensors.index.json"),
    *("tokenizer*", "special_tokens_map.json", "added_tokens.json", "vocab.*", "merges.txt", "*piece*.model"),
]
# A Hugging Face config numbers its filter as Pillow does. Lanczos, which is 1, is closest to bicubic.
_PILLOW_FILTERS = {0: "nearest", 1: "bicubic", 3: "bicubic"}
_TIMM_FILTERS = {"nearest": "nearest", "lanczos": "bicubic", "bicubic": "bicubic"}


@dataclass(frozen=True)
class Weights:
    """A pretrained model's files on this machine, and what its config says about its inputs."""

    library: str  # timm or hf
    folder: Path
    # A digest of its files.
    revision: str
    reads: tuple[Kind, ...]
    # For images. The input is (pixel - mean) / std, in bytes.
    image_size: int | None
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # How its own library scales an image to that size.
    interpolation: str
    architecture: str
    # The side of a transformer's patches, where its config or its name says.
    patch: int = 1
    # The channels of a timm model's last stage, where its config says.
    last_stage_width: int | None = None
    # False in the export of a fine-tuned model, whose own weights replace all of these.
    has_tensors: bool = True

    def normalisation(self, brightest: int) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """Its mean and deviation, for pixels that go up to this value."""
        mean, std = (tuple(each * (brightest / 255) for each in values) for values in (self.mean, self.std))
        return mean, std

    @property
    def files(self) -> list[Path]:
        """The files that make up the model."""
        return _files(self.folder)


def find_weights(setting: str, model: str, *, may_download: bool) -> Weights | None:
    """The files of `timm:NAME` or `hf:NAME`, or None if they may not be downloaded. `setting` is for a message."""
    library, _, name = model.partition(":")
    folder = Path(name) if name.startswith("/") else _from_hub(setting, library, name, may_download)
    if folder is None:
        return None
    if missing := _missing_file(folder):
        raise InputError(
            f"{setting}: {model} lacks {missing}. It needs config.json and all its safetensors. "
            "Pickled weights are not read."
        )
    if broken := _broken_tensor_file(folder):
        raise InputError(f"{setting}: {broken} is cut short, or is no safetensors file. Fetch or copy it again.")
    return read_weights(setting, library, folder)


def read_weights(setting: str, library: str, folder: Path) -> Weights:
    """The model in this folder, whether or not its tensors are there. `setting` is for a message."""
    try:
        return _described(library, folder)
    except (ValueError, KeyError, TypeError, OSError) as error:
        raise InputError(f"{setting}: the config in {folder} is not that of a {library} model ({error!r}).") from None


def _files(folder: Path) -> list[Path]:
    found = {path for pattern in _WANTED for path in folder.glob(pattern) if path.is_file()}
    # Only where it is read, because the files make up the revision.
    if _image_config_file(folder) != folder / _PROCESSOR:
        found.discard(folder / _PROCESSOR)
    return sorted(found)


def _image_config_file(folder: Path) -> Path | None:
    """The file that says how images are prepared. transformers 5 saves that inside the processor's config."""
    if (folder / _IMAGE_PROCESSOR).is_file():
        return folder / _IMAGE_PROCESSOR
    nested = folder / _PROCESSOR
    return nested if nested.is_file() and b'"image_processor"' in nested.read_bytes() else None


def _missing_file(folder: Path) -> str | None:
    """A file that the model needs and lacks: its config, its weights, or a shard of them."""
    weights = {path.name for path in folder.glob("model*.safetensors") if path.is_file()}
    needed = ["config.json"]
    if not weights:
        needed.append("model.safetensors")
    elif "model.safetensors" not in weights:
        for shard in filter(None, map(_SHARD.fullmatch, weights)):
            needed.append("model.safetensors.index.json")
            total = shard["total"]
            needed += [f"model-{number:0{len(total)}}-of-{total}.safetensors" for number in range(1, int(total) + 1)]
    return next((name for name in needed if not (folder / name).is_file()), None)


def _broken_tensor_file(folder: Path) -> Path | None:
    """A file of weights whose header cannot be read, or does not fit its length."""
    for path in folder.glob("model*.safetensors"):
        try:
            with safe_open(path, "numpy"):
                pass
        except SafetensorError:
            return path
    return None


def _from_hub(setting: str, library: str, name: str, may_download: bool) -> Path | None:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    name, _, revision = name.partition("@")
    repository = _timm_repository(setting, name) if library == "timm" else name

    def snapshot(**options: Any) -> Path:
        try:
            return Path(snapshot_download(repository, revision=revision or None, allow_patterns=_WANTED, **options))
        # The library passes on the errors of its HTTP client and of Xet, which share no class.
        except Exception as error:
            if options.get("local_files_only") and isinstance(error, LocalEntryNotFoundError):
                raise
            cause = describe(error).splitlines()[0][:200]
            raise InputError(
                f"{setting}: could not get {repository} from the Hugging Face hub ({cause}). "
                f"Check the name, or give a folder with its files as {library}:./FOLDER."
            ) from None

    # What is cached comes first, so that a trial keeps its id, and runs offline.
    with suppress(LocalEntryNotFoundError):
        folder = snapshot(local_files_only=True)
        if not _missing_file(folder) and _reads(library, folder) and not _is_damaged(folder):
            return folder
    if not may_download:
        return None
    folder = snapshot()
    if _is_damaged(folder):
        remove(_first_hashes(folder).parent)
        folder = snapshot(force_download=True)
        _first_hashes(folder)
    return folder


def _is_damaged(snapshot: Path) -> bool:
    """A snapshot is of one commit, so its files never change unless they are damaged."""
    has_changed = json.loads(_first_hashes(snapshot).read_text()) != _file_hashes(snapshot)
    return has_changed or _broken_tensor_file(snapshot) is not None


def _first_hashes(snapshot: Path) -> Path:
    """The record of the hashes that the snapshot's files had when they were first seen."""
    hashes = _file_hashes(snapshot)

    def save(target: Path) -> None:
        (target / "hashes.json").write_text(json.dumps(hashes))

    return made_once("first_weight_hashes", digest([str(snapshot), list(hashes)]), save) / "hashes.json"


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
        "images": library == "timm" or _image_config_file(folder) is not None,
        "text": library == "hf" and any(name.startswith(("tokenizer.", "vocab.")) or "piece" in name for name in names),
    }
    return tuple(kind for kind, present in has.items() if present)


def _described(library: str, folder: Path) -> Weights:
    config = json.loads((folder / "config.json").read_text())
    reads = _reads(library, folder)
    size = None
    mean, std = [0.0], [1.0]
    interpolation = "bilinear"
    if library == "timm":
        inputs = config["pretrained_cfg"]
        size, mean, std = inputs["input_size"][-1], inputs["mean"], inputs["std"]
        interpolation = _TIMM_FILTERS.get(inputs.get("interpolation", "bicubic"), "bilinear")
    elif path := _image_config_file(folder):
        inputs = json.loads(path.read_text())
        inputs = inputs["image_processor"] if path.name == _PROCESSOR else inputs
        crop = inputs.get("crop_size") if inputs.get("do_center_crop", True) else None
        size = _side(crop or inputs["size"])
        interpolation = _PILLOW_FILTERS.get(inputs.get("resample"), "bilinear")
        if inputs.get("do_normalize", True):
            mean, std = inputs["image_mean"], inputs["image_std"]
    architecture = config["architecture" if library == "timm" else "model_type"]
    named = re.search(r"patch(\d+)", architecture)
    patch = int(named[1]) if named else _side(config.get("vision_config", config).get("patch_size", 1))
    return Weights(
        library=library,
        folder=folder,
        revision=_revision(folder),
        reads=reads,
        image_size=size,
        mean=tuple(255.0 * share for share in mean),
        std=tuple(255.0 * share for share in std),
        interpolation=interpolation,
        architecture=architecture,
        patch=patch,
        last_stage_width=config.get("num_features") if library == "timm" else None,
        has_tensors=_missing_file(folder) is None,
    )


def _side(size: Any) -> int:
    if isinstance(size, dict):
        return int(size.get("shortest_edge") or size["height"])
    return int(size[0] if isinstance(size, list) else size)


def _revision(folder: Path) -> str:
    listing = b"".join(name.encode() + bytes.fromhex(sha256) for name, sha256 in _file_hashes(folder).items())
    return hashlib.sha256(listing).hexdigest()[:20]


def _file_hashes(folder: Path) -> dict[str, str]:
    """Each file's SHA-256 by its name. The files are read again only when one of them has changed."""
    files = _files(folder)

    def save(target: Path) -> None:
        hashes = {}
        for path in files:
            with path.open("rb") as file:
                hashes[path.name] = hashlib.file_digest(file, "sha256").hexdigest()
        (target / "hashes.json").write_text(json.dumps(hashes))

    stamp = digest([(str(path), path.stat().st_size, path.stat().st_ctime_ns) for path in files])
    return json.loads((made_once("weight_hashes", stamp, save) / "hashes.json").read_text())
