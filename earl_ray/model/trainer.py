"""The one object that learns. Trials, `update` and the estimator all work through it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from earl_ray.architecture.base import Architecture, SampleSet
from earl_ray.errors import InputError
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.bench import Bench
from earl_ray.learn.hardware import training_threads
from earl_ray.learn.inputs import Inputs
from earl_ray.learn.network import Network
from earl_ray.model import held_samples
from earl_ray.model.card import Card
from earl_ray.model.folder import SavedModel, copy_learnt, learnt_tensors
from earl_ray.model.model import Model
from earl_ray.model.unread_cells import known_categories, remarks_on_learnt_rows
from earl_ray.parts.assembly import build_learner
from earl_ray.protocol.stream import Stream, Task
from earl_ray.randomness import Source, generator
from earl_ray.samples.dataset import Samples, take
from earl_ray.settings.catalog import DATASETS, facts_of
from earl_ray.settings.checks import check_method
from earl_ray.settings.declarations import declared_settings
from earl_ray.settings.registry import parts_in_use
from earl_ray.settings.trial import OPTIMIZER_SETTINGS, PATH_SETTINGS, Settings
from earl_ray.trust.assessment import Assessment, assess
from earl_ray.trust.auditor import Auditor
from earl_ray.trust.copies import find_originals
from earl_ray.trust.learnt_samples import LearntSamples


class Trainer:
    """Learns a stream of tasks, from the start or after an `earlier` model, and gives the model that results.

    Its labels are the noisy ones. Of `train`, it may read only the `needed` samples.

    Attributes:
        class_names: The classes, in the order of the logits.
        learner: The method's learner, with its bench and its buffer.
        originals: By sample id, the sample that is learnt in its place. Only a method that skips copies has others.
        learnt_samples: What a method that skips copies knows its samples again by.
    """

    def __init__(
        self,
        architecture: Architecture,
        class_names: Sequence[str],
        train: SampleSet,
        stream: Stream,
        needed: np.ndarray,
        earlier: Model | None = None,
    ) -> None:
        self.architecture = architecture
        self.settings = architecture.settings
        self.class_names = tuple(class_names)
        self.train = train
        self.stream = stream
        self._earlier = earlier
        self._earlier_tasks = earlier.saved.card.tasks if earlier else []
        # An additive method's buffer has all the samples that it has learnt, and it learns them anew.
        self._kept = np.arange(len(earlier.saved.held_samples) if earlier and earlier.is_additive else 0)
        self.originals, self.learnt_samples = self._find_originals()
        self._copies = np.flatnonzero(self.originals != np.arange(len(self.originals)))

        # The task that the preprocessing was fitted to. The learner may not know the later ones.
        self._first_task: int | None = None
        if not earlier:
            first = next(task for task in stream.tasks if len(task.sample_ids)).without(self._copies)
            architecture.fit_preprocessing(train, first.sample_ids, stream.labels[first.sample_ids])
            self._first_task = first.index
        self._inputs = architecture.inputs(train, needed)
        self.learner = self._new_learner(stream.labels, architecture.preprocess)

    @classmethod
    @contextmanager
    def resumed(
        cls,
        model: Model,
        samples: Samples,
        labels: np.ndarray,
        class_names: Sequence[str],
        rows_by_task: Sequence[np.ndarray],
        changes: Mapping[str, Any] | None = None,
        source: str = "the new samples",
        folder: Path | None = None,
        weights: np.ndarray | None = None,
    ) -> Iterator["Trainer"]:
        """One that goes on from a model, which stays as it is. Of the earlier samples, it has only the buffer's.

        Args:
            model: It must have been opened `to_learn`.
            samples: As they were read.
            labels: Their classes, by position in `class_names`.
            class_names: The model's classes, and after them any new ones.
            rows_by_task: The rows of `samples` that make up each new task.
            changes: Settings to train with from now on, such as `epochs` and `lr`.
            source: Names the samples in an error.
            folder: Where images are decoded to, for as long as the context lasts. Unset, a temporary folder.
            weights: Those of `samples`, unless all are 1.
        """
        held = model.saved.held_samples
        settings = _settings_to_resume(model, changes or {}, has_buffer=len(held) > 0)
        saved, old = replace(model.saved, settings=settings), model.architecture
        assert settings.epochs
        tasks = [
            Task(index, np.unique(labels[rows]), len(held) + rows, settings.epochs)
            for index, rows in enumerate(rows_by_task, len(saved.card.tasks))
        ]
        all_weights = np.append(held_samples.weights(held), np.ones(len(labels)) if weights is None else weights)
        stream = Stream(np.append(held["label"].to_numpy(), labels), tasks).weighted(all_weights)
        architecture = saved.architecture(old.code, old.hardware, old.note)
        of_buffer = held_samples.samples(held, saved.card)
        with model.sample_format.stored(of_buffer, samples, source=source, folder=folder) as together:
            yield cls(architecture, class_names, model.sample_set(together), stream, np.arange(len(together)), model)

    @cached_property
    def auditor(self) -> Auditor:
        """The losses that the samples had in training."""
        return Auditor(self.stream)

    @property
    def precision(self) -> str:
        """`fp32` or `bf16`: the arithmetic of its backbone."""
        architecture, settings = self.architecture, self.settings
        return architecture.feature_precision if settings.freeze else architecture.hardware.precision(settings)

    def learn(self, task: Task, first_epoch: int = 0) -> Iterator[Epoch]:
        """Train on one task. After each epoch it yields, and `state_dict` may be taken."""
        if first_epoch == 0 and task.index != self._first_task:
            self.architecture.observe(self.train.samples, task.sample_ids)
        for epoch in self.learner.learn(task.without(self._copies), first_epoch):
            self.auditor.add_epoch(epoch)
            yield epoch
        if (sample_format := self.architecture.sample_format).categorical:
            known = known_categories(sample_format, self.architecture.preprocess, self.learner.predictor)
            for remark in remarks_on_learnt_rows(take(self.train.samples, task.sample_ids), sample_format, known):
                self.architecture.note(remark)

    def learn_through(self, *tasks: Task) -> "Trainer":
        """Train on these tasks, or else on all of its stream, without a pause. Returns itself."""
        with training_threads(self.settings):
            for task in tasks or self.stream.tasks:
                for _ in self.learn(task):
                    pass
        return self

    def take_back(self, new_classes: np.ndarray) -> "Trainer":
        """Unlearn the samples that it was resumed with, and give each of the model's classes its new number.

        It must have been resumed without tasks. Returns itself.
        """
        with training_threads(self.settings):
            self.learner.take_back(np.arange(len(self._kept), len(self.stream.labels)), new_classes)
        return self

    def inputs(self, sample_set: SampleSet) -> Inputs:
        """Samples made ready once, for `evaluate` to be called on them again and again."""
        return self.architecture.inputs(sample_set, np.arange(len(sample_set.samples)))

    def evaluate(self, inputs: Inputs, ids: np.ndarray) -> np.ndarray:
        """The logits for all classes, in the precision and on the workers that it trains with."""
        return self.learner.bench.network.evaluate(self.learner.predictor, inputs, ids)

    def model(self, **provenance: Any) -> Model:
        """A calibrated copy of what it has learnt. `provenance` fills the card's `trial_id` and `faa`.

        A method without leave-one-out predictions trains a second network for it. All workers must call it together.
        """
        architecture, learner, buffer = self.architecture, self.learner, self.learner.buffer
        calibration, clusters = self._assess()
        live = learnt_tensors(architecture.preprocess, learner.predictor)
        tensors = {name: tensor.to("cpu", copy=True) for name, tensor in live.items()}
        tensors |= self.learnt_samples.as_tensors() | (clusters.as_tensors() if clusters else {})
        held = None
        if buffer.size:
            held = held_samples.as_table(buffer, self.stream, self.train.samples, architecture.sample_format)
        card = self._card(calibration=calibration, **provenance)
        saved = SavedModel(card, self.settings, tensors, architecture.weights, held)
        model = Model(saved, architecture.code, architecture.hardware, architecture.note)
        if architecture.code.backbone:
            card.probe_logits = model.reference_logits()
        return model

    def state_dict(self) -> dict[str, Any]:
        """All that training has changed."""
        preprocessing = self.architecture.state_dict()
        return {"learner": self.learner.state_dict(), "audit_losses": self.auditor.losses, **preprocessing}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from where a trainer that was made alike gave its `state_dict`."""
        self.learner.load_state_dict(state["learner"])
        self.auditor.losses.copy_(state["audit_losses"])
        self.architecture.load_state_dict(state)

    def _find_originals(self) -> tuple[np.ndarray, LearntSamples]:
        """Its `originals`, and all the samples that it knows again afterwards."""
        learnt = LearntSamples.from_tensors(self._earlier.saved.tensors if self._earlier else {})
        samples, stream, kept = self.train.samples, self._after_kept(self.stream), self._kept
        # The papers' datasets are learnt as they are published.
        if not (self.architecture.code.recipe.skips_copies and self.settings.has_own_data and self.stream.tasks):
            return np.arange(len(stream.labels)), learnt
        ids = np.concatenate([task.sample_ids for task in stream.tasks])
        hashes = learnt.hashes_of(samples, ids)
        # Kept samples are compared themselves, which finds near copies of them too.
        others = learnt.only(np.arange(0)) if len(kept) else learnt.without_copies()
        originals = find_originals(samples, stream, others, self.architecture.sample_format.table, hashes)
        originals[kept] = kept
        ids, hashes = ids[len(kept) :], hashes[len(kept) :]
        if (is_copy := originals[ids] != ids).any():
            self.architecture.note("Some samples are copies. A ridge model does not count their labels twice.")
        weights = np.where(is_copy, 0, 1 if stream.weights is None else stream.weights[ids])
        return originals, learnt.followed_by(hashes, stream.labels[ids], weights)

    def _after_kept(self, stream: Stream) -> Stream:
        """If it learns kept samples anew: those and the stream's samples, as one first task."""
        if not len(self._kept):
            return stream
        ids = np.concatenate([self._kept, *(task.sample_ids for task in stream.tasks)])
        return replace(stream, tasks=[Task(0, np.unique(stream.labels[ids]), ids, epochs=1)])

    def _refit_preprocessing(self, ids: np.ndarray) -> None:
        self.architecture.refit_preprocessing(self.train, self._inputs, ids, self.stream.labels[ids])

    def _new_learner(self, labels: np.ndarray, preprocess: nn.Module) -> Learner:
        """A learner of these labels. It and `preprocess` get what the earlier model has learnt."""
        architecture, settings, earlier = self.architecture, self.settings, self._earlier
        keys = [len(self._earlier_tasks)] if earlier else []
        seed = int(generator(settings.seed, Source.WEIGHTS, *keys).integers(2**63))
        new_classifier = partial(architecture.classifier, len(self.class_names))
        network = Network(new_classifier(seed), architecture.hardware, architecture.hardware.precision(settings))
        learner = build_learner(
            Bench(settings, architecture.code.recipe, network, self._inputs, labels, new_classifier)
        )
        learner.bench.sample_weights, learner.bench.refit_preprocessing = self.stream.weights, self._refit_preprocessing
        if earlier:
            copy_learnt(earlier.saved, preprocess, learner.predictor)
            learner.know(earlier.seen_classes)
            held_samples.refill(learner.buffer, earlier.saved.held_samples, earlier.saved.card.candidates_seen)
        return learner

    def _train_anew(self, stream: Stream) -> Learner:
        """A second learner that has learnt this part of the stream."""
        learner = self._new_learner(stream.labels, nn.Identity())
        merges_tasks = self.architecture.code.recipe.merges_tasks and not self._earlier
        with training_threads(self.settings):
            for task in [stream.merged()] if merges_tasks else stream.tasks:
                for _ in learner.learn(task):
                    pass
        return learner

    def _assess(self) -> Assessment:
        earlier = None if len(self._kept) else self._earlier
        before = Assessment(earlier.calibration, earlier.clusters) if earlier else Assessment()
        earlier_classes = earlier.seen_classes if earlier else np.zeros(0, np.int64)
        learnt = self._after_kept(self.stream.without(self._copies))
        if not learnt.tasks:
            return before
        return assess(
            self.architecture, self.learner, learnt, self.train.samples, self._train_anew, before, earlier_classes
        )

    def _card(self, **fields: Any) -> Card:
        self.learner.bench.check_exportable()
        architecture, settings, recipe = self.architecture, self.settings, self.architecture.code.recipe
        parts = parts_in_use(recipe, settings.flat())
        of_built_in_parts = {name for part in parts for name in declared_settings(part.settings)}
        return Card(
            class_names=list(self.class_names),
            tasks=[*self._earlier_tasks, *(task.classes.tolist() for task in self.stream.tasks)],
            preprocessing=architecture.sample_format,  # type: ignore[arg-type]
            # Paths would name the user's folders to whoever gets the export.
            settings={**settings.flat(), **dict.fromkeys((*PATH_SETTINGS, "clip_model"))},
            own_settings=[name for name in settings.own if name not in of_built_in_parts],
            base_method=recipe.base,
            weights_revision=architecture.weights.revision if architecture.weights else None,
            feature_precision="bf16" if settings.freeze and architecture.feature_precision == "bf16" else "fp32",
            candidates_seen=self.learner.buffer.candidates_seen,
            class_weights=self._earlier.saved.card.class_weights if self._earlier else None,
            **fields,
        )


