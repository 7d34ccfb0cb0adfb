"""Completing a kept model's files into an export."""

import shutil
from pathlib import Path

import safetensors.torch
import torch

from earl_ray.cache.weights import Weights
from earl_ray.learn.hardware import Hardware
from earl_ray.model.card import Card, read_card
from earl_ray.model.copies import LEARNT_PREFIX
from earl_ray.model.folder import as_safetensors, needs_pretrained_tensors
from earl_ray.model.model import Model
from earl_ray.model.program import program_file
from earl_ray.store.card import BUFFER, CARD, PRETRAINED, PROGRAM, TENSORS


def write_export(files: dict[str, bytes], weights: Weights | None, folder: Path, *, with_buffer: bool) -> Card:
    """Fill an empty folder with a saved model's files, its pretrained files and a program for torch alone."""
    card = read_card(files[CARD], CARD)
    if weights:
        (folder / PRETRAINED).mkdir()
        for path in weights.files:
            if needs_pretrained_tensors(card) or ".safetensors" not in path.name:
                shutil.copyfile(path, folder / PRETRAINED / path.name)
        is_a_path = ":/" in card.settings["backbone"]
        if is_a_path:
            card.settings["backbone"] = f"{weights.library}:./{PRETRAINED}"
    (folder / CARD).write_bytes(card.as_bytes())
    (folder / TENSORS).write_bytes(files[TENSORS] if with_buffer else _without_hashes(files[TENSORS]))
    if with_buffer and BUFFER in files:
        (folder / BUFFER).write_bytes(files[BUFFER])

    with Model.opened(folder, hardware=Hardware(torch.device("cpu"))) as model:
        # The program computes in fp32, which every machine runs at its usual speed.
        model.architecture.feature_precision = "fp32"
        (folder / PROGRAM).write_bytes(program_file(model))
    return card


def holds_hashes(folder: Path) -> bool:
    """Whether an export holds the hashes of its training samples."""
    with safetensors.safe_open(folder / TENSORS, "pt") as file:
        names = file.keys()
    return any(name.startswith(LEARNT_PREFIX) for name in names)


def _without_hashes(content: bytes) -> bytes:
    tensors = safetensors.torch.load(content)
    return as_safetensors({name: tensor for name, tensor in tensors.items() if not name.startswith(LEARNT_PREFIX)})
