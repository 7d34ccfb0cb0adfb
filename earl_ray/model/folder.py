"""A saved model: its card, its learnt tensors and its buffer, as files and back."""

from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from earl_ray.architecture import architecture_for
from earl_ray.architecture.base import Architecture, Note
from earl_ray.backbones.growing import grows
from earl_ray.backbones.pretrained import Frozen
from earl_ray.cache.weights import Weights, find_weights, read_weights
from earl_ray.errors import InputError
from earl_ray.files.reading import reading
from earl_ray.learn.hardware import Hardware
from earl_ray.model import held_samples
from earl_ray.model.belonging import check_belonging, check_file, checksum
from earl_ray.model.card import Card, read_card
from earl_ray.model.migration import upgraded
from earl_ray.settings.backbones import is_pretrained, is_user_code
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.trial import Settings
from earl_ray.settings.usercode import TrialCode
from earl_ray.store.integrity import TENSORS_CHECKSUM, is_whole, tensors_checksum
from earl_ray.store.model_files import BUFFER, CARD, PRETRAINED, TENSORS
from earl_ray.store.tables import from_parquet, to_parquet


@dataclass(frozen=True)
class SavedModel:
    """All that a model needs to predict and to go on learning."""

    card: Card
    settings: Settings
    tensors: dict[str, torch.Tensor]
    weights: Weights | None
    # The buffer's entries with their samples, or the file that has them. Predicting never reads that.
    buffer: pa.Table | Path | None
    # Where it was read from, for errors.
    folder: Path = Path()

    def tensor(self, name: str) -> torch.Tensor:
        """The tensor of this name."""
        if name not in self.tensors:
            raise self.misfit(name)
        return self.tensors[name]

    @property
    def private_tensors(self) -> list[str]:
        """The names of the tensors that only learning needs, and that could give samples away."""
        return [f"classifier.{name}" for name in RECIPES[self.card.built_in_method].private_tensors]

    def misfit(self, name: str) -> InputError:
        """The error for a tensor that is not as the card's settings imply."""
        return InputError(f"{self.folder / TENSORS} does not fit {CARD}: it lacks {name}, or has another shape.")

    @cached_property
    def held_samples(self) -> pa.Table:
        """The buffer as a table. It has no rows if the model has no buffer, or was exported without it."""
        if not isinstance(self.buffer, Path):
            return held_samples.EMPTY if self.buffer is None else self.buffer
        with reading(f"Cannot read {self.buffer}"):
            check_file(self.folder, BUFFER, self.card)
            held = from_parquet(self.buffer.read_bytes())
            if not held_samples.fits(held, self.card):
                raise ValueError("it is not this model's buffer")
        return held

    def architecture(self, code: TrialCode, hardware: Hardware, note: Note) -> Architecture:
        """Its preprocessing has the saved sizes, and `copy_learnt` gives it the values."""
        architecture = architecture_for(self.settings, code, self.card.preprocessing, self.weights, hardware, note)
        architecture.shape_preprocessing(self.tensors)
        if self.card.feature_precision == "fp32":
            # Its head has learnt from such features, whatever this machine is capable of.
            architecture.feature_precision = "fp32"
        return architecture

    def files(self) -> dict[str, bytes]:
        """By name, as a store keeps them. The card comes last, because it is what makes the others count."""
        files = {TENSORS: as_safetensors(self.tensors)}
        if len(held := self.held_samples):
            files[BUFFER] = to_parquet(held)
        card = self.card.model_copy(update={"checksums": {name: checksum(content) for name, content in files.items()}})
        return {**files, CARD: card.as_bytes()}


def read_folder(folder: Path) -> SavedModel:
    """Read an export. Nothing in it is unpickled or run."""
    if not (folder / CARD).is_file():
        raise InputError(f"{folder} has no {CARD}. Give a folder that earl-ray export or update wrote.")
    card = read_card((folder / CARD).read_bytes(), str(folder / CARD))
    settings = card.as_settings(folder)
    weights = None
    if is_pretrained(settings.backbone):
        library = settings.backbone.partition(":")[0]
        if needs_pretrained_tensors(card):
            weights = find_weights(str(folder), f"{library}:{(folder / PRETRAINED).absolute()}", may_download=False)
        else:
            weights = read_weights(str(folder), library, (folder / PRETRAINED).absolute())
    try:
        tensors = safetensors.torch.load_file(folder / TENSORS)
    except (OSError, SafetensorError) as error:
        raise InputError(f"Cannot read {folder / TENSORS}: {error}") from None
    with pa.OSFile(str(folder / TENSORS)) as file:
        if not is_whole(TENSORS, file):
            raise InputError(f"{folder / TENSORS} is damaged: it does not match its checksum. Copy or export it again.")
    check_belonging(folder, card, tensors, weights)
    buffer = folder / BUFFER if (folder / BUFFER).is_file() else None
    return SavedModel(card, settings, upgraded(tensors, card.format), weights, buffer, folder)


def needs_pretrained_tensors(card: Card) -> bool:
    """Whether some of a backbone's original weights are still in use, or an update may start from them again."""
    recipe = RECIPES[card.built_in_method]
    is_frozen = bool(card.settings["freeze"] or recipe.adapter)
    return is_frozen or recipe.retrains_from_scratch or is_user_code(card.settings["method"])


def learnt_tensors(preprocess: nn.Module, predictor: nn.Module) -> dict[str, torch.Tensor]:
    """The live tensors by their saved names, without frozen pretrained weights."""
    both = nn.Sequential(OrderedDict(preprocess=preprocess, classifier=predictor))
    frozen = tuple(f"{name}." for name, module in both.named_modules() if isinstance(module, Frozen))
    return {name: tensor for name, tensor in both.state_dict().items() if not name.startswith(frozen)}


def copy_learnt(saved: SavedModel, preprocess: nn.Module, predictor: nn.Module) -> None:
    """Give these modules the saved values. If they have more classes, the rows of those keep what they have."""
    if grows(predictor):
        predictor.load_state_dict({name: saved.tensor(f"classifier.{name}") for name in predictor.state_dict()})
    for name, tensor in learnt_tensors(preprocess, predictor).items():
        values = saved.tensor(name)
        if values.shape[1:] != tensor.shape[1:] or values.numel() > tensor.numel():
            raise saved.misfit(name)
        target = tensor[: len(values)] if tensor.dim() else tensor
        target.copy_(values)


def as_safetensors(tensors: dict[str, torch.Tensor]) -> bytes:
    """The content of a safetensors file. The format has no checksum of its own, so one goes into its metadata."""
    copies = {name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in tensors.items()}
    checksum = tensors_checksum(pa.BufferReader(safetensors.torch.save(copies)))
    return safetensors.torch.save(copies, {TENSORS_CHECKSUM: checksum})
