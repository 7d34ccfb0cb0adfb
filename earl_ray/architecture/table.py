"""Networks for a table's rows."""

from collections import OrderedDict
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import torch
from torch import nn

from earl_ray.architecture.base import Architecture, Depth, SampleSet
from earl_ray.architecture.integer_codes import with_integer_codes
from earl_ray.backbones.placeholders import Placeholders
from earl_ray.backbones.table_inputs import TableInputs
from earl_ray.learn.inputs import Inputs
from earl_ray.samples.dataset import Samples, take, values_of

# How the name of a saved model's indicators ends.
_INDICATOR_CODES = ".indicator_codes"


class TableArchitecture(Architecture):
    """It standardises numbers and gives categories their indicators, unless a method's own classifier does that."""

    # A row's result then does not depend on the rows that come with it.
    predicts_in_double = True

    # None until it is fitted, and for a method's own classifier.
    table_inputs: TableInputs | None = None

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        rows = self._observed_rows(train.samples, ids)
        if self.settings.find_categories:
            self.sample_format = with_integer_codes(self.sample_format, rows, labels)
        if not self.code.recipe.classifier:
            self.table_inputs = TableInputs.for_first_task(rows, self.sample_format.categorical, self._is_robust)

    def refit_preprocessing(self, train: SampleSet, inputs: Inputs, ids: np.ndarray, labels: np.ndarray) -> None:
        assert self.code.recipe.classifier, "a network's inputs keep their meaning"
        if self._placeholders:
            self._placeholders.clear()
        categorical = self.sample_format.table.categorical
        self.sample_format = self.sample_format.model_copy(update={"categorical": categorical})
        self.fit_preprocessing(train, ids, labels)

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        if not self.code.recipe.classifier:
            indicators = sum(len(codes) for name, codes in tensors.items() if name.endswith(_INDICATOR_CODES))
            values, categorical = self.sample_format.table_values, self.sample_format.categorical
            self.table_inputs = TableInputs(values, categorical, indicators, self._is_robust)

    def observe(self, samples: Samples, ids: np.ndarray) -> None:
        rows = self._observed_rows(samples, ids)
        if self.table_inputs and len(ids):
            self.table_inputs.observe(rows)

    def checkpointed(self) -> dict[str, nn.Module]:
        stages = {"placeholders": self._placeholders, "table_inputs": self.table_inputs}
        return {name: stage for name, stage in stages.items() if stage}

    @cached_property
    def preprocess(self) -> nn.Module:
        if self._placeholders:
            return nn.Sequential(OrderedDict(self.checkpointed()))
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

    def novelty_vectors(self, at_depth: torch.Tensor) -> torch.Tensor:
        return self._placeholders(at_depth) if self._placeholders else at_depth

    @property
    def _is_robust(self) -> bool:
        return bool(self.settings.find_placeholders)

    @cached_property
    def _placeholders(self) -> Placeholders | None:
        return Placeholders(self.sample_format.table_values) if self.settings.find_placeholders else None

    def _observed_rows(self, samples: Samples, ids: np.ndarray) -> np.ndarray:
        """A copy of a task's rows, in which its placeholders have been found and are missing."""
        rows = values_of(take(samples, ids))
        assert rows is not None
        if not self._placeholders:
            return rows
        rows = np.require(rows, requirements="W")
        for position, values in self._placeholders.observe(rows, self.sample_format.categorical).items():
            name = self.sample_format.source_columns.value_names[position]
            self.note(f"Read as missing in {name}: {', '.join(f'{value:.15g}' for value in values)}.")
        return rows
