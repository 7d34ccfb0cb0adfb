"""Whether all the files in an export's folder are of one model."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import torch

from earl_ray.cache.weights import Weights
from earl_ray.errors import InputError
from earl_ray.model.card import Card
from earl_ray.store.files import crc32_of
from earl_ray.store.model_files import CARD, PRETRAINED, PROGRAM, TENSORS

# The biases of a last layer, which differ between any two models.
_LAST_BIASES = ("head.bias", "gaussians.bias")
# Of ridge's head.
CLASS_COUNTS = "classifier.head.class_counts"
# In a program's archive, if each weight is an entry of its own, and not part of a pickle.
_WEIGHTS_CONFIG = "model_weights_config.json"


def checksum(content: bytes | Path) -> str:
    """The CRC-32 of a file or its content. It guards against a mix-up, and not against a forger."""
    if isinstance(content, bytes):
        return f"{zlib.crc32(content):08x}"
    with content.open("rb") as file:
        return f"{crc32_of(file):08x}"


def config_files(folder: Path) -> list[str]:
    """The pretrained files that are no weights, by their names in a card. Its `weights_revision` covers the weights."""
    paths = (folder / PRETRAINED).glob("*")
    return sorted(f"{PRETRAINED}/{path.name}" for path in paths if path.is_file() and ".safetensors" not in path.name)


def check_file(folder: Path, name: str, card: Card) -> None:
    """Refuse a file that is not the one which the card was written with. An older card names none."""
    if card.checksums and checksum(folder / name) != card.checksums.get(name):
        raise _foreign(folder, name, CARD)


def check_belonging(folder: Path, card: Card, tensors: Mapping[str, torch.Tensor], weights: Weights | None) -> None:
    """Refuse a folder that mixes several models, as far as its format shows that. The buffer is not read."""
    if weights and weights.has_tensors and card.format > 1 and weights.revision != card.weights_revision:
        raise _foreign(folder, PRETRAINED, CARD)
    has_program = (folder / PROGRAM).is_file()
    if card.checksums:
        listed = [name for name in config_files(folder) if name in card.checksums]
        for name in (TENSORS, *listed, *([PROGRAM] if has_program else [])):
            check_file(folder, name, card)
    elif not _agree_on_classes(card, tensors):
        raise _foreign(folder, TENSORS, CARD)
    elif has_program and not _program_may_hold(folder / PROGRAM, tensors):
        raise _foreign(folder, TENSORS, PROGRAM)


def _agree_on_classes(card: Card, tensors: Mapping[str, torch.Tensor]) -> bool:
    if CLASS_COUNTS not in tensors:
        return all(len(bias) == len(card.class_names) for bias in _last_biases(tensors))
    # Ridge has no rows yet for a class that was only announced.
    counts = tensors[CLASS_COUNTS].tolist()
    counts += [0] * (len(card.class_names) - len(counts))
    return card.calibration is None or counts == card.calibration.label_counts


def _program_may_hold(program: Path, tensors: Mapping[str, torch.Tensor]) -> bool:
    """A program is a zip file, whose list of entries has the CRC-32 of each weight. So nothing in it is loaded."""
    try:
        with zipfile.ZipFile(program) as archive:
            entries = archive.infolist()
    except zipfile.BadZipFile:
        return True
    biases = {zlib.crc32(bias.numpy().tobytes()) for bias in _last_biases(tensors)}
    can_tell = biases and any(entry.filename.endswith(_WEIGHTS_CONFIG) for entry in entries)
    return not can_tell or any(entry.CRC in biases for entry in entries)


def _last_biases(tensors: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
    return [tensors[name] for ending in _LAST_BIASES if (name := f"classifier.{ending}") in tensors]


def _foreign(folder: Path, name: str, other: str) -> InputError:
    return InputError(
        f"{folder / name} is not of the same model as the {other} beside it, or was changed. "
        "Copy the whole folder, or export it again."
    )
