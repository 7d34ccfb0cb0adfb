"""Features of rows that have a text beside other columns."""

import numpy as np
import torch
from torch import nn

from earl_ray.methods.ridge.random_relu import RandomRelu
from earl_ray.methods.ridge.table_features import TableFeatures


class TextAndTableFeatures(nn.Module):
    """The text's features and then the table's, which come last because later tasks add to them.

    Each part keeps its own groups, so the head can trust one part and discount the other.
    """

    def __init__(self, text: RandomRelu, text_width: int, table: TableFeatures) -> None:
        super().__init__()
        self.text = text
        self.table = table
        self.families = (*text.families, *table.families)
        self._text_width = text_width

    @property
    def groups(self) -> torch.Tensor:
        """By feature, the group whose penalty it has."""
        return torch.cat([self.text.groups, len(self.text.families) + self.table.groups])

    def observe(self, rows: torch.Tensor, labels: np.ndarray, random: np.random.Generator) -> None:
        """Let each part adapt to its columns of a task's rows."""
        self.text.observe(rows[:, : self._text_width], labels, random)
        self.table.observe(rows[:, self._text_width :], labels, random)

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.text(rows[:, : self._text_width]), self.table(rows[:, self._text_width :])], 1)
