"""The one object that learns. Trials, `update`, `predict` and `export` all work through it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from earl_ray.cache.weights import Weights
from earl_ray.errors import InputError
from earl_ray.files.reading import reading
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.bench import Bench
from earl_ray.learn.hardware import Hardware, training_threads
from earl_ray.learn.inputs import Inputs
from earl_ray.learn.network import Network
from earl_ray.model import held_samples
from earl_ray.model.architecture import Architecture
from earl_ray.model.assessment import Assessment, assess, logits_and_novelty
from earl_ray.model.copies import LearntSamples, find_copies
from earl_ray.model.features import Note, SampleSet
from earl_ray.model.folder import SavedModel, copy_learnt, read_folder
from earl_ray.model.learners import build_learner
from earl_ray.model.samples import random_samples, stored
from earl_ray.model.snapshot import snapshot
from earl_ray.model.update_settings import settings_for_update
from earl_ray.protocol.stream import Stream, Task
from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Samples
from earl_ray.settings.backbones import is_user_code
from earl_ray.settings.trial import Settings
from earl_ray.settings.usercode import TrialCode, find_user_code, loaded_code
from earl_ray.store.card import Preprocessing
from earl_ray.trust.audit import Auditor
from earl_ray.trust.calibration import calibrated
from earl_ray.trust.novelty import Clusters

# Samples in one pass of `predict`.
_PREDICTION_CHUNK = 64
# The same, where only a few linear layers run.
_DENSE_CHUNK = 1024
# For the logits that check a user's backbone: above the rounding of other hardware, and far below a change of code.
_PROBE_TOLERANCE = 1e-3


class Classified(NamedTuple):
    """What a model makes of some samples."""

    # Of the true class, by sample and class.
    probabilities: np.ndarray
    # Higher is less like anything learnt, and 99% of the training samples are below 1. NaN for a model of format 1.
    novelty: np.ndarray


class Model:
    """A classifier that learns task by task, with all that its method keeps.

    A new model gets its training samples from `start`, and one that has learnt or was loaded gets more from `grow`.
    `learn` then trains on each task. Its labels are the noisy ones, and it never sees test data until it is asked to
    predict it.

    Attributes:
        class_names: The classes, in the order of the logits.
        tasks: The classes of each task that it has been given, by their numbers.
        caches_features: Whether `grow` and `logits` keep a frozen encoder's features in the machine's cache.
        learnt_samples: What a method that skips copies knows its samples again by.
        train: While it has a learner, the samples that `start` or the latest `grow` gave it.
        auditor: While it has a learner, the losses that those samples had in training.
    """

    def __init__(
        self,
        settings: Settings,
        code: TrialCode,
        sample_format: Preprocessing,
        class_names: Sequence[str],
        weights: Weights | None = None,
        hardware: Hardware | None = None,
        note: Note = lambda text: None,
    ) -> None:
        self.hardware = hardware or Hardware()
        self.architecture = Architecture(
            settings,
            code,
            sample_format,
            weights,
            self.hardware.device,
            note,
            self.hardware.backbone_precision(settings),
        )
        self.class_names = tuple(class_names)
        self.tasks: list[list[int]] = []
        self.caches_features = False
        self.learnt_samples = LearntSamples()
        # A loaded model has only `_saved`. `start` and `grow` replace that by a learner.
        self._saved: SavedModel | None = None
        self._learner: Learner | None = None
        self._whole_network: nn.Sequential | None = None
        # A whole network, and its copy in double precision.
        self._in_double: tuple[nn.Sequential, nn.Sequential] | None = None
        # The task that `start` fitted the preprocessing to.
        self._first_task: int | None = None
        # The training samples that it does not learn, because they are copies of others.
        self._copies = np.zeros(0, np.int64)
        # Only while it has a learner: makes the assessment, which is None whenever learning has outdated it.
        self._assess: Callable[[], Assessment] | None = None
        self._assessment: Assessment | None = Assessment()

    @classmethod
    @contextmanager
    def opened(
        cls, folder: Path, *, to_learn: bool = False, hardware: Hardware | None = None, note: Note = lambda text: None
    ) -> Iterator["Model"]:
        """The model in an export's folder, for as long as the user's code that it needs stays importable.

        That code is looked for in the working directory and on Python's path, never in the folder. A user's method is
        needed only `to_learn`.
        """
        with cls.restored(read_folder(folder), to_learn=to_learn, hardware=hardware, note=note) as model:
            yield model

    @classmethod
    @contextmanager
    def restored(
        cls,
        saved: SavedModel,
        *,
        to_learn: bool = False,
        hardware: Hardware | None = None,
        note: Note = lambda text: None,
    ) -> Iterator["Model"]:
        """As `opened`, for a model that has been read."""
        settings = saved.settings
        needed = {"backbone": settings.backbone, "method": settings.method if to_learn else ""}
        user_code = [find_user_code(name, value, [Path()]) for name, value in needed.items() if is_user_code(value)]
        with loaded_code(saved.card.built_in_method, user_code) as code:
            yield cls.from_saved(saved, code, hardware, note)

    @classmethod
    def from_saved(
        cls, saved: SavedModel, code: TrialCode, hardware: Hardware | None = None, note: Note = lambda text: None
    ) -> "Model":
        """A model that predicts as the saved one did, and can `grow`."""
        card = saved.card
        model = cls(saved.settings, code, card.preprocessing, card.class_names, saved.weights, hardware, note)
        model.tasks = list(card.tasks)
        model._saved = saved
        model.learnt_samples = LearntSamples.from_tensors(saved.tensors)
        if card.feature_precision == "fp32":
            # Its head has learnt from such features, whatever this machine is capable of.
            model.architecture.feature_precision = "fp32"
        model._assessment = Assessment(card.calibration, Clusters.from_tensors(saved.tensors))
        model.architecture.shape_preprocessing(saved)
        if card.probe_logits and not np.allclose(card.probe_logits, model._probe(), _PROBE_TOLERANCE, _PROBE_TOLERANCE):
            raise InputError(
                f"backbone: the code of {saved.settings.backbone} no longer computes what this model was trained with. "
                "Go back to the code as it was then."
            )
        return model

    @property
    def settings(self) -> Settings:
        """Those of the trial that made it, with any changes given to `grow`."""
        return self.architecture.settings

    @property
    def precision(self) -> str:
        """`fp32` or `bf16`: the arithmetic of its backbone while it learns."""
        return self.architecture.feature_precision if self.settings.freeze else self.hardware.precision(self.settings)

    @property
    def seen_classes(self) -> np.ndarray:
        """The classes of all its tasks, in ascending order. It predicts no others."""
        return np.array(sorted({label for task in self.tasks for label in task}), np.int64)

    @property
    def learner(self) -> Learner:
        """The method's learner, with its bench and its buffer."""
        if self._learner is None:
            raise RuntimeError("The model has no training samples. Call start or grow first.")
        return self._learner

    def start(self, train: SampleSet, stream: Stream, needed: np.ndarray) -> None:
        """Build the networks for these samples and tasks. Only the `needed` samples may ever be read."""
        self._set_copies_aside(train.samples, stream)
        # The learner may not know the later tasks.
        first = next(task for task in stream.tasks if len(task.sample_ids)).without(self._copies)
        self.architecture.fit_preprocessing(train, first.sample_ids, stream.labels[first.sample_ids])
        self._first_task = first.index
        self._build_learner(train, stream, needed, generator(self.settings.seed, Source.WEIGHTS))

    def grow(
        self,
        samples: Samples,
        labels: np.ndarray,
        class_names: Sequence[str],
        rows_by_task: Sequence[np.ndarray],
        scratch: Path,
        changes: Mapping[str, Any] | None = None,
        source: str = "the new samples",
    ) -> list[Task]:
        """Take new samples, and return their tasks for `learn`. Of the earlier samples, only the buffer's remain.

        Args:
            samples: As they were read. Images are decoded into the file `scratch`, which must outlast the learning.
            labels: Their classes, by position in `class_names`.
            class_names: The model's classes, and after them any new ones.
            rows_by_task: The rows of `samples` that make up each new task.
            changes: Settings to train with from now on, such as `epochs` and `lr`.
            source: Names the samples in an error.
        """
        saved = self.saved()
        held = saved.held_samples()
        self.architecture.settings = settings_for_update(self.architecture, changes or {}, has_buffer=len(held) > 0)
        with reading(f"Cannot read {source}"):
            together = stored([held_samples.samples(held, saved.card), samples], saved.card.preprocessing, scratch)
        assert self.settings.epochs
        tasks = [
            Task(index, np.unique(labels[rows]), len(held) + rows, self.settings.epochs)
            for index, rows in enumerate(rows_by_task, len(self.tasks))
        ]
        stream = Stream(np.concatenate([held["label"].to_numpy(), labels]), tasks)

        known_classes = self.seen_classes

        def restore(learner: Learner, preprocess: nn.Module) -> None:
            copy_learnt(saved, preprocess, learner.predictor)
            learner.know(known_classes)
            held_samples.refill(learner.buffer, held, saved.card.candidates_seen)

        random = generator(self.settings.seed, Source.WEIGHTS, len(self.tasks))
        self.class_names = tuple(class_names)
        self._set_copies_aside(together, stream)
        self._build_learner(self._sample_set(together), stream, np.arange(len(together)), random, restore)
        return tasks

    def learn(self, task: Task, first_epoch: int = 0) -> Iterator[Epoch]:
        """Train on one task. After each epoch it yields, and `state_dict` may be taken."""
        if first_epoch == 0 and task.index != self._first_task:
            self.architecture.observe(self.train.samples, task.sample_ids)
        for epoch in self.learner.learn(task.without(self._copies), first_epoch):
            self.auditor.add_epoch(epoch)
            self._whole_network = self._assessment = None
            yield epoch

    def inputs(self, sample_set: SampleSet) -> Inputs:
        """Samples made ready once, for `evaluate` to be called on them again and again."""
        return self.architecture.inputs(sample_set, np.arange(len(sample_set.samples)))

    def evaluate(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        """The logits for all classes, in the precision and on the workers that it trains with."""
        return self.learner.bench.network.evaluate(self.learner.predictor, inputs, ids)

    def assess(self) -> Assessment:
        """Calibrate what it has learnt, unless that is done. Saving and predicting do this when they need it.

        A method without leave-one-out predictions trains a second model for it. All workers must call it together.
        """
        if self._assessment is None:
            assert self._assess
            self._assessment = self._assess()
        return self._assessment

    def classify(self, samples: Samples) -> Classified:
        """The class probabilities and the novelty of stored samples, from one pass."""
        calibration, clusters = self.assess()
        outputs = self._apply(
            partial(logits_and_novelty, self.architecture, self._network_to_predict(), clusters), samples
        )
        return Classified(calibrated(outputs[:, :-1], calibration), outputs[:, -1].astype(np.float64))

    def probabilities(self, samples: Samples) -> np.ndarray:
        """For each stored sample, the probability that each of `class_names` is its true class."""
        return calibrated(self.logits(samples), self.assess().calibration)

    def novelty(self, samples: Samples) -> np.ndarray:
        """How unlike the training samples each stored sample is. See `Classified`."""
        return self.classify(samples).novelty

    def predict(self, samples: Samples) -> tuple[np.ndarray, np.ndarray]:
        """Each stored sample's likeliest class, and its probability."""
        probabilities = self.probabilities(samples)
        return probabilities.argmax(1), probabilities.max(1)

    def logits(self, samples: Samples) -> np.ndarray:
        """The network's own outputs for stored samples, before calibration."""
        network, sample_set = self._network_to_predict(), self._sample_set(samples)
        if sample_set.identity is None:
            return self._apply(network, samples)
        after_encoder = nn.Sequential(*list(network)[1:])
        return self.inputs(sample_set).apply(after_encoder, np.arange(len(samples)), _DENSE_CHUNK)

    def embed(self, samples: Samples) -> np.ndarray:
        """The features that the head gets for each stored sample."""
        *before_classifier, classifier, _ = self.whole_network()
        return self._apply(nn.Sequential(*before_classifier, classifier.get_submodule("features")), samples)

    def whole_network(self) -> nn.Sequential:
        """A copy that stands alone, from stored samples or tokens to logits, in evaluation mode.

        It computes in fp32, except that a frozen encoder has the architecture's `feature_precision`.
        """
        if self._whole_network is None:
            architecture, head = self.architecture, self.architecture.code.recipe.head
            classifier = architecture.classifier(len(self.class_names), seed=0)
            predictor = head.build(classifier, self.settings) if head else classifier
            copy_learnt(self._saved or self._snapshot(), architecture.preprocess, predictor)
            network = architecture.whole_network(predictor).append(_OnlySeen(len(self.class_names), self.seen_classes))
            self._whole_network = network.to(self.hardware.device).eval().requires_grad_(False)
        return self._whole_network

    def saved(self, **provenance: Any) -> SavedModel:
        """What an export holds of it. `provenance` fills the card's `trial_id` and `faa`."""
        if self._saved:
            return self._saved
        probe_logits = self._probe().tolist() if self.architecture.code.backbone else None
        calibration, clusters = self.assess()
        saved = self._snapshot(probe_logits=probe_logits, calibration=calibration, **provenance)
        summaries = self.learnt_samples.as_tensors() | (clusters.as_tensors() if clusters else {})
        return replace(saved, tensors=saved.tensors | summaries)

    def release_samples(self) -> None:
        """Keep only what an export would hold, so that the training samples may go. `grow` takes new ones."""
        self._saved = self.saved()
        self._learner = self._assess = None
        self.train = SampleSet(np.empty(0))

    def state_dict(self) -> dict[str, Any]:
        """All that training has changed since `start`."""
        state = {"learner": self.learner.state_dict(), "audit_losses": self.auditor.losses}
        if table_inputs := self.architecture.table_inputs:
            state["table_inputs"] = dict(table_inputs.state_dict())
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """After the same `start`, go on from where `state_dict` was taken."""
        self.learner.load_state_dict(state["learner"])
        self.auditor.losses.copy_(state["audit_losses"])
        if table_inputs := self.architecture.table_inputs:
            table_inputs.load_state_dict(state["table_inputs"])
        self._whole_network = self._assessment = None

    def _set_copies_aside(self, samples: Samples, stream: Stream) -> None:
        # The papers' datasets are learnt as they are published.
        if not (self.architecture.code.recipe.skips_copies and self.settings.dataset == "custom"):
            return
        self._copies, self.learnt_samples = find_copies(samples, stream, len(self.class_names), self.learnt_samples)
        if len(self._copies):
            self.architecture.note("Some samples are copies. A ridge model does not count their labels twice.")

    def _build_learner(
        self,
        train: SampleSet,
        stream: Stream,
        needed: np.ndarray,
        random: np.random.Generator,
        restore: Callable[[Learner, nn.Module], None] | None = None,
    ) -> None:
        """`restore` gives a new learner, and the stage before it, what the model has learnt so far."""
        architecture, settings, recipe = self.architecture, self.settings, self.architecture.code.recipe
        inputs = architecture.inputs(train, needed)
        new_classifier = partial(architecture.classifier, len(self.class_names))
        seed = int(random.integers(2**63))

        def new_learner(labels: np.ndarray, preprocess: nn.Module) -> Learner:
            network = Network(new_classifier(seed), self.hardware, self.hardware.precision(settings))
            learner = build_learner(Bench(settings, recipe, network, inputs, labels, new_classifier))
            if restore:
                restore(learner, preprocess)
            return learner

        def train_anew(other: Stream) -> Learner:
            learner = new_learner(other.labels, nn.Identity())
            with training_threads(settings):
                for task in [other.merged()] if recipe.merges_tasks and not restore else other.tasks:
                    for _ in learner.learn(task):
                        pass
            return learner

        earlier = self.assess()
        self._learner = new_learner(stream.labels, architecture.preprocess)
        learnt = stream.without(self._copies)
        self._assess = partial(
            assess, architecture, self._learner, learnt, train.samples, train_anew, earlier, self.seen_classes
        )
        self.auditor = Auditor(stream)
        self.train = train
        self._saved = self._whole_network = self._assessment = None
        self.tasks = [*self.tasks, *(task.classes.tolist() for task in stream.tasks)]

    def _snapshot(self, **card_fields: Any) -> SavedModel:
        samples = self.train.samples
        return snapshot(self.architecture, self.learner, samples, self.class_names, self.tasks, **card_fields)

    def _network_to_predict(self) -> nn.Sequential:
        """For a table, in double precision. A row's result then does not depend on the rows that come with it."""
        network, architecture = self.whole_network(), self.architecture
        if architecture.sample_format.kind != "numbers" or architecture.code.backbone:
            return network
        if self._in_double is None or self._in_double[0] is not network:
            self._in_double = network, deepcopy(network).double()
        return self._in_double[1]

    def _probe(self) -> np.ndarray:
        """The logits of one fixed input. They show whether a user's backbone still computes what it did."""
        return self.logits(random_samples(self.architecture.sample_format, 1))[0, self.seen_classes]

    def _apply(self, function: Callable[[torch.Tensor], torch.Tensor], samples: Samples) -> np.ndarray:
        chunk = _DENSE_CHUNK if self.settings.is_dense and not self.settings.freeze else _PREDICTION_CHUNK
        return self.architecture.stored_inputs(samples).apply(function, np.arange(len(samples)), chunk)

    def _sample_set(self, samples: Samples) -> SampleSet:
        is_cached = self.caches_features and self.settings.reads_features
        return SampleSet.cached(samples) if is_cached else SampleSet(samples)


class _OnlySeen(nn.Module):
    """Gives a class that was in no task the logit minus infinity."""

    mask: torch.Tensor

    def __init__(self, classes: int, seen: np.ndarray) -> None:
        super().__init__()
        mask = torch.full((classes,), -torch.inf).index_fill(0, torch.from_numpy(seen), 0)
        self.register_buffer("mask", mask, persistent=False)

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return logits + self.mask
