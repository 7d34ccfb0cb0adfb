"""Random ReLU features of an encoder's features, as in RanPAC (McDonnell et al., 2023)."""

import math

import numpy as np
import torch

from earl_ray.methods.ridge.features import Features
from earl_ray.methods.ridge.penalties import Family

# The default number of random features. The head's memory grows with its square.
_USUAL_WIDTH = 3072
# Inner layers gain from more, which then grow with the square root of the samples that `derive` gets.
_WIDTH_BY_ROOT_OF_SAMPLES = 64
_LARGEST_WIDTH = 5120
# How much the projections read of a last stage that has inner layers beside it. The last stage is nearly linear in the
# classes already, whereas the inner layers gain much from being combined.
_LAST_STAGE_WEIGHT = 1 / 3


class RandomRelu(Features):
    """Maps standardised features to themselves and `width` rectified random projections of them.

    The first `inner_inputs` of the features come from an encoder's inner layers.
    """

    # By group.
    families = (Family("encoder", smoothing=1), Family("random", smoothing=1000))

    projection: torch.Tensor
    groups: torch.Tensor  # by feature: 0 for the encoder's own, and 1 for a random one

    def __init__(self, inputs: int, width: int | None, inner_inputs: int = 0) -> None:
        super().__init__()
        self._width, self._inner_inputs = width, inner_inputs
        self.register_buffer("projection", torch.zeros(inputs, 0))
        self.register_buffer("groups", torch.zeros(0, dtype=torch.int64))

    def derive(
        self, inputs: torch.Tensor, labels: np.ndarray, random: np.random.Generator, hidden: int, *, is_final: bool
    ) -> None:
        """Draw the projections. Only their number depends on the samples."""
        largest = _LARGEST_WIDTH if self._inner_inputs else _USUAL_WIDTH
        usual = int(np.clip(_WIDTH_BY_ROOT_OF_SAMPLES * math.sqrt(len(inputs)), _USUAL_WIDTH, largest))
        own, width = len(self.projection), usual if self._width is None else self._width
        weights = np.where(np.arange(own) < self._inner_inputs, 1, _LAST_STAGE_WEIGHT)
        draws = random.standard_normal((own, width)) * (weights / np.linalg.norm(weights))[:, None]
        self.projection = torch.from_numpy(draws).to(self.projection)
        self.append("groups", np.repeat([0, 1], [own, width]))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = features.to(self.projection.dtype)
        return torch.cat([features, (features @ self.projection).relu()], 1)
