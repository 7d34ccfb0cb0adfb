"""Putting a trial's model together, and the inputs that it reads."""

from collections import OrderedDict
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import nn

from earl_ray.backbones import Classifier, build_classifier, seeded
from earl_ray.backbones.preprocessing import Pixels, Standardise
from earl_ray.backbones.pretrained import Frozen, build_encoder
from earl_ray.backbones.prompts import L2P, CodaPrompt
from earl_ray.data.materials import Materials
from earl_ray.data.rowfile import RowFile
from earl_ray.data.weights import Weights
from earl_ray.learn.inputs import Arrays, Images, Inputs
from earl_ray.spec.catalog import DatasetFacts
from earl_ray.spec.settings import Settings
from earl_ray.trial.features import Note, encoder_inputs, frozen_features


class Assembly:
    def __init__(
        self, settings: Settings, materials: Materials, first_task: np.ndarray, device: torch.device, note: Note = print
    ) -> None:
        self._settings, self._device, self._note = settings, device, note
        self._dataset, self._weights = materials.dataset, materials.weights
        self._first_task = first_task

    def inputs(self, role: str, needed: np.ndarray) -> Inputs:
        """Of the `train` or `test` split. Only the `needed` samples may be fetched from it."""
        facts, samples = self._dataset.facts, getattr(self._dataset, role).inputs
        if self._settings.reads_features:
            return Arrays(self._features(role, needed), self.standardise, self._device)
        if self._weights and facts.kind == "text":
            return encoder_inputs(samples, self._weights, self._settings.max_tokens or 0, self._device)
        if facts.kind == "images":
            return Images(samples, self._preprocess(), self._device, facts.flips)
        return Arrays(samples, self._preprocess(), self._device)

    def from_stored_samples(self, predictor: Classifier) -> nn.Sequential:
        """The predictor behind all that `inputs` does for it, a frozen encoder included."""
        if not (self._settings.reads_features and self._weights):
            return nn.Sequential(OrderedDict(preprocess=self._preprocess(), classifier=predictor))
        encoder = nn.Sequential(self._preprocess(), build_encoder(self._weights, self._settings.image_size)[0])
        return nn.Sequential(OrderedDict(encoder=encoder, preprocess=self.standardise, classifier=predictor))

    def _preprocess(self) -> nn.Module:
        facts = self._dataset.facts
        if facts.kind == "images":
            return Pixels(*normalisation(facts, self._weights), self._shape[0])
        return self.standardise if facts.kind == "numbers" else nn.Identity()

    def model(self, seed: int) -> Classifier:
        settings, classes = self._settings, self._dataset.facts.classes
        if settings.reads_features:
            return build_classifier("linear", tuple(self.standardise.mean.shape), classes, seed)
        if not self._weights:
            return build_classifier(settings.backbone, self._shape, classes, seed)
        with seeded(seed):
            encoder, width = build_encoder(self._weights, settings.image_size)
            return Classifier(self._adapted(encoder, width), width, classes)

    def _adapted(self, encoder: nn.Module, width: int) -> nn.Module:
        settings = self._settings
        if settings.prompt_pool and settings.prompt_length:
            sizes = width, settings.prompt_pool, settings.prompt_length
            if settings.l2p_top:
                return L2P(encoder, *sizes, settings.l2p_top, (settings.l2p_key_weight or 0) / settings.batch_size)
            return CodaPrompt(encoder, *sizes, settings.tasks)
        return nn.Sequential(Frozen(encoder), self.standardise) if settings.freeze else encoder

    @cached_property
    def standardise(self) -> Standardise:
        """Fitted on the first task alone: the learner may not know the later ones, nor the test set."""
        vectors = self._features("train", self._first_task) if self._weights else self._dataset.train.array
        return Standardise(vectors.shape[1], is_table=not self._weights).fit(_chunks(vectors, self._first_task))

    @property
    def _shape(self) -> tuple[int, ...]:
        samples, side = self._dataset.train.inputs, self._settings.image_size
        assert isinstance(samples, np.ndarray | RowFile)
        return (side, side, samples.shape[3]) if side else samples.shape[1:]

    def _features(self, role: str, needed: np.ndarray) -> np.ndarray:
        assert self._weights
        return frozen_features(self._dataset, role, needed, self._weights, self._settings, self._device, self._note)


def normalisation(facts: DatasetFacts, weights: Weights | None) -> tuple[tuple[float, ...], tuple[float, ...]]:
    return weights.normalisation(facts.brightest) if weights else (facts.mean, facts.std)


def _chunks(vectors: np.ndarray, ids: np.ndarray) -> Iterator[np.ndarray]:
    return (vectors[ids[start : start + 4096]] for start in range(0, len(ids), 4096))
