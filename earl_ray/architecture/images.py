"""Networks for images."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import nn

from earl_ray.architecture.base import SampleSet
from earl_ray.architecture.encoder import EncoderArchitecture
from earl_ray.backbones import seeded
from earl_ray.backbones.patches import IMAGES_TO_FIT, PatchEncoder, PatchFeatures
from earl_ray.backbones.preprocessing import Pixels
from earl_ray.cache.weights import Weights
from earl_ray.files.encoded import Encoded
from earl_ray.files.pictures import sides_of
from earl_ray.files.reading import reading
from earl_ray.files.rowfile import LazyArray
from earl_ray.learn.inputs import Images, Inputs
from earl_ray.learn.lazy_inputs import EncodedOnDemand
from earl_ray.learn.transformed import as_inputs
from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Samples, take


class ImageArchitecture(EncoderArchitecture):
    """The backbone may also be built in, or a user's."""

    def cuts(self, samples: Samples) -> list[str]:
        if self.sample_format.image_fit == "whole" or not isinstance(samples, Encoded):
            return []
        with reading("Cannot read the images"):
            sides = np.array([sides_of(*each) for each in samples]).reshape(-1, 2)
        lost = 1 - sides[:, 0] / sides[:, 1]
        if not lost.any():
            return []
        where = "".join(f" in {name}" for name in self.sample_format.source_columns.names)
        return [
            f"Images{where} that are cropped to their central square: {np.count_nonzero(lost):,} of {len(lost):,}. "
            f"They lose {lost[lost > 0].mean():.0%} on average. A new model can see them whole with image_fit."
        ]

    @property
    def input_shape(self) -> tuple[int, ...]:
        return super().input_shape if self.settings.reads_features else self._image_shape

    @property
    def _image_shape(self) -> tuple[int, ...]:
        stored, side = self.sample_format.shape, self.settings.image_size
        return (side, side, stored[2]) if side else tuple(stored)

    def _before_encoder(self) -> nn.Module:
        stored = self.sample_format
        return Pixels(stored.mean, stored.std, self._image_shape[0], self.settings.interpolation, stored.brightest)

    def _encoder_inputs(self, samples: Samples) -> Inputs:
        return _images(samples, self._before_encoder(), self.device, self.sample_format.flips)

    def _decides_features(self, inner_layers: int) -> list[object]:
        # The samples' identity is that of their files, so it does not say how they were decoded.
        return [*super()._decides_features(inner_layers), *(["whole"] if self.settings.image_fit == "whole" else [])]

    def _backbone(self) -> tuple[nn.Module, int]:
        if not self.code.backbone:
            return super()._backbone()
        height, width, channels = self._image_shape
        return self._users_backbone(self.code.backbone, (channels, height, width))


class PatchArchitecture(ImageArchitecture):
    """The filters of `patches` are learnt from the first task, and are saved as the `preprocess` stage."""

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        random = generator(self.settings.seed, Source.PATCHES)
        images = self.stored_inputs(take(train.samples, np.sort(random.permutation(ids)[:IMAGES_TO_FIT])))
        self.preprocess.fit(images.fetch(np.arange(min(len(ids), IMAGES_TO_FIT))), random)

    def refit_preprocessing(self, train: SampleSet, inputs: Inputs, ids: np.ndarray, labels: np.ndarray) -> None:
        """The filters stay, because the images have been encoded with them."""

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """The settings give all its sizes."""

    def checkpointed(self) -> dict[str, nn.Module]:
        # K-means finds other filters after the least change in rounding, as on another device.
        return {"patches": self.preprocess}

    @cached_property
    def preprocess(self) -> PatchEncoder:
        stored, filters = self.sample_format, self.settings.patch_filters
        assert filters
        # A flip could turn one of the user's classes into another.
        flips = stored.flips and not self.settings.has_own_data
        with seeded(0):
            patches = PatchFeatures(max(stored.shape[2], len(stored.mean)), flips=flips, filters=filters)
        return PatchEncoder(self._before_encoder(), patches, self.feature_precision).to(self.device)

    def inputs(self, sample_set: SampleSet, needed: np.ndarray) -> Inputs:
        samples = sample_set.samples
        return EncodedOnDemand(self.stored_inputs(samples), len(samples), self.preprocess, self.preprocess.width)

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.preprocess.width,)


def pretrained_inputs(
    samples: Samples, weights: Weights, side: int, device: torch.device, brightest: int = 255
) -> Inputs:
    """Stored images as a pretrained model reads them by default, at this side."""
    pixels = Pixels(*weights.normalisation(brightest), side, weights.interpolation, brightest)
    return _images(samples, pixels, device, flips=False)


def _images(samples: Samples, pixels: nn.Module, device: torch.device, flips: bool) -> Inputs:
    assert isinstance(samples, np.ndarray | LazyArray)
    return as_inputs(samples, lambda rows: Images(rows, pixels, device, flips))
