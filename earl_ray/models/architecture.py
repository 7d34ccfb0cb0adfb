"""Building the networks that a trial's settings describe, and the inputs that they read."""

import math
from collections import OrderedDict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import nn

from earl_ray.backbones import Classifier, build_classifier, seeded
from earl_ray.backbones.inference import InferenceEncoder
from earl_ray.backbones.preprocessing import Pixels, Standardise
from earl_ray.backbones.pretrained import Frozen, build_encoder
from earl_ray.data.dataset import Samples
from earl_ray.data.rowfile import RowFile
from earl_ray.data.weights import Weights
from earl_ray.errors import InputError, describe
from earl_ray.learn.batches import chunks
from earl_ray.learn.inputs import Arrays, Images, Inputs
from earl_ray.models.features import Note, SampleSet, encoder_inputs, frozen_features
from earl_ray.results.card import Preprocessing
from earl_ray.spec.recipe import UserPart
from earl_ray.spec.settings import Settings
from earl_ray.spec.usercode import TrialCode

# Rows read at once to fit the standardisation.
_ROWS_AT_ONCE = 4096


@dataclass
class Architecture:
    """From a stored sample to logits there are up to three stages: a frozen encoder, `preprocess` and a classifier.

    Where the encoder's output never changes, `inputs` computes it once, and the classifier is only a head.
    """

    settings: Settings
    code: TrialCode
    sample_format: Preprocessing
    weights: Weights | None
    device: torch.device
    note: Note
    # The arithmetic in which a frozen encoder's features are computed.
    feature_precision: str = "fp32"
    # Of a table's numbers or of a frozen encoder's features. None for any other input, and until it is fitted.
    standardise: Standardise | None = None

    @property
    def standardises(self) -> bool:
        """Whether it needs `standardise`."""
        return bool(self.settings.freeze) or (self.sample_format.kind == "numbers" and not self.code.recipe.classifier)

    def fit_standardisation(self, train: SampleSet, ids: np.ndarray) -> None:
        """Take the mean and the deviation from these samples."""
        vectors = self._frozen_features(train, ids) if self.weights else train.samples
        assert isinstance(vectors, np.ndarray)
        self.standardise = self.new_standardisation(vectors.shape[1])
        self.standardise.fit(vectors[some] for some in chunks(ids, _ROWS_AT_ONCE))

    def new_standardisation(self, width: int) -> Standardise:
        """One that changes nothing until it is fitted or loaded."""
        return Standardise(width, is_table=self.weights is None)

    @cached_property
    def preprocess(self) -> nn.Module:
        """The stage just before the classifier."""
        if self.standardises and (self.settings.reads_features or self.sample_format.kind == "numbers"):
            assert self.standardise
            return self.standardise
        return self._pixels_or_identity()

    def inputs(self, sample_set: SampleSet, needed: np.ndarray) -> Inputs:
        """The samples as the classifier reads them. Only the `needed` ones may be fetched."""
        kind, samples = self.sample_format.kind, sample_set.samples
        if self.settings.reads_features:
            return Arrays(self._frozen_features(sample_set, needed), self.preprocess, self.device)
        if kind == "text":
            return self.stored_inputs(samples)
        assert isinstance(samples, np.ndarray | RowFile)
        if kind == "images":
            return Images(samples, self.preprocess, self.device, self.sample_format.flips)
        return Arrays(samples, self.preprocess, self.device)

    def stored_inputs(self, samples: Samples) -> Inputs:
        """The samples as `whole_network` reads them: texts as tokens, and anything else as it is stored."""
        if self.sample_format.kind == "text":
            assert self.weights and self.settings.max_tokens
            return encoder_inputs(samples, self.weights, self.settings.max_tokens, self.device)
        assert isinstance(samples, np.ndarray | RowFile)
        return Arrays(samples, nn.Identity(), self.device)

    def classifier(self, classes: int, seed: int) -> Classifier:
        """The classifier that trains, on the CPU. Its random weights follow from the seed."""
        settings = self.settings
        if own := self.code.recipe.classifier:
            width = len(self.standardise.mean) if self.standardise else math.prod(self._input_shape)
            return own.build(width, self.sample_format.categorical, classes, settings)
        if settings.reads_features:
            assert self.standardise
            return build_classifier("linear", tuple(self.standardise.mean.shape), classes, seed)
        if not (self.weights or self.code.backbone):
            return build_classifier(settings.backbone, self._input_shape, classes, seed)
        with seeded(seed):
            features, width = self._users_backbone(self.code.backbone) if self.code.backbone else self._pretrained()
            return Classifier(features, width, classes)

    def whole_network(self, predictor: Classifier) -> nn.Sequential:
        """All stages as one module, named `encoder`, `preprocess` and `classifier`."""
        stages: OrderedDict[str, nn.Module] = OrderedDict()
        if self.settings.reads_features:
            stages["encoder"] = nn.Sequential(self._pixels_or_identity(), self._encoder)
        stages.update(preprocess=self.preprocess, classifier=predictor)
        return nn.Sequential(stages)

    @cached_property
    def _encoder(self) -> nn.Module:
        assert self.weights
        encoder = build_encoder(self.weights, self.settings.image_size)[0]
        if self.feature_precision == "fp32":
            # As it was published, because an export's program is traced from it.
            return encoder
        return InferenceEncoder(encoder, self.settings.image_size, self.feature_precision)

    @property
    def _input_shape(self) -> tuple[int, ...]:
        """Of one sample. That of an image is its height, its width and its channels."""
        stored, side = self.sample_format.shape, self.settings.image_size
        return (side, side, stored[2]) if side else tuple(stored)

    def _pixels_or_identity(self) -> nn.Module:
        known = self.sample_format
        if known.kind != "images":
            return nn.Identity()
        return Pixels(tuple(known.mean), tuple(known.std), self._input_shape[0])

    def _pretrained(self) -> tuple[nn.Module, int]:
        assert self.weights
        encoder, width = build_encoder(self.weights, self.settings.image_size)
        if adapter := self.code.recipe.adapter:
            return adapter.build(encoder, width, self.settings), width
        if self.settings.freeze:
            assert self.standardise
            return nn.Sequential(Frozen(encoder), self.standardise), width
        return encoder, width

    def _users_backbone(self, part: UserPart) -> tuple[nn.Module, int]:
        """It gets the shape as torch has it, with an image's channels first. One pass shows its width."""
        shape, name = self._input_shape, self.settings.backbone
        if self.sample_format.kind == "images":
            shape = (shape[2], *shape[:2])
        backbone = part.code(shape, **part.keywords(self.settings.own))
        if not isinstance(backbone, nn.Module):
            raise InputError(f"backbone: {name} must return a torch.nn.Module, and returned {type(backbone).__name__}.")
        example = torch.zeros(2, *shape)
        try:
            with torch.no_grad():
                features = backbone.eval()(example)
        except RuntimeError as error:
            raise InputError(
                f"backbone: {name} cannot take a batch of {tuple(example.shape)}. {describe(error)}"
            ) from error
        if not isinstance(features, torch.Tensor) or features.dim() != 2:
            raise InputError(f"backbone: {name} must give a row of features for each sample. End it with nn.Flatten().")
        return backbone.train(), features.shape[1]

    def _frozen_features(self, sample_set: SampleSet, needed: np.ndarray) -> np.ndarray:
        assert self.weights
        brightest = self.sample_format.brightest
        return frozen_features(
            sample_set, needed, self.weights, self.settings, brightest, self.device, self.feature_precision, self.note
        )
