"""The ridge method's classifier: a fixed map to random features, under a ridge head."""

from collections.abc import Sequence

import torch
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.methods.ridge import RidgeSettings
from earl_ray.methods.ridge.drift import Forecasts
from earl_ray.methods.ridge.head import RidgeHead
from earl_ray.methods.ridge.random_relu import RandomRelu
from earl_ray.methods.ridge.table_features import TableFeatures
from earl_ray.spec.settings import Settings


class RidgeClassifier(Classifier):
    """All that the method has learnt is in this module's buffers, so a saved model can go on learning."""

    features: TableFeatures | RandomRelu
    head: RidgeHead  # type: ignore[assignment]

    def __init__(self, features: TableFeatures | RandomRelu, classes: int) -> None:
        nn.Module.__init__(self)
        self.features = features
        self.head = RidgeHead(classes)
        self.forecasts = Forecasts()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # The weights of correlated features are large and cancel, which half precision would spoil.
        if torch.is_autocast_enabled(inputs.device.type):
            with torch.autocast(inputs.device.type, enabled=False):
                return super().forward(inputs)
        return super().forward(inputs)


def build(columns: int, categorical: Sequence[int], classes: int, settings: Settings) -> RidgeClassifier:
    """For inputs of this many numbers, which are an encoder's features or else count as a table's columns."""
    width = settings.of(RidgeSettings).random_features
    features = RandomRelu(columns, width) if settings.reads_features else TableFeatures(columns, categorical, width)
    return RidgeClassifier(features, classes)
