"""What the ridge learner asks of a map from inputs to features."""

from collections.abc import Sequence

import numpy as np
import torch

from earl_ray.backbones.growing import GrowingModule
from earl_ray.methods.ridge.penalties import Family


class Features(GrowingModule):
    """Once a sample is in the sums, its features must never change. So later features are 0 for all earlier samples."""

    # By group.
    families: Sequence[Family]
    # By feature, the group whose penalty it has.
    groups: torch.Tensor
    # Whether later samples can add features.
    grows = False

    def derive(
        self, inputs: torch.Tensor, labels: np.ndarray, random: np.random.Generator, hidden: int, *, is_final: bool
    ) -> None:
        """Make the first features, from samples in random order.

        No rule may see the labels of the first `hidden` samples. Unless it `is_final`, the features will be derived
        again when more samples come, and so need to suit only these.
        """
        raise NotImplementedError

    def observe(self, inputs: torch.Tensor, random: np.random.Generator) -> None:
        """Add the features that these later samples call for."""

    @property
    def is_rule(self) -> torch.Tensor:
        """By feature, whether it was chosen for fitting the labels."""
        return torch.zeros_like(self.groups, dtype=torch.bool)

    def drop_rules(self) -> None:
        """Remove those features."""
