"""The ridge method's classifier: a fixed map to random features, under a ridge head."""

import torch
from torch import nn

from earl_ray.backbones import Classifier
from earl_ray.methods.ridge import RidgeSettings
from earl_ray.methods.ridge.drift import Forecasts
from earl_ray.methods.ridge.features import Features
from earl_ray.methods.ridge.head import RidgeHead
from earl_ray.methods.ridge.random_relu import RandomRelu
from earl_ray.methods.ridge.table_features import TableFeatures
from earl_ray.methods.ridge.text_and_table import TextAndTableFeatures
from earl_ray.samples.formats import SampleFormat
from earl_ray.settings.backbones import is_pretrained
from earl_ray.settings.trial import Settings

# Random features for a text, and as many for the table beside it: each gets half of what it would have alone.
_FEATURES_OF_A_PART = 1536


class RidgeClassifier(Classifier):
    """All that the method has learnt is in this module's buffers, so a saved model can go on learning."""

    features: Features
    head: RidgeHead  # type: ignore[assignment]

    def __init__(self, features: Features, classes: int, *, is_sparse: bool = False) -> None:
        nn.Module.__init__(self)
        self.features = features
        reads_an_encoder = isinstance(features, RandomRelu) and not is_sparse
        self.head = RidgeHead(classes, features.families, tunes_by_accuracy=reads_an_encoder)
        self.forecasts = Forecasts()

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        # The weights of correlated features are large and cancel, which half precision would spoil.
        if torch.is_autocast_enabled(inputs.device.type):
            with torch.autocast(inputs.device.type, enabled=False):
                return super().forward(inputs)
        return super().forward(inputs)


def build(
    columns: int, inner_columns: int, sample_format: SampleFormat, classes: int, settings: Settings
) -> RidgeClassifier:
    """The classifier for inputs of `columns` numbers: an encoder's features, or else a table's columns.

    The first `inner_columns` come from an encoder's inner layers. The values that a text has beside it follow its
    features, and are not counted in `columns`.
    """
    width, categorical = settings.of(RidgeSettings).random_features, sample_format.categorical
    if sample_format.table.sparse_column:
        # Its values are many and share one scale, so a linear model of them does about as well as a wider one.
        return RidgeClassifier(RandomRelu(columns, width or 0), classes, is_sparse=True)
    if not settings.reads_features:
        # Single pixels follow no sharp rules, and trees on them are slow.
        has_rules = sample_format.table_values > 0
        return RidgeClassifier(TableFeatures(columns, categorical, width, has_rules=has_rules), classes)
    if width is None and not is_pretrained(settings.backbone):
        # Patch features are many and nonlinear already.
        width = 0
    if not sample_format.table_values:
        return RidgeClassifier(RandomRelu(columns, width, inner_columns), classes)
    # The two parts share the usual number of features, because the sums grow with its square.
    each = _FEATURES_OF_A_PART if width is None else width // 2
    table = TableFeatures(sample_format.table_values, categorical, each)
    return RidgeClassifier(TextAndTableFeatures(RandomRelu(columns, each), columns, table), classes)
