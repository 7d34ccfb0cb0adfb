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

        The `guided_groups` may not see the labels of the first `hidden` samples. Unless it `is_final`, the features
        will be derived again when more samples come, and so need to suit only these.
        """
        raise NotImplementedError

    def observe(self, inputs: torch.Tensor, random: np.random.Generator) -> None:
        """Add the features that these later samples call for."""

    def guided_groups(self) -> list[int]:
        """Just after `derive`: the groups that were fitted to labels, and so must prove useful on hidden samples."""
        return []

    def drop(self, group: int) -> None:
        """Remove the features of one of the `guided_groups`."""
        raise NotImplementedError
