"""Networks for texts, alone or beside a table's other columns."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from earl_ray.architecture.base import SampleSet
from earl_ray.architecture.encoder import EncoderArchitecture
from earl_ray.architecture.table import TableArchitecture
from earl_ray.backbones.pretrained import load_tokenizer
from earl_ray.backbones.table_inputs import EncoderBesideValues, FeaturesBesideValues
from earl_ray.learn.inputs import Inputs, Texts, TextsBesideValues
from earl_ray.samples.dataset import Samples, texts_of, values_of


class TextArchitecture(EncoderArchitecture):
    """The whole network reads tokens."""

    # The batch may have any size, and a text any number of tokens.
    free_dimensions = (0, 2)

    def stored_inputs(self, samples: Samples) -> Inputs:
        return self._encoder_inputs(samples)

    def _encoder_inputs(self, samples: pa.Table) -> Inputs:
        assert self.weights and self.settings.max_tokens
        return Texts(texts_of(samples), load_tokenizer(self.weights), self.settings.max_tokens, self.device)


class TextAndTableArchitecture(TextArchitecture):
    """The classifier reads a frozen encoder's features, followed by the other columns as a table's network does."""

    @cached_property
    def _table(self) -> TableArchitecture:
        return TableArchitecture(self.settings, self.code, self.sample_format, None, self.hardware, self.note)

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        super().fit_preprocessing(train, ids, labels)
        self._table.fit_preprocessing(train, ids, labels)
        self.sample_format = self._table.sample_format

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().shape_preprocessing(tensors)
        self._table.shape_preprocessing(tensors)

    def observe(self, samples: Samples, ids: np.ndarray) -> None:
        self._table.observe(samples, ids)

    def checkpointed(self) -> dict[str, nn.Module]:
        return self._table.checkpointed()

    @cached_property
    def preprocess(self) -> nn.Module:
        return FeaturesBesideValues(self._standardise, self._text_width, self._table.preprocess)

    def stored_inputs(self, samples: Samples) -> Inputs:
        values = values_of(samples)
        assert values is not None
        return TextsBesideValues(super().stored_inputs(samples), values)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """A method's own classifier counts the values by itself."""
        table_inputs = self._table.table_inputs
        return (self._text_width + (table_inputs.width if table_inputs else 0),)

    def novelty_vectors(self, at_depth: torch.Tensor) -> torch.Tensor:
        return at_depth[:, : self._text_width].float()

    @property
    def _text_width(self) -> int:
        return len(self._standardise.mean)

    def _encoder_stage(self) -> dict[str, nn.Module]:
        return {"encoder": EncoderBesideValues(super()._encoder_stage()["encoder"], self.sample_format.table_values)}

    def _features(self, sample_set: SampleSet, needed: np.ndarray) -> np.ndarray:
        features = super()._features(sample_set, needed)
        return np.column_stack([features, values_of(sample_set.samples)])  # type: ignore[list-item]
