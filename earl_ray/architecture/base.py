"""What the networks for all kinds of sample share."""

import hashlib
import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import nn

from earl_ray.backbones import Classifier, build_classifier, seeded
from earl_ray.cache.weights import Weights
from earl_ray.errors import InputError, describe
from earl_ray.files.rowfile import LazyArray
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Arrays, Inputs
from earl_ray.learn.transformed import as_inputs
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats import SampleFormat
from earl_ray.samples.identity import content_digests
from earl_ray.settings.recipe import UserPart
from earl_ray.settings.trial import Settings
from earl_ray.settings.usercode import TrialCode

# Shows the user a line of text.
Note = Callable[[str], object]
# A sample as it is stored, as the classifier gets it, and as the classifier's head gets it.
Depth = Literal["stored", "inputs", "features"]


class SampleSet(NamedTuple):
    """Stored samples. If `identity` names their content, their frozen features are cached under it."""

    samples: Samples
    identity: tuple[str, ...] | None = None

    @classmethod
    def cached(cls, samples: Samples) -> "SampleSet":
        """Samples of no dataset, whose features are to be cached all the same."""
        keys = content_digests(samples, np.arange(len(samples)))
        return cls(samples, (hashlib.sha256(keys.tobytes()).hexdigest(),))


@dataclass
class Architecture:
    """From a stored sample to logits there are up to three stages: a frozen encoder, `preprocess` and a classifier.

    This class serves arrays that the classifier reads as they are stored. Its subclasses add the first two stages.
    """

    # The dimensions of a batch of `stored_inputs` that may have any size.
    free_dimensions: ClassVar[tuple[int, ...]] = (0,)
    predicts_in_double: ClassVar[bool] = False

    settings: Settings
    code: TrialCode
    sample_format: SampleFormat
    weights: Weights | None
    hardware: Hardware
    note: Note

    @property
    def device(self) -> torch.device:
        """Where the networks and their inputs are."""
        return self.hardware.device

    @cached_property
    def feature_precision(self) -> str:
        """The arithmetic in which a frozen encoder's features are computed."""
        return self.hardware.backbone_precision(self.settings)

    def fit_preprocessing(self, train: SampleSet, ids: np.ndarray, labels: np.ndarray) -> None:
        """Set the preprocessing up from the first task, which has the samples `ids` with these labels."""

    def refit_preprocessing(self, train: SampleSet, inputs: Inputs, ids: np.ndarray, labels: np.ndarray) -> None:
        """Fit it again in place, as if these samples were the first task. `inputs` are those of `train`."""

    def shape_preprocessing(self, tensors: Mapping[str, torch.Tensor]) -> None:
        """Give the preprocessing the sizes that it has among a saved model's tensors, so that it can take them."""

    def observe(self, samples: Samples, ids: np.ndarray) -> None:
        """Adapt the preprocessing to a later task, before it is learnt."""

    def cuts(self, samples: Samples) -> list[str]:
        """Sentences on what a limit keeps the network from seeing of these samples, as they were read."""
        return []

    def checkpointed(self) -> dict[str, nn.Module]:
        """The parts of the preprocessing that a checkpoint must hold, by name."""
        return {}

    def state_dict(self) -> dict[str, Any]:
        """All that training has changed of the preprocessing. A refit may find other columns of codes."""
        parts = {name: dict(part.state_dict()) for name, part in self.checkpointed().items()}
        return {**parts, "categorical": self.sample_format.categorical}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a checkpoint that has its `state_dict`. One of an earlier release has no columns of codes."""
        for name, part in self.checkpointed().items():
            part.load_state_dict(state[name])
        if "categorical" in state:
            self.sample_format = self.sample_format.model_copy(update={"categorical": state["categorical"]})

    @cached_property
    def preprocess(self) -> nn.Module:
        """The stage just before the classifier."""
        return nn.Identity()

    def inputs(self, sample_set: SampleSet, needed: np.ndarray) -> Inputs:
        """The samples as the classifier reads them. Only the `needed` ones may be fetched."""
        return self._arrays(sample_set.samples, self.preprocess)

    def stored_inputs(self, samples: Samples) -> Inputs:
        """The samples as `whole_network` reads them."""
        return self._arrays(samples, nn.Identity())

    def classifier(self, classes: int, seed: int) -> Classifier:
        """The classifier that trains, on the CPU. Its random weights follow from the seed."""
        settings, shape = self.settings, self.input_shape
        if own := self.code.recipe.classifier:
            return own.build(math.prod(shape), self._inner_width, self.sample_format, classes, settings)
        if settings.reads_features or not (self.weights or self.code.backbone):
            return build_classifier("linear" if settings.reads_features else settings.backbone, shape, classes, seed)
        with seeded(seed):
            return Classifier(*self._backbone(), classes)

    def whole_network(self, predictor: Classifier) -> nn.Sequential:
        """All stages as one module, named `encoder`, `preprocess` and `classifier`."""
        return nn.Sequential(OrderedDict(**self._encoder_stage(), preprocess=self.preprocess, classifier=predictor))

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Of one sample, for the classifier. That of an image is its height, its width and its channels."""
        return tuple(self.sample_format.shape)

    @property
    def novelty_depth(self) -> Depth:
        """Where novelty compares samples. If it can, that is where learning changes nothing."""
        return "inputs" if self.settings.is_dense else "features"

    @property
    def novelty_categories(self) -> list[int] | None:
        """If novelty compares a table's rows, the positions of its categories."""
        return None

    def novelty_vectors(self, at_depth: torch.Tensor) -> torch.Tensor:
        """What novelty compares, of a batch at `novelty_depth`."""
        return at_depth

    @property
    def _inner_width(self) -> int:
        """How many of a frozen encoder's features, counted from the first, come from its inner layers."""
        return 0

    def _encoder_stage(self) -> dict[str, nn.Module]:
        return {}

    def _arrays(self, samples: Samples, preprocess: nn.Module) -> Inputs:
        assert isinstance(samples, np.ndarray | LazyArray)
        return as_inputs(samples, lambda rows: Arrays(rows, preprocess, self.device))

    def _backbone(self) -> tuple[nn.Module, int]:
        """One that is not built in, and the width of its features."""
        assert self.code.backbone
        return self._users_backbone(self.code.backbone, self.input_shape)

    def _users_backbone(self, part: UserPart, shape: tuple[int, ...]) -> tuple[nn.Module, int]:
        """One pass shows its width."""
        name = self.settings.backbone
        backbone = part.code(shape, **part.keywords(self.settings.own))
        if not isinstance(backbone, nn.Module):
            raise InputError(f"backbone: {name} must return a torch.nn.Module, and returned {type(backbone).__name__}.")
        example = torch.zeros(2, *shape)
        try:
            with torch.no_grad():
                features = backbone.eval()(example)
        except RuntimeError as error:
            raise InputError(
                f"backbone: {name} cannot take a batch of {tuple(example.shape)}. {describe(error)}"
            ) from error
        if not isinstance(features, torch.Tensor) or features.dim() != 2:
            raise InputError(f"backbone: {name} must give a row of features for each sample. End it with nn.Flatten().")
        return backbone.train(), features.shape[1]
