"""A trained model. It predicts and is saved, and never changes. A `Trainer` makes it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn

from earl_ray.architecture import Architecture
from earl_ray.architecture.base import Note, SampleSet
from earl_ray.backbones import Classifier
from earl_ray.errors import InputError
from earl_ray.learn.hardware import Hardware
from earl_ray.model.class_weights import WeighClasses
from earl_ray.model.folder import SavedModel, copy_learnt, read_folder
from earl_ray.model.unread_cells import KnownCategories, known_categories, remarks_on_rows
from earl_ray.samples.dataset import Samples
from earl_ray.settings.backbones import is_user_code
from earl_ray.settings.checks import check_additive
from earl_ray.settings.usercode import TrialCode, find_user_code, loaded_code
from earl_ray.tables.categories import CategoryColumn
from earl_ray.trust.calibration import calibrated
from earl_ray.trust.novelty import Clusters

# Samples in one pass of the network.
_PREDICTION_CHUNK = 64
# The same, where only a few linear layers run.
_DENSE_CHUNK = 1024
# For the logits that check a user's backbone: above the rounding of other hardware, and far below a change of code.
_REFERENCE_TOLERANCE = 1e-3


class Classified(NamedTuple):
    """What a model makes of some samples."""

    # Of the true class, by sample and class.
    probabilities: np.ndarray
    # Higher is less like anything learnt, and 99% of the training samples are below 1. NaN without `clusters`.
    novelty: np.ndarray


class Model:
    """A classifier of stored samples.

    Attributes:
        saved: All that it consists of, which is what an export holds.
        class_names: The classes, in the order of the logits.
        seen_classes: The classes of all its tasks, in ascending order. It predicts no others.
        calibration: None for a model of format 1, or of one class.
        clusters: What novelty is measured from. None for a model of format 1, or of a handful of samples.
        caches_features: Whether a frozen encoder's features are kept in the machine's cache.
    """

    def __init__(
        self, saved: SavedModel, code: TrialCode, hardware: Hardware | None = None, note: Note = lambda text: None
    ) -> None:
        card = saved.card
        self.saved = saved
        self.settings = saved.settings
        self.sample_format = card.preprocessing
        self.class_names = tuple(card.class_names)
        self.seen_classes = np.array(card.seen, np.int64)
        self.calibration = card.calibration
        self.clusters = Clusters.from_tensors(saved.tensors)
        self.caches_features = False
        self._code, self._hardware, self._note = code, hardware, note
        if card.probe_logits:
            self._check_users_backbone(card.probe_logits)

    @classmethod
    @contextmanager
    def opened(
        cls,
        source: Path | SavedModel,
        *,
        to_learn: bool = False,
        hardware: Hardware | None = None,
        note: Note = lambda text: None,
    ) -> Iterator["Model"]:
        """A saved model, or the one in an export's folder, while the user's code that it needs stays importable.

        That code is looked for in the working directory and on Python's path, never in the folder. A user's method is
        needed only `to_learn`.
        """
        saved = read_folder(source) if isinstance(source, Path) else source
        needed = {"backbone": saved.settings.backbone, "method": saved.settings.method if to_learn else ""}
        user_code = [find_user_code(name, value, [Path()]) for name, value in needed.items() if is_user_code(value)]
        with loaded_code(saved.card.built_in_method, user_code) as code:
            yield cls(saved, code, hardware, note)

    @cached_property
    def architecture(self) -> Architecture:
        """Made at first use, since choosing a device starts CUDA, and a server may load a model before it forks."""
        return self.saved.architecture(self._code, self._hardware or Hardware(), self._note)

    def of(self, saved: SavedModel) -> "Model":
        """Another state of the same model, with the same code and hardware."""
        model = Model(saved, self._code, self._hardware, self._note)
        model.caches_features = self.caches_features
        return model

    @property
    def is_additive(self) -> bool:
        """Whether its method keeps sums over the samples, which can be weighted, subtracted and merged."""
        return self._code.recipe.is_additive

    @property
    def takes_new_columns(self) -> bool:
        """Whether an update can add a table's columns to its inputs. Formats 1 and 2 have no fixed schema."""
        schema = self.sample_format.table
        has_columns = any(each.is_fixed for each in schema.value_columns) and not schema.sparse_column
        return self.is_additive and has_columns

    def check_additive(self, action: str) -> None:
        """Raise an InputError unless it `is_additive`."""
        check_additive(self._code.recipe, self.settings.method, action)

    def classify(self, samples: Samples) -> Classified:
        """The class probabilities and the novelty of stored samples, from one pass."""
        outputs = self._apply(self._logits_and_novelty, samples)
        return Classified(self._probabilities(outputs[:, :-1]), outputs[:, -1].astype(np.float64))

    def probabilities(self, samples: Samples) -> np.ndarray:
        """For each stored sample, the probability that each of `class_names` is its true class.

        Any class weights multiply these.
        """
        return self._probabilities(self.logits(samples))

    def predict(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """Each stored sample's likeliest class, and its probability."""
        probabilities = self.probabilities(samples)
        return probabilities.argmax(1), probabilities.max(1)

    def logits(self, samples: Samples) -> np.ndarray:
        """The network's own outputs for stored samples, before calibration."""
        network, sample_set = self._network_to_predict, self.sample_set(samples)
        if sample_set.identity is None:
            return self._apply(network, samples)
        ids = np.arange(len(samples))
        after_encoder = nn.Sequential(*list(network)[1:])
        return self.architecture.inputs(sample_set, ids).apply(after_encoder, ids, _DENSE_CHUNK)

    def embed(self, samples: Samples) -> np.ndarray:
        """The features that the head gets for each stored sample."""
        *before_classifier, classifier, _ = self.network
        return self._apply(nn.Sequential(*before_classifier, classifier.get_submodule("features")), samples)

    def reference_logits(self) -> list[float]:
        """The logits of one fixed input. They show whether a user's backbone still computes what it did."""
        # A GPU's convolutions round to TF32, which can move the logits as far as a change of code would.
        network = self._whole_network(self._on_cpu, deepcopy(self._predictor))
        example = self._on_cpu.stored_inputs(self.sample_format.examples(1)).fetch(np.arange(1))
        return network(example)[0, self.seen_classes].tolist()

    def remarks_on(self, samples: Samples) -> list[str]:
        """Sentences on what it cannot see of new samples: unknown categories, empty columns, and what a limit cuts."""
        return [*remarks_on_rows(samples, self.sample_format, self.known_categories), *self.architecture.cuts(samples)]

    @cached_property
    def known_categories(self) -> KnownCategories:
        """By the position of a stored value, the codes that it has learnt."""
        return known_categories(self.sample_format, self.network) if self.sample_format.categorical else {}

    def knows_category(self, name: str, word: str) -> bool:
        """Whether it has learnt this word as a category of the column with this plain name."""
        for position, codes in self.known_categories.items():
            column = self.sample_format.table.value_columns[position]
            if column.name == name and isinstance(column, CategoryColumn):
                return column.code(word) in codes
        return False

    def sample_set(self, samples: Samples) -> SampleSet:
        """The samples, with a name for their features if those are to be cached."""
        is_cached = self.caches_features and self.settings.reads_features
        return SampleSet.cached(samples) if is_cached else SampleSet(samples)

    @cached_property
    def network(self) -> nn.Sequential:
        """From stored samples or tokens to logits, in evaluation mode.

        It computes in fp32, except that a frozen encoder has the architecture's `feature_precision`.
        """
        return self._whole_network(self.architecture, self._predictor)

    @cached_property
    def _on_cpu(self) -> Architecture:
        return self.saved.architecture(self._code, Hardware(torch.device("cpu")), self._note)

    @cached_property
    def _predictor(self) -> Classifier:
        """Without its learnt values. A user's backbone is built here once, while its code is importable."""
        classifier = self._on_cpu.classifier(len(self.class_names), seed=0)
        return self._code.recipe.predictor(classifier, self.settings)

    def _probabilities(self, logits: np.ndarray) -> np.ndarray:
        probabilities = calibrated(logits, self.calibration)
        if not self.saved.card.class_weights:
            return probabilities
        return WeighClasses(self.saved.card)(torch.from_numpy(probabilities).log()).exp().numpy()

    def _whole_network(self, architecture: Architecture, predictor: Classifier) -> nn.Sequential:
        copy_learnt(self.saved, architecture.preprocess, predictor)
        network = architecture.whole_network(predictor).append(_OnlySeen(len(self.class_names), self.seen_classes))
        return network.to(architecture.device).eval().requires_grad_(False)

    @cached_property
    def _network_to_predict(self) -> nn.Sequential:
        # A user's backbone may not run in double precision.
        in_double = self.architecture.predicts_in_double and not self.architecture.code.backbone
        return deepcopy(self.network).double() if in_double else self.network

    def _logits_and_novelty(self, stored: torch.Tensor) -> torch.Tensor:
        """The logits of a batch, with its novelty as a last column."""
        architecture = self.architecture
        *before_classifier, classifier, only_seen = self._network_to_predict
        inputs = stored
        for stage in before_classifier:
            inputs = stage(inputs)
        features = classifier.get_submodule("features")(inputs)
        logits = only_seen(classifier.head(features))  # type: ignore[operator]
        novelty = torch.full((len(stored),), torch.nan)
        if self.clusters:
            at_depth = {"stored": stored, "inputs": inputs, "features": features}[architecture.novelty_depth]
            novelty = self.clusters.novelty(architecture.novelty_vectors(at_depth), architecture.novelty_categories)
        return torch.cat([logits, novelty.to(logits)[:, None]], 1)

    def _check_users_backbone(self, expected: list[float]) -> None:
        if not np.allclose(expected, self.reference_logits(), _REFERENCE_TOLERANCE, _REFERENCE_TOLERANCE):
            raise InputError(
                f"backbone: the code of {self.settings.backbone} no longer computes what this model was trained with. "
                "Go back to the code as it was then."
            )

    def _apply(self, function: Callable[[torch.Tensor], torch.Tensor], samples: Samples) -> np.ndarray:
        chunk = _DENSE_CHUNK if self.settings.is_dense and not self.settings.freeze else _PREDICTION_CHUNK
        return self.architecture.stored_inputs(samples).apply(function, np.arange(len(samples)), chunk)


class _OnlySeen(nn.Module):
    """Gives a class that was in no task the logit minus infinity."""

    mask: torch.Tensor

    def __init__(self, classes: int, seen: np.ndarray) -> None:
        super().__init__()
        mask = torch.full((classes,), -torch.inf).index_fill(0, torch.from_numpy(seen), 0)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return logits + self.mask
