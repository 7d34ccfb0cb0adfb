"""An exported model's folder, read back."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.backbones.gaussians import with_gaussian_head
from earl_ray.backbones.preprocessing import Standardise
from earl_ray.data.dataset import Dataset, Samples, Split
from earl_ray.data.materials import Materials
from earl_ray.data.weights import find_weights
from earl_ray.errors import InputError
from earl_ray.results.card import CARD, PRETRAINED, TENSORS, read_card
from earl_ray.spec.backbones import is_pretrained
from earl_ray.spec.catalog import DatasetFacts
from earl_ray.trial.assembly import Assembly
from earl_ray.trial.keeping import learnt

SAMPLE_TYPES = {"images": "uint8", "numbers": "float64", "skeletons": "float32"}


class Export:
    def __init__(self, folder: Path) -> None:
        if not (folder / CARD).is_file():
            raise InputError(f"{folder} has no {CARD}. Give a folder that earl-ray export or update wrote.")
        self.folder, self.card = folder, read_card((folder / CARD).read_bytes(), str(folder / CARD))
        self.settings, self.weights = self.card.as_settings(folder), None
        if is_pretrained(self.settings.backbone):
            own = f"{self.settings.backbone.partition(':')[0]}:{(folder / PRETRAINED).absolute()}"
            self.weights = find_weights(str(folder), own, may_download=False)

    @cached_property
    def tensors(self) -> dict[str, torch.Tensor]:
        try:
            return safetensors.torch.load_file(self.folder / TENSORS)
        except (OSError, SafetensorError) as error:
            raise InputError(f"Cannot read {self.folder / TENSORS}: {error}") from None

    def dataset(self, train: Split, class_names: tuple[str, ...], fingerprint: str = "") -> Dataset:
        known = self.card.preprocessing
        facts = DatasetFacts(
            about="",
            kind=known.kind,
            class_names=class_names,
            mean=tuple(known.mean),
            std=tuple(known.std),
            brightest=known.brightest,
            flips=known.flips,
        )
        return Dataset(replace(facts, labels_are_true=False), train, train, fingerprint, columns=tuple(known.columns))

    def example(self, count: int = 2) -> Samples:
        known = self.card.preprocessing
        if known.kind == "text":
            return pa.table({name: ["an example of a few words"] * count for name in known.columns})
        return np.zeros((count, *known.shape), SAMPLE_TYPES[known.kind])

    def assembly(self, dataset: Dataset, device: torch.device) -> Assembly:
        """Its inputs are standardised as they were for the first task, once `load_into` has filled that in."""
        assembly = Assembly(self.settings, Materials(dataset, self.weights), np.zeros(0, np.int64), device)
        for name in ("preprocess.mean", "classifier.features.1.mean"):
            if name in self.tensors:
                assembly.standardise = Standardise(len(self.tensors[name]), is_table=self.weights is None)
        return assembly

    def load_into(self, preprocess: nn.Module, predictor: nn.Module) -> None:
        """The rows of classes that are new keep what they have."""
        for name, tensor in learnt(preprocess, predictor).items():
            saved = self.tensors.get(name)
            if saved is None or saved.shape[1:] != tensor.shape[1:] or saved.numel() > tensor.numel():
                raise InputError(f"{self.folder / TENSORS} does not fit {CARD}: it lacks {name}, or has another shape.")
            (tensor[: len(saved)] if tensor.dim() else tensor).copy_(saved)

    def network(self, device: torch.device) -> nn.Sequential:
        """From stored samples, or tokens, to logits, in evaluation mode. It starts with all but the `classifier`."""
        dataset = self.dataset(Split(self.example(), np.zeros(2, np.int64)), tuple(self.card.class_names))
        assembly = self.assembly(dataset, device)
        predictor: Classifier = with_gaussian_head(assembly.model(0), self.settings)
        network = assembly.from_stored_samples(predictor)
        self.load_into(network.get_submodule("preprocess"), predictor)
        network.append(_OnlySeen(len(self.card.class_names), self.card.seen))
        return network.to(device).eval().requires_grad_(False)


class _OnlySeen(nn.Module):
    mask: torch.Tensor

    def __init__(self, classes: int, seen: list[int]) -> None:
        super().__init__()
        mask = torch.full((classes,), -torch.inf).index_fill(0, torch.tensor(seen), 0)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return logits + self.mask
