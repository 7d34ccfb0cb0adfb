"""Networks on a pretrained encoder, for images and texts alike."""

from collections.abc import Mapping
from functools import cached_property, partial

import numpy as np
import torch
from torch import nn

from earl_ray import progress_bar
from earl_ray.architecture.base import Architecture, SampleSet
from earl_ray.backbones.inference import InferenceEncoder
from earl_ray.backbones.inner_layers import columns_among_more_layers, with_inner_layers
from earl_ray.backbones.preprocessing import Standardise
from earl_ray.backbones.pretrained import Frozen, build_encoder
from earl_ray.cache.vectors import Compute, Content, computed_once
from earl_ray.learn.batches import chunks
from earl_ray.learn.inputs import Arrays, Inputs
from earl_ray.samples.dataset import Samples
from earl_ray.samples.identity import content_digests
from earl_ray.settings.backbones import MOST_INNER_LAYERS
from earl_ray.settings.identity import digest

# Samples in one pass of an encoder. On a CPU, larger batches no longer fit the caches.
_CPU_BATCH = 32
_GPU_BATCH = 256
# Rows read at once to fit the standardisation.
_ROWS_AT_ONCE = 4096
# Where a saved model may have the means of its features: before the classifier, there beside a table's values, or
# behind a frozen encoder in the classifier.
_FEATURE_MEANS = ("preprocess.mean", "preprocess.features.mean", "classifier.features.1.mean")


class EncoderArchitecture(Architecture):
    """Where the encoder's output never changes, `inputs` computes it once, and the classifier is only a head."""

    # Of a frozen encoder's features, once it is fitted.
    _standardise: Standardise
    # The training samples' features, from `fit_preprocessing` until `inputs` takes them, if no cache has them.
    _uncached_features: np.ndarray | None = None

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        if not self.settings.freeze:
            return
        features = self._frozen_features(train, ids)
        if train.identity is None and self.settings.reads_features:
            self._uncached_features = features
        self._standardise = Standardise(features.shape[1]).fit(features[some] for some in chunks(ids, _ROWS_AT_ONCE))

    def refit_preprocessing(self, train: SampleSet, inputs: Inputs, ids: np.ndarray, labels: np.ndarray) -> None:
        if self.settings.freeze:
            width = len(self._standardise.mean)
            self._standardise.fit(inputs.fetch(some)[:, :width].cpu().numpy() for some in chunks(ids, _ROWS_AT_ONCE))

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        if self.settings.freeze:
            # Without any such tensor, the model is refused when its values are copied.
            self._standardise = Standardise(next((len(tensors[name]) for name in _FEATURE_MEANS if name in tensors), 1))

    @cached_property
    def preprocess(self) -> nn.Module:
        return self._standardise if self.settings.reads_features else self._before_encoder()

    def inputs(self, sample_set: SampleSet, needed: np.ndarray) -> Inputs:
        if not self.settings.reads_features:
            return self._encoder_inputs(sample_set.samples)
        # Without samples, as in an empty test set, there is nothing to encode or to cache.
        features = self._features(sample_set, needed) if len(sample_set.samples) else np.zeros((0, 0), np.float32)
        return Arrays(features, self.preprocess, self.device)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (len(self._standardise.mean),) if self.settings.reads_features else super().input_shape

    def published_encoder(self) -> nn.Module:
        """The frozen encoder in fp32, with as many of its inner layers as the settings ask for."""
        encoder, settings = self._built_encoder()[0], self.settings
        if settings.inner_layers and settings.image_size:
            return with_inner_layers(encoder, settings.inner_layers, settings.image_size)
        return encoder

    def _encoder_inputs(self, samples: Samples) -> Inputs:
        """The samples as the encoder reads them."""
        raise NotImplementedError

    def _before_encoder(self) -> nn.Module:
        """From `stored_inputs` to what the encoder reads."""
        return nn.Identity()

    def _built_encoder(self) -> tuple[nn.Module, int]:
        assert self.weights
        return build_encoder(self.weights, self.settings.image_size)

    @property
    def _inner_width(self) -> int:
        """It is too high for a model whose head has a hidden layer that is wider than its last stage."""
        if not (self.settings.inner_layers and self.weights and self.weights.last_stage_width):
            return 0
        return len(self._standardise.mean) - self.weights.last_stage_width

    def _encoder_stage(self) -> dict[str, nn.Module]:
        if not (self.settings.reads_features and self.weights):
            return {}
        # In fp32 it stays as it was published, because an export's program is traced from it.
        encoder = self.published_encoder() if self.feature_precision == "fp32" else self._quick_encoder()
        return {"encoder": nn.Sequential(self._before_encoder(), encoder)}

    def _quick_encoder(self) -> nn.Module:
        return InferenceEncoder(self.published_encoder(), self.settings.image_size, self.feature_precision)

    def _backbone(self) -> tuple[nn.Module, int]:
        encoder, width = self._built_encoder()
        if adapter := self.code.recipe.adapter:
            return adapter.build(encoder, width, self.settings), width
        return nn.Sequential(Frozen(encoder), self._standardise) if self.settings.freeze else encoder, width

    def _features(self, sample_set: SampleSet, needed: np.ndarray) -> np.ndarray:
        features, self._uncached_features = self._uncached_features, None
        return self._frozen_features(sample_set, needed) if features is None else features

    def _frozen_features(self, sample_set: SampleSet, needed: np.ndarray) -> np.ndarray:
        """By sample id. At least the rows of the `needed` samples are filled."""
        samples, identity = sample_set

        def load() -> Compute:
            once = " This is done only once." if identity else ""
            self.note(f"Computing the features of {self.settings.backbone}.{once}")
            return encoding(self._quick_encoder(), self._encoder_inputs(samples))

        if identity is None:
            compute = load()
            with progress_bar.counting("Encoding samples", len(samples)):
                return compute(np.arange(len(samples)))
        content = self._content(samples)
        return computed_once(digest([*identity, content.function]), len(samples), needed, load, content)

    def _content(self, samples: Samples) -> Content:
        """By what the cache knows these samples' features, also within those of more inner layers."""
        assert self.weights
        layers, side = self.settings.inner_layers or 0, self.settings.image_size
        content = Content(digest(self._decides_features(layers)), partial(content_digests, samples))
        # A timm model's last stage is square-rooted only where it has inner layers, so its features do not nest.
        if not (side and self.weights.library == "hf"):
            return content
        more_layers = range(layers + 1, MOST_INNER_LAYERS + 1)
        return content._replace(
            wider_functions=[digest(self._decides_features(count)) for count in more_layers],
            columns_in_wider=lambda: columns_among_more_layers(self.published_encoder(), side),
        )

    def _decides_features(self, inner_layers: int) -> list[object]:
        """All that a sample's frozen features depend on, beside the sample."""
        assert self.weights
        settings, brightest = self.settings, self.sample_format.brightest
        size = settings.image_size or settings.max_tokens
        return [
            self.weights.revision,
            size,
            inner_layers or None,
            settings.interpolation,
            self.feature_precision,
            brightest,
        ]


def encoding(encoder: torch.nn.Module, inputs: Inputs) -> Compute:
    """A function from sample ids to the encoder's outputs."""
    encoder = encoder.to(inputs.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    size = _CPU_BATCH if inputs.device.type == "cpu" else _GPU_BATCH

    @torch.no_grad()
    def encode(stored: torch.Tensor) -> torch.Tensor:
        outputs = encoder(inputs.prepare(stored))
        progress_bar.count(len(stored))
        return outputs

    return lambda ids: inputs.apply(encode, ids, size)
