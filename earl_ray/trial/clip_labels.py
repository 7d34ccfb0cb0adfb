"""`noise: clip`: the labels that CLIP gives the training images without being trained on them."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.architecture.base import Note
from earl_ray.architecture.encoder import encoding
from earl_ray.architecture.images import pretrained_inputs
from earl_ray.backbones.pretrained import load_tokenizer, load_transformer
from earl_ray.cache.vectors import Compute, computed_once
from earl_ray.cache.weights import Weights
from earl_ray.samples.dataset import Dataset
from earl_ray.settings.identity import digest

# The prompt of CLIP's paper.
_CAPTION = "a photo of a {}."


def clip_labels(
    dataset: Dataset, needed: np.ndarray, weights: Weights, image_fit: str | None, device: torch.device, note: Note
) -> np.ndarray:
    """By sample id: the class whose caption is nearest to the image."""
    samples, facts = dataset.train.inputs, dataset.facts

    def load() -> Compute:
        note("Labelling the training set with CLIP. This is done only once.")
        assert weights.image_size
        zero_shot = _ZeroShot(load_transformer(weights), load_tokenizer(weights), facts.class_names)
        return encoding(zero_shot, pretrained_inputs(samples, weights, weights.image_size, device, facts.brightest))

    fit = ["whole"] if image_fit == "whole" else []
    name = digest([dataset.fingerprint, facts.class_names, _CAPTION, weights.revision, weights.interpolation, *fit])
    return computed_once(name, len(samples), needed, load)[:, 0].astype(np.int64)


class _ZeroShot(torch.nn.Module):
    captions: torch.Tensor

    def __init__(self, clip: Any, tokenizer: Any, class_names: tuple[str, ...]) -> None:
        super().__init__()
        self.vision = clip.vision_model
        self.projection = clip.visual_projection
        captions = [_CAPTION.format(name.replace("_", " ")) for name in class_names]
        tokens = tokenizer(captions, padding=True, truncation=True, return_tensors="pt")
        with torch.no_grad():
            pooled = clip.text_model(tokens["input_ids"], attention_mask=tokens["attention_mask"]).pooler_output
            self.register_buffer("captions", F.normalize(clip.text_projection(pooled)))

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return (self.projection(self.vision(images).pooler_output) @ self.captions.T).argmax(1, keepdim=True)
