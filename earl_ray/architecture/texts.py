"""Networks for texts, alone or beside a table's other columns."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import nn

from earl_ray.architecture.base import SampleSet
from earl_ray.architecture.encoder import EncoderArchitecture
from earl_ray.architecture.table import TableArchitecture
from earl_ray.backbones.pretrained import TextEncoder, load_tokenizer
from earl_ray.backbones.table_inputs import EncoderBesideValues, FeaturesBesideValues
from earl_ray.backbones.whole_texts import WholeTextEncoder
from earl_ray.learn.inputs import Inputs, Texts, TextsBesideValues, may_exceed
from earl_ray.samples.dataset import Samples, texts_of, values_of


class TextArchitecture(EncoderArchitecture):
    """The whole network reads tokens."""

    # The batch may have any size, and a text any number of tokens.
    free_dimensions = (0, 2)

    def stored_inputs(self, samples: Samples) -> Inputs:
        return self._encoder_inputs(samples)

    def cuts(self, samples: pa.Table) -> list[str]:
        # Loading a tokenizer takes seconds, and with windows the limit is known without it.
        if not len(may_exceed(texts_of(samples).columns, self._token_limit)):
            return []
        shares = self._encoder_inputs(samples).unread_shares()
        if not shares.any():
            return []
        names = ", ".join(column.name for column in self.sample_format.source_columns if column.kind == "text")
        return [
            f"Texts in {names} that are cut after {self._token_limit:,} tokens: {np.count_nonzero(shares):,} of "
            f"{len(shares):,}. They lose {shares[shares > 0].mean():.0%} on average. A new model can read more with "
            "max_tokens."
        ]

    @cached_property
    def _tokenizer(self) -> Any:
        assert self.weights
        return load_tokenizer(self.weights)

    @property
    def _token_limit(self) -> int:
        assert self.settings.max_tokens
        limit = self.settings.max_tokens
        return limit if self.settings.text_window else min(limit, self._tokenizer.model_max_length)

    def _encoder_inputs(self, samples: pa.Table) -> Texts:
        with_ngrams = bool(self.settings.char_ngrams)
        return Texts(texts_of(samples), self._tokenizer, self._token_limit, self.device, with_ngrams=with_ngrams)

    def _built_encoder(self) -> tuple[nn.Module, int]:
        encoder, width = super()._built_encoder()
        if not (self.settings.text_window or self.settings.char_ngrams):
            return encoder, width
        assert isinstance(encoder, TextEncoder)
        return WholeTextEncoder(encoder, self.settings.text_window or 0), width

    def _decides_features(self, inner_layers: int) -> list[object]:
        return [*super()._decides_features(inner_layers), self.settings.text_window, self.settings.char_ngrams]


class TextAndTableArchitecture(TextArchitecture):
    """The classifier reads a frozen encoder's features, followed by the other columns as a table's network does."""

    @cached_property
    def _table(self) -> TableArchitecture:
        return TableArchitecture(self.settings, self.code, self.sample_format, None, self.hardware, self.note)

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        super().fit_preprocessing(train, ids, labels)
        self._table.fit_preprocessing(train, ids, labels)
        self.sample_format = self._table.sample_format

    def refit_preprocessing(self, train: SampleSet, inputs: Inputs, ids: np.ndarray, labels: np.ndarray) -> None:
        super().refit_preprocessing(train, inputs, ids, labels)
        self._table.refit_preprocessing(train, inputs, ids, labels)
        self.sample_format = self._table.sample_format

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        super().shape_preprocessing(tensors)
        self._table.shape_preprocessing(tensors)

    def observe(self, samples: Samples, ids: np.ndarray) -> None:
        self._table.observe(samples, ids)

    def checkpointed(self) -> dict[str, nn.Module]:
        return self._table.checkpointed()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._table.load_state_dict(state)
        self.sample_format = self._table.sample_format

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
