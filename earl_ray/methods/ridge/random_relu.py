"""Random ReLU features of an encoder's features, as in RanPAC (McDonnell et al., 2023)."""

import math

import numpy as np
import torch

from earl_ray.backbones.growing import GrowingModule

# The default number of random features. The head's memory grows with its square.
_USUAL_WIDTH = 3072


class RandomRelu(GrowingModule):
    """Maps standardised features to themselves and `width` rectified random projections of them."""

    # By group: what its penalty is multiplied by, for a fit that extrapolates safely.
    smoothing = (1.0, 1000.0)

    projection: torch.Tensor
    groups: torch.Tensor  # by feature: 0 for the encoder's own, and 1 for a random one

    def __init__(self, inputs: int, width: int | None) -> None:
        super().__init__()
        self._width = _USUAL_WIDTH if width is None else width
        self.register_buffer("projection", torch.zeros(inputs, 0))
        self.register_buffer("groups", torch.zeros(0, dtype=torch.int64))

    def observe(self, inputs: torch.Tensor, labels: np.ndarray, random: np.random.Generator) -> None:
        """Draw the projections at the first task. They do not depend on its samples."""
        if len(self.groups):
            return
        own = len(self.projection)
        draws = random.standard_normal((own, self._width)) / math.sqrt(own)
        self.projection = torch.from_numpy(draws).to(self.projection)
        self.append("groups", np.repeat([0, 1], [own, self._width]))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        features = features.to(self.projection.dtype)
        return torch.cat([features, (features @ self.projection).relu()], 1)
