"""Networks for a table's rows."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import nn

from earl_ray.architecture.base import Architecture, Depth, SampleSet
from earl_ray.architecture.integer_codes import with_integer_codes
from earl_ray.backbones.table_inputs import TableInputs
from earl_ray.samples.dataset import Samples, take, values_of

# Where a saved model may have its indicators: alone, or beside a text's features.
_INDICATOR_CODES = ("preprocess.indicator_codes", "preprocess.values.indicator_codes")


class TableArchitecture(Architecture):
    """It standardises numbers and gives categories their indicators, unless a method's own classifier does that."""

    # A row's result then does not depend on the rows that come with it.
    predicts_in_double = True

    # None until it is fitted, and for a method's own classifier.
    table_inputs: TableInputs | None = None

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        rows = _rows(train.samples, ids)
        if self.settings.find_categories:
            self.sample_format = with_integer_codes(self.sample_format, rows, labels)
        if not self.code.recipe.classifier:
            self.table_inputs = TableInputs.for_first_task(rows, self.sample_format.categorical)

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        if not self.code.recipe.classifier:
            indicators = sum(len(tensors.get(name, ())) for name in _INDICATOR_CODES)
            self.table_inputs = TableInputs(self.sample_format.table_values, self.sample_format.categorical, indicators)

    def observe(self, samples: Samples, ids: np.ndarray) -> None:
        if self.table_inputs and len(ids):
            self.table_inputs.observe(_rows(samples, ids))

    def checkpointed(self) -> dict[str, nn.Module]:
        return {"table_inputs": self.table_inputs} if self.table_inputs else {}

    @cached_property
    def preprocess(self) -> nn.Module:
        return self.table_inputs or nn.Identity()

    @property
    def input_shape(self) -> tuple[int, ...]:
        return (self.table_inputs.width,) if self.table_inputs else super().input_shape

    @property
    def novelty_depth(self) -> Depth:
        return "stored"

    @property
    def novelty_categories(self) -> list[int]:
        return self.sample_format.categorical


def _rows(samples: Samples, ids: np.ndarray) -> np.ndarray:
    rows = values_of(take(samples, ids))
    assert rows is not None
    return rows
