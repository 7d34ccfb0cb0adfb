"""Features of rows that have a text beside other columns."""

import numpy as np
import torch

from earl_ray.methods.ridge.features import Features
from earl_ray.methods.ridge.random_relu import RandomRelu
from earl_ray.methods.ridge.table_features import TableFeatures


class TextAndTableFeatures(Features):
    """The text's features and then the table's, which come last because later tasks add to them.

    Each part keeps its own groups, so the head can trust one part and discount the other.
    """

    grows = True

    def __init__(self, text: RandomRelu, text_width: int, table: TableFeatures) -> None:
        super().__init__()
        self.text = text
        self.table = table
        self.families = (*text.families, *table.families)
        self._text_width = text_width

    @property
    def groups(self) -> torch.Tensor:  # type: ignore[override]
        """Those of the table are numbered after those of the text."""
        return torch.cat([self.text.groups, len(self.text.families) + self.table.groups])

    def derive(
        self, inputs: torch.Tensor, labels: np.ndarray, random: np.random.Generator, hidden: int, *, is_final: bool
    ) -> None:
        self.text.derive(inputs[:, : self._text_width], labels, random, hidden, is_final=is_final)
        self.table.derive(inputs[:, self._text_width :], labels, random, hidden, is_final=is_final)

    def observe(self, inputs: torch.Tensor, random: np.random.Generator) -> None:
        self.table.observe(inputs[:, self._text_width :], random)

    def guided_groups(self) -> list[int]:
        return [len(self.text.families) + group for group in self.table.guided_groups()]

    def drop(self, group: int) -> None:
        self.table.drop(group - len(self.text.families))

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.text(rows[:, : self._text_width]), self.table(rows[:, self._text_width :])], 1)
