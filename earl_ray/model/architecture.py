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
from earl_ray.backbones.patches import IMAGES_TO_FIT, PatchEncoder, PatchFeatures
from earl_ray.backbones.preprocessing import Pixels, Standardise
from earl_ray.backbones.pretrained import Frozen, build_encoder
from earl_ray.backbones.table_inputs import EncoderBesideValues, FeaturesBesideValues, TableInputs
from earl_ray.cache.weights import Weights
from earl_ray.errors import InputError, describe
from earl_ray.files.rowfile import LazyArray
from earl_ray.learn.batches import chunks
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Arrays, Images, Inputs, TextsBesideValues
from earl_ray.learn.lazy_inputs import EncodedOnDemand
from earl_ray.learn.transformed import as_inputs
from earl_ray.model.features import Note, SampleSet, encoder_inputs, frozen_encoder, frozen_features
from earl_ray.model.folder import SavedModel
from earl_ray.model.integer_codes import with_integer_codes
from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Samples, take, texts_of, values_of
from earl_ray.settings.backbones import PATCHES
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.recipe import UserPart
from earl_ray.settings.trial import Settings
from earl_ray.settings.usercode import TrialCode
from earl_ray.store.card import Preprocessing

# Rows read at once to fit the standardisation.
_ROWS_AT_ONCE = 4096
# Where a saved model may have the means of its features: before the classifier, there beside a table's values, or
# behind a frozen encoder in the classifier.
_FEATURE_MEANS = ("preprocess.mean", "preprocess.features.mean", "classifier.features.1.mean")
_INDICATOR_CODES = ("preprocess.indicator_codes", "preprocess.values.indicator_codes")