def _settings_to_resume(model: Model, changes: Mapping[str, Any], has_buffer: bool) -> Settings:
    """The model's own with these changes. Refuses to go on learning where that would fail or forget."""
    old, recipe = model.settings, model.architecture.code.recipe
    shortest = min(facts_of(old.dataset).task_epochs, default=None)
    settings = replace(old, **{"epochs": old.epochs or shortest, "workers": 1, **changes})
    if not recipe.takes_gradient_steps and (unused := sorted(changes.keys() & {"epochs", *OPTIMIZER_SETTINGS})):
        raise InputError(f"{unused[0]}: {settings.method} learns in one pass, with no optimizer. Leave it unset.")
    if not recipe.updatable:
        raise InputError(f"{settings.method} keeps more than an export holds, so it cannot be updated. earl can.")
    needs_buffer = recipe.needs_buffer_on_fixed_features or not settings.has_fixed_features
    lacks_sums = recipe.private_tensors and not any(
        model.saved.tensor(each).numel() for each in model.saved.private_tensors
    )
    if lacks_sums or (settings.buffer_size and needs_buffer and not has_buffer):
        raise InputError(
            "The model was exported without its buffer, so an update would forget the old classes. "
            "Export it with its buffer."
        )
    check_method(settings, replace(DATASETS["custom"], kind=model.sample_format.kind), recipe)
    return settings
