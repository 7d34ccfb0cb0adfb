"""What pretrained models make of the samples: frozen features, and CLIP's zero-shot labels."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F

from earl_ray.backbones.preprocessing import Pixels
from earl_ray.backbones.pretrained import build_encoder, load_tokenizer, load_transformer
from earl_ray.data.dataset import Dataset, Samples
from earl_ray.data.rowfile import RowFile
from earl_ray.data.weights import Weights
from earl_ray.learn.inputs import Images, Inputs, Texts
from earl_ray.spec.identity import digest
from earl_ray.spec.settings import Settings
from earl_ray.trial.rowcache import Compute, computed_once

Note = Callable[[str], object]
_CAPTION = "a photo of a {}."


def encoder_inputs(samples: Samples, weights: Weights, size: int, device: torch.device, brightest: int = 255) -> Inputs:
    """`size` is the side of an image, or the most tokens of a text."""
    if isinstance(samples, pa.Table):
        return Texts(samples, load_tokenizer(weights), size, device)
    assert isinstance(samples, np.ndarray | RowFile)
    return Images(samples, Pixels(*weights.normalisation(brightest), size), device, flips=False)


def frozen_features(
    dataset: Dataset,
    role: str,
    needed: np.ndarray,
    weights: Weights,
    settings: Settings,
    device: torch.device,
    note: Note,
) -> np.ndarray:
    """Of the `train` or `test` split, by sample id."""
    samples, size = getattr(dataset, role).inputs, settings.image_size or settings.max_tokens or 0

    def load() -> Compute:
        note(f"Computing the features of {settings.backbone}. This is done once on each machine.")
        encoder = build_encoder(weights, settings.image_size)[0]
        return encoding(encoder, encoder_inputs(samples, weights, size, device, dataset.facts.brightest))

    return computed_once(digest([dataset.fingerprint, role, weights.revision, size]), len(samples), needed, load)


def clip_labels(dataset: Dataset, needed: np.ndarray, weights: Weights, device: torch.device, note: Note) -> np.ndarray:
    """By sample id: the class whose caption is nearest to the image."""
    samples = dataset.train.inputs

    def load() -> Compute:
        note("Labelling the training set with CLIP. This is done once on each machine.")
        zero_shot = _ZeroShot(load_transformer(weights), load_tokenizer(weights), dataset.facts.class_names)
        return encoding(
            zero_shot, encoder_inputs(samples, weights, weights.image_size or 0, device, dataset.facts.brightest)
        )

    name = digest([dataset.fingerprint, dataset.facts.class_names, _CAPTION, weights.revision])
    return computed_once(name, len(samples), needed, load)[:, 0].astype(np.int64)


def encoding(encoder: torch.nn.Module, inputs: Inputs) -> Compute:
    encoder = encoder.to(inputs.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    size = 32 if inputs.device.type == "cpu" else 256

    @torch.no_grad()
    def compute(ids: np.ndarray) -> np.ndarray:
        return inputs.apply(lambda stored: encoder(inputs.prepare(stored)), ids, size)

    return compute


class _ZeroShot(torch.nn.Module):
    captions: torch.Tensor

    def __init__(self, clip: Any, tokenizer: Any, class_names: tuple[str, ...]) -> None:
        super().__init__()
        self.vision, self.projection = clip.vision_model, clip.visual_projection
        captions = [_CAPTION.format(name.replace("_", " ")) for name in class_names]
        tokens = tokenizer(captions, padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            pooled = clip.text_model(tokens["input_ids"], attention_mask=tokens["attention_mask"]).pooler_output
            self.register_buffer("captions", F.normalize(clip.text_projection(pooled)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (self.projection(self.vision(images).pooler_output) @ self.captions.T).argmax(1, keepdim=True)