@dataclass
class Architecture:
    """From a stored sample to logits there are up to three stages: a frozen encoder, `preprocess` and a classifier.

    Where the encoder's output never changes, `inputs` computes it once, and the classifier is only a head.
    """

    settings: Settings
    code: TrialCode
    sample_format: Preprocessing
    weights: Weights | None
    hardware: Hardware
    note: Note
    # Of a frozen encoder's features. None without one, and until it is fitted.
    standardise: Standardise | None = None
    # Of a table's values. None without any, until it is fitted, and if the method's own classifier takes them raw.
    table_inputs: TableInputs | None = None
    # The training samples' features, from `fit_preprocessing` until `inputs` takes them, if no cache has them.
    _uncached_features: np.ndarray | None = None

    @classmethod
    def of_saved(cls, saved: SavedModel, code: TrialCode, hardware: Hardware, note: Note) -> "Architecture":
        """That of a saved model. Its preprocessing has the saved sizes, and `copy_learnt` gives it the values."""
        sample_format = saved.card.preprocessing
        architecture = cls(saved.settings, code, sample_format, saved.weights, hardware, note)
        if saved.card.feature_precision == "fp32":
            # Its head has learnt from such features, whatever this machine is capable of.
            architecture.feature_precision = "fp32"
        if saved.settings.freeze and saved.weights:
            architecture.standardise = Standardise(len(saved.tensor(*_FEATURE_MEANS)))
        if architecture._encodes_table:
            indicators = sum(len(saved.tensors.get(name, ())) for name in _INDICATOR_CODES)
            architecture.table_inputs = TableInputs(sample_format.table_values, sample_format.categorical, indicators)
        return architecture

    @property
    def device(self) -> torch.device:
        """Where the networks and their inputs are."""
        return self.hardware.device

    @cached_property
    def feature_precision(self) -> str:
        """The arithmetic in which a frozen encoder's features are computed."""
        return self.hardware.backbone_precision(self.settings)

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        """Set the preprocessing up from the first task, which has the samples `ids` with these labels."""
        if self._patches:
            random = generator(self.settings.seed, Source.PATCHES)
            images = self.stored_inputs(take(train.samples, np.sort(random.permutation(ids)[:IMAGES_TO_FIT])))
            self._patches.fit(images.fetch(np.arange(min(len(ids), IMAGES_TO_FIT))), random)
        elif self.settings.freeze:
            features = self._frozen_features(train, ids)
            if train.identity is None and self.settings.reads_features:
                self._uncached_features = features
            self.standardise = Standardise(features.shape[1]).fit(features[some] for some in chunks(ids, _ROWS_AT_ONCE))
        if not self.sample_format.table_values:
            return
        rows = values_of(take(train.samples, ids))
        assert rows is not None
        if self.settings.find_categories:
            self.sample_format = with_integer_codes(self.sample_format, rows, labels)
        if self._encodes_table:
            self.table_inputs = TableInputs.for_first_task(rows, self.sample_format.categorical)

    def observe(self, samples: Samples, ids: np.ndarray) -> None:
        """Adapt the preprocessing to a later task, before it is learnt."""
        if self.table_inputs and len(ids):
            rows = values_of(take(samples, ids))
            assert rows is not None
            if unplaced := self.table_inputs.observe(rows):
                self.note(f"The network has no room for {unplaced:,} new categories, which count as unknown.")

    @cached_property
    def preprocess(self) -> nn.Module:
        """The stage just before the classifier."""
        if self._patches:
            return self._patches
        if not self.settings.reads_features:
            return self.table_inputs or self._pixels_or_identity()
        assert self.standardise
        if self._has_values_beside_text:
            return FeaturesBesideValues(self.standardise, self._feature_width, self.table_inputs or nn.Identity())
        return self.standardise

    def without_table_values(self, inputs: torch.Tensor) -> torch.Tensor:
        """What `preprocess` gives, without any values that a text has beside it."""
        return inputs[:, : self._feature_width].float() if self._has_values_beside_text else inputs

    def inputs(self, sample_set: SampleSet, needed: np.ndarray) -> Inputs:
        """The samples as the classifier reads them. Only the `needed` ones may be fetched."""
        kind, samples = self.sample_format.kind, sample_set.samples
        if self._patches:
            return EncodedOnDemand(self.stored_inputs(samples), len(samples), self._patches, self._patches.width)
        if self.settings.reads_features:
            features, self._uncached_features = self._uncached_features, None
            if features is None:
                features = self._frozen_features(sample_set, needed)
            if self._has_values_beside_text:
                features = np.column_stack([features, values_of(samples)])  # type: ignore[list-item]
            return Arrays(features, self.preprocess, self.device)
        if kind == "text":
            return self.stored_inputs(samples)
        assert isinstance(samples, np.ndarray | LazyArray)
        if kind == "images":
            return as_inputs(samples, lambda rows: Images(rows, self.preprocess, self.device, self.sample_format.flips))
        return as_inputs(samples, lambda rows: Arrays(rows, self.preprocess, self.device))

    def stored_inputs(self, samples: Samples) -> Inputs:
        """The samples as `whole_network` reads them: texts as tokens, and anything else as it is stored."""
        if self.sample_format.kind == "text":
            assert self.weights and self.settings.max_tokens
            texts = encoder_inputs(texts_of(samples), self.weights, self.settings.max_tokens, self.device)
            values = values_of(samples)
            return texts if values is None else TextsBesideValues(texts, values)
        assert isinstance(samples, np.ndarray | LazyArray)
        return as_inputs(samples, lambda rows: Arrays(rows, nn.Identity(), self.device))

    def classifier(self, classes: int, seed: int) -> Classifier:
        """The classifier that trains, on the CPU. Its random weights follow from the seed."""
        settings = self.settings
        if own := self.code.recipe.classifier:
            width = self._feature_width if settings.reads_features else math.prod(self._input_shape)
            return own.build(width, self._inner_width, self.sample_format, classes, settings)
        if settings.reads_features:
            width = self._feature_width + (self.table_inputs.width if self.table_inputs else 0)
            return build_classifier("linear", (width,), classes, seed)
        if not (self.weights or self.code.backbone):
            return build_classifier(settings.backbone, self._input_shape, classes, seed)
        with seeded(seed):
            features, width = self._users_backbone(self.code.backbone) if self.code.backbone else self._pretrained()
            return Classifier(features, width, classes)

    def whole_network(self, predictor: Classifier) -> nn.Sequential:
        """All stages as one module, named `encoder`, `preprocess` and `classifier`."""
        stages: OrderedDict[str, nn.Module] = OrderedDict()
        if self.settings.reads_features and self.weights:
            stages["encoder"] = nn.Sequential(self._pixels_or_identity(), self._encoder)
        if self._has_values_beside_text:
            stages["encoder"] = EncoderBesideValues(stages["encoder"], self.sample_format.table_values)
        stages.update(preprocess=self.preprocess, classifier=predictor)
        return nn.Sequential(stages)

    @cached_property
    def _patches(self) -> PatchEncoder | None:
        """Its filters are learnt from the first task, so it is the `preprocess` stage, and is saved as that."""
        known, filters = self.sample_format, self.settings.patch_filters
        if self.settings.backbone != PATCHES or not filters:
            return None
        # A flip could turn one of the user's classes into another.
        flips = known.flips and not DATASETS[self.settings.dataset].is_custom
        with seeded(0):
            patches = PatchFeatures(max(known.shape[2], len(known.mean)), flips=flips, filters=filters)
        return PatchEncoder(self._pixels_or_identity(), patches, self.feature_precision).to(self.device)

    @cached_property
    def _encoder(self) -> nn.Module:
        assert self.weights
        encoder = frozen_encoder(self.weights, self.settings)
        if self.feature_precision == "fp32":
            # As it was published, because an export's program is traced from it.
            return encoder
        return InferenceEncoder(encoder, self.settings.image_size, self.feature_precision)

    @property
    def _has_values_beside_text(self) -> bool:
        return self.sample_format.kind == "text" and self.sample_format.table_values > 0

    @property
    def _encodes_table(self) -> bool:
        return self.sample_format.table_values > 0 and not self.code.recipe.classifier

    @property
    def _feature_width(self) -> int:
        if self._patches:
            return self._patches.width
        assert self.standardise
        return len(self.standardise.mean)

    @property
    def _inner_width(self) -> int:
        """How many of a frozen encoder's features, counted from the first, come from its inner layers.

        It is too high for a model whose head has a hidden layer that is wider than its last stage.
        """
        if not (self.settings.inner_layers and self.weights and self.weights.last_stage_width):
            return 0
        return self._feature_width - self.weights.last_stage_width

    @property
    def _input_shape(self) -> tuple[int, ...]:
        """Of one sample. That of an image is its height, its width and its channels."""
        if self.table_inputs:
            return (self.table_inputs.width,)
        stored, side = self.sample_format.shape, self.settings.image_size
        return (side, side, stored[2]) if side else tuple(stored)

    def _pixels_or_identity(self) -> nn.Module:
        known = self.sample_format
        if known.kind != "images":
            return nn.Identity()
        return Pixels(known.mean, known.std, self._input_shape[0], self.settings.interpolation, known.brightest)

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
        if self._has_values_beside_text:
            sample_set = sample_set._replace(samples=texts_of(sample_set.samples))
        return frozen_features(
            sample_set, needed, self.weights, self.settings, brightest, self.device, self.feature_precision, self.note
        )
