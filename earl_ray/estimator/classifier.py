"""`earl_ray.ContinualClassifier`."""

import logging
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state

from earl_ray.datasets.assets import AssetLoader
from earl_ray.datasets.classes import with_new_classes
from earl_ray.errors import InputError
from earl_ray.estimator.inputs import (
    CANNOT_READ,
    NAME,
    GivenTable,
    first_samples,
    later_samples,
    read_given,
    sparse_parts,
    with_columns_of,
)
from earl_ray.estimator.labels import (
    GivenLabels,
    check_one_for_each,
    class_names_of,
    label_type_of,
    one_for_each,
    read_given_labels,
    typed_classes,
)
from earl_ray.estimator.learning import checked_settings, first_trainer, taught
from earl_ray.estimator.weights import read_class_weights, read_sample_weights, weighted
from earl_ray.files.reading import reading
from earl_ray.model.audit import audit_labels, audit_learnt_labels, to_be_checked
from earl_ray.model.card import CallerFormat
from earl_ray.model.export import write_export
from earl_ray.model.folder import read_folder
from earl_ray.model.model import Model
from earl_ray.model.revisions import (
    dropped,
    forgotten,
    ignoring,
    new_columns_in_words,
    renamed,
    with_class_weights,
    with_schema,
)
from earl_ray.model.staging import new_folder
from earl_ray.model.unread_cells import remarks_on_learnt_rows
from earl_ray.plurals import listed
from earl_ray.samples.dataset import Samples
from earl_ray.samples.identity import sample_hashes
from earl_ray.settings.data_options import COLUMN_SETTINGS, DataOptions
from earl_ray.settings.search import Values
from earl_ray.tables.inference import omission_warning

# The settings that may change from one `partial_fit` to the next.
_MAY_CHANGE = ("epochs", "batch_size", "lr", "seed", "ignore")
# If the model has learnt over this share of some samples, it may just repeat their labels, and cannot judge them.
_MOSTLY = 0.5


class ContinualClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that learns batch after batch, from labels of which some are wrong.

    `X` is a data frame as it is, with categories, dates, text and missing values, or an array, a list of texts, or
    images as arrays, Pillow images or paths. The classifier needs no Ray and no store.

    Args:
        method: The continual learning method. By default it is the one that the commands choose for such data.
        backbone: The network. By default it follows from the kind of input.
        text_column: The name or names of columns to read as text.
        image_column: The name of the column with the paths of images.
        categorical: The name or names of columns to read as categories.
        ignore: The name or names of columns to leave out.
        class_weight: What each class's probability is multiplied by, as a dict by class. With "balanced", that is the
            inverse of the class's share of the labels so far.
        random_state: Fixes every draw. None is the same as 0, so a fit can always be repeated.
        **settings: Any other setting of a method or a backbone, such as `buffer_size` or `epochs`.

    Attributes:
        classes_: The labels so far, sorted. They name the columns of `predict_proba`.
        columns_: For each column that is an input, what it is read as: number, category, date, time, text or image.
        settings_: Every setting in use, with the defaults filled in.
        n_features_in_: The number of columns of a table.
        feature_names_in_: Their names, if they had any.

    Example:
        model = ContinualClassifier().fit(march.drop(columns="label"), march["label"])
        suspects = model.audit(april.drop(columns="label"), april["label"])
        model.partial_fit(april.drop(columns="label"), april["label"])
        model.save("pump_model")
    """

    # By these, an audit knows the samples that a method without a record of its own has learnt.
    _learnt_hashes = np.zeros(0, np.int64)

    def __init__(
        self,
        *,
        method: str | None = None,
        backbone: str | None = None,
        text_column: str | Sequence[str] | None = None,
        image_column: str | None = None,
        categorical: str | Sequence[str] | None = None,
        ignore: str | Sequence[str] | None = None,
        class_weight: Mapping[Any, float] | str | None = None,
        random_state: int | np.random.RandomState | None = None,
        **settings: Any,
    ) -> None:
        self.method = method
        self.backbone = backbone
        self.text_column = text_column
        self.image_column = image_column
        self.categorical = categorical
        self.ignore = ignore
        self.class_weight = class_weight
        self.random_state = random_state
        self._settings = settings

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Forget anything learnt before, and learn these samples as the first task.

        Only the ratios of the weights matter, and a sample of weight 0 is not learnt. Only ridge takes them.
        """
        return self._fit(X, y, None, sample_weight)

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn these samples as one more task. They may have new classes, new categories and, for ridge, new columns.

        `classes` is never needed. Classes that it announces have probability 0 until they arrive.
        """
        if not self.__sklearn_is_fitted__():
            return self._fit(X, y, classes, sample_weight)
        if parts := sparse_parts(X):
            return self._learn_in_parts(parts, y, classes, sample_weight, type(self).partial_fit)
        settings = self._checked_settings(_loader())
        changes = self._changes(settings)
        earlier = ignoring(self._model, changes.pop("ignore", None))
        class_weights = read_class_weights(self.class_weight, earlier.class_names)
        given, labels = read_given(X), read_given_labels(y).named_as(earlier.class_names)
        samples, (schema, left_out) = later_samples(given, earlier, self._format, labels)
        samples, labels, weights = weighted(samples, labels, sample_weight)
        names = _all_class_names(earlier.class_names, labels, classes)
        typed_classes(names, self._format.label_type)  # Refuses labels of another type.
        _warn(omission_warning(left_out))
        added, earlier = new_columns_in_words(earlier, schema), with_schema(earlier, schema)
        model = taught(earlier, samples, labels.numbers_among(names), names, changes, weights)
        _warn_of([added] if added else [])
        _warn_of(earlier.remarks_on(samples))
        _warn_of(remarks_on_learnt_rows(samples, model.sample_format, model.known_categories))
        self._keep(_weighing(model, class_weights), with_columns_of(given, self._format, schema), settings)
        self._learnt_hashes = np.append(self._learnt_hashes, self._unrecorded_hashes(samples))
        return self

    def forget(self, X: Any, y: Any) -> Self:
        """Take back these samples, with the labels that they were learnt with. Only ridge can.

        If any of them was not learnt, nothing changes. To correct a label, forget its sample and learn it again.
        """
        self._check_fitted()
        self._model.check_additive("forget samples")
        labels = read_given_labels(y).named_as(self._model.class_names)
        samples = later_samples(read_given(X), self._model, self._format)[0]
        check_one_for_each(labels, samples)
        return self._keep_revised(forgotten(self._model, samples, labels.numbers_among(self._model.class_names), NAME))

    def rename_classes(self, new_names: Mapping[Any, Any]) -> Self:
        """Rename these classes, all at once. Those that end with the same name are merged, which only ridge can do."""
        self._check_fitted()
        if not isinstance(new_names, Mapping):
            raise InputError("rename_classes takes a dict from old names to new ones.")
        old, new = class_names_of(list(new_names), self._model.class_names), class_names_of([*new_names.values()], ())
        return self._keep_revised(renamed(self._model, dict(zip(old, new, strict=True))))

    def drop_classes(self, classes: Any) -> Self:
        """Remove this class, or these. Another method than ridge keeps them in `classes_`, with probability 0."""
        self._check_fitted()
        labels = list(classes) if pd.api.types.is_list_like(classes) else [classes]
        return self._keep_revised(dropped(self._model, class_names_of(labels, self._model.class_names)))

    def predict(self, X: Any) -> np.ndarray:
        """The likeliest class of each sample."""
        likeliest = self.predict_proba(X).argmax(1)
        return self.classes_[likeliest]

    def predict_proba(self, X: Any) -> np.ndarray:
        """For each sample, the calibrated probability that each of `classes_` is its true class."""
        return self._for_each_sample(X, lambda samples: self._model.probabilities(samples)[:, self._class_order])

    def novelty(self, X: Any) -> np.ndarray:
        """How unlike anything learnt each sample is. About 99% of the training samples score below 1."""
        return self._for_each_sample(X, lambda samples: self._model.classify(samples).novelty)

    def audit(self, X: Any, y: Any) -> pd.DataFrame:
        """Rank these labels, likeliest wrong first, in the table that `earl-ray audit` writes.

        `sample_id` is the sample's position in `X`. New samples are judged by the model. Samples that it has learnt
        are each judged by the others, which for another method than ridge takes as long as a fit.
        The model does not change.
        """
        samples = self._samples_of(X)
        labels = one_for_each(y, samples).named_as(self._model.class_names)
        sample_format = self._model.sample_format
        learnt = np.count_nonzero(np.isin(self._unrecorded_hashes(samples), self._learnt_hashes))
        if learnt > _MOSTLY * len(samples) and len(labels.names) > 1:
            loader = _loader()
            settings = self._checked_settings(loader)
            with first_trainer(
                samples, sample_format.table, labels.positions, labels.names, settings, loader, _note
            ) as trainer:
                ranking = audit_learnt_labels(trainer, tasks_are_fixed=False)
                audit = to_be_checked(ranking.as_table(labels.positions, labels.names), samples)
        else:
            with sample_format.stored(samples, source=NAME) as stored:
                words = [labels.names[position] for position in labels.positions]
                audit = to_be_checked(audit_labels(self._model, stored, words)[0], stored)
        for column in ("label", "suggested_label"):
            positions, names = pd.factorize(audit[column])
            audit[column] = typed_classes(list(names), self._format.label_type)[positions]
        return audit

    def save(self, folder: str | PathLike[str], *, with_buffer: bool = True) -> None:
        """Write the folder that `earl-ray export` writes. It must be new or empty.

        The folder holds training samples: a replay method's buffer, or the rows that ridge keeps. It also holds ridge's
        sums, from which some samples can be worked out. Unless it is `with_buffer`, it holds none of these, and then
        such a model can only predict.
        """
        self._check_fitted()
        saved = self._model.saved
        saved = replace(saved, card=saved.card.model_copy(update={"caller_format": self._format}))
        with new_folder(Path(folder).expanduser(), "save") as staging:
            write_export(saved.files(), saved.weights, staging, with_buffer=with_buffer)

    @classmethod
    def load(cls, folder: str | PathLike[str]) -> Self:
        """The model that `save`, `earl-ray export` or `earl-ray update` wrote. Nothing in the folder is unpickled."""
        saved = read_folder(Path(folder).expanduser())
        saved = replace(saved, buffer=saved.held_samples)
        settings, card = saved.settings, saved.card
        of_columns = {name: getattr(settings, name) for name in COLUMN_SETTINGS}
        loaded = cls(method=settings.method, backbone=settings.backbone, random_state=settings.seed, **of_columns)
        caller_format = card.caller_format or CallerFormat(label_type=label_type_of(card.class_names))
        with Model.opened(saved, note=_note) as model:
            loaded._keep(model, caller_format, None)
        loaded._take_class_weights()
        return loaded

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The arguments that it was made with, the further settings among them."""
        return super().get_params(deep) | self._settings

    def set_params(self, **params: Any) -> Self:
        """Change any arguments or settings. The next `fit` checks them."""
        named = super().get_params(deep=False)
        self._settings = self._settings | {name: value for name, value in params.items() if name not in named}
        for name in params.keys() & named.keys():
            setattr(self, name, params[name])
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = inputs.sparse = inputs.three_d_array = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds what an export does, and so no network and no training sample beyond the buffer's."""
        state = dict(super().__getstate__())
        if model := state.get("_model"):
            state["_model"] = model.saved
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        if saved := state.get("_model"):
            with Model.opened(saved, note=_note) as model:
                state = {**state, "_model": model}
        super().__setstate__(state)

    def _fit(self, X: Any, y: Any, announced: Any, sample_weight: Any) -> Self:
        if parts := sparse_parts(X):
            return self._learn_in_parts(parts, y, announced, sample_weight, type(self)._fit)
        loader = _loader()
        settings = self._checked_settings(loader)
        given = read_given(X)
        labels = read_given_labels(y)
        samples, (schema, left_out) = first_samples(given, DataOptions.of(settings), labels)
        samples, labels, weights = weighted(samples, labels, sample_weight)
        names = _all_class_names((), labels, announced)
        class_weights = read_class_weights(self.class_weight, names)
        _warn(omission_warning(left_out))
        with first_trainer(
            samples, schema, labels.numbers_among(names), names, settings, loader, _note, weights
        ) as trainer:
            model = _weighing(trainer.model(), class_weights)
            _warn_of(trainer.architecture.cuts(samples))
        caller_format = CallerFormat(label_type=labels.label_type)
        if isinstance(given, GivenTable) and not given.is_sequence:
            caller_format.columns, caller_format.given_names = given.names, given.given_names
        _warn_of(remarks_on_learnt_rows(samples, model.sample_format, model.known_categories))
        self._keep(model, caller_format, settings)
        self._learnt_hashes = self._unrecorded_hashes(samples)
        return self

    def _learn_in_parts(
        self, parts: list[tuple[np.ndarray, Any]], y: Any, classes: Any, sample_weight: Any, first: Callable[..., Self]
    ) -> Self:
        """Each part of a sparse matrix is one task, and `first` learns the first. An error changes nothing."""
        labels = one_for_each(y, np.concatenate([rows for rows, _ in parts]))
        typed = typed_classes(labels.names, labels.label_type)[labels.positions]
        weights = read_sample_weights(1 if sample_weight is None else sample_weight, len(typed))
        assert weights is not None
        # Not by `copy`, which would save the model and open it again.
        learning = object.__new__(type(self))
        learning.__dict__ = dict(vars(self))
        for number, (rows, matrix) in enumerate(part for part in parts if weights[part[0]].any()):
            (type(self).partial_fit if number else first)(learning, matrix, typed[rows], classes, weights[rows])
        self.__dict__ = dict(vars(learning))
        return self

    def _for_each_sample(self, X: Any, compute: Callable[[Samples], np.ndarray]) -> np.ndarray:
        """What the model computes from stored samples. A large sparse matrix is stored part by part."""
        if parts := sparse_parts(X):
            results = np.concatenate([self._for_each_sample(matrix, compute) for _, matrix in parts])
            return results[np.argsort(np.concatenate([rows for rows, _ in parts]))]
        samples = self._samples_of(X)
        with self._model.sample_format.stored(samples, source=NAME) as stored:
            return compute(stored)

    def _keep(self, model: Model, caller_format: CallerFormat, given: Values | None) -> None:
        """Take a model that has learnt, under the settings `given`. None stands for those of a saved model."""
        classes = typed_classes(model.class_names, caller_format.label_type)
        self._model = model
        self._format = caller_format
        self._given = given
        self._class_order = np.argsort(classes)
        self.classes_ = classes[self._class_order]
        self.settings_ = {name: value for name, value in model.settings.flat().items() if value is not None}
        self.columns_ = model.sample_format.column_kinds()
        for name in ("n_features_in_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        if caller_format.columns:
            self.n_features_in_ = len(caller_format.columns)
        if sparse := model.sample_format.table.sparse_column:
            self.n_features_in_ = sparse.width
        if caller_format.given_names:
            self.feature_names_in_ = np.array(caller_format.given_names, object)

    def _keep_revised(self, model: Model) -> Self:
        """Take a model whose classes may have other names. Where those are of another type, the labels now are too."""
        label_type = self._format.label_type
        if label_type != "object" and label_type_of(model.class_names) != label_type_of(self._model.class_names):
            label_type = label_type_of(model.class_names)
        has_other_weights = model.saved.card.class_weights != self._model.saved.card.class_weights
        self._keep(model, self._format.model_copy(update={"label_type": label_type}), self._given)
        if has_other_weights:
            self._take_class_weights()
        return self

    def _take_class_weights(self) -> None:
        """Let `class_weight` be the model's, so that the next task keeps them."""
        self.class_weight = weights = self._model.saved.card.class_weights
        if isinstance(weights, dict):
            classes = dict(
                zip(self._model.class_names, self.classes_[np.argsort(self._class_order)].tolist(), strict=True)
            )
            self.class_weight = {classes.get(name, name): weight for name, weight in weights.items()}

    def _checked_settings(self, loader: AssetLoader) -> Values:
        params = self.get_params(deep=False)
        del params["class_weight"]
        if (seed := params.pop("random_state")) is not None:
            if params.get("seed") is not None:
                raise InputError("seed and random_state are one setting. Give one of them.")
            params["seed"] = seed if isinstance(seed, Integral) else check_random_state(seed).randint(2**31)
        return checked_settings(params, loader)

    def _changes(self, settings: Values) -> Values:
        """The settings that differ from those that the model has learnt with. Refuses one that cannot change."""
        before = self._given or self.settings_
        changes = {name: value for name, value in settings.items() if value != before.get(name)}
        if unset := [name for name in self._given or () if name not in settings]:
            raise InputError(
                f"{unset[0]}: it cannot be unset between tasks. Give it a value, or call fit to start anew."
            )
        if fixed := [name for name in changes if name not in _MAY_CHANGE]:
            raise InputError(
                f"{fixed[0]}: only {', '.join(_MAY_CHANGE)} can change between tasks. Call fit to start anew."
            )
        return changes

    def _unrecorded_hashes(self, samples: Samples) -> np.ndarray:
        """There are none for ridge, which has a record of its samples, and judges them by leave-one-out."""
        with reading(CANNOT_READ):
            return np.zeros(0, np.int64) if self._model.is_additive else sample_hashes(samples)

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("This ContinualClassifier is not fitted yet. Call fit or partial_fit first.")

    def _samples_of(self, X: Any) -> Samples:
        self._check_fitted()
        samples = later_samples(read_given(X), self._model, self._format)[0]
        _warn_of(self._model.remarks_on(samples))
        return samples


def _loader() -> AssetLoader:
    loader = AssetLoader()
    loader.allow_downloads()
    return loader


def _weighing(model: Model, class_weights: dict[str, float] | str | None) -> Model:
    if isinstance(class_weights, dict) and (
        others := [name for name in class_weights if name not in model.class_names]
    ):
        warnings.warn(f"class_weight names classes that the model does not have yet: {listed(others)}.", stacklevel=4)
    return model if class_weights == model.saved.card.class_weights else with_class_weights(model, class_weights)


def _all_class_names(earlier: Sequence[str], labels: GivenLabels, announced: Any) -> tuple[str, ...]:
    others = [] if announced is None else read_given_labels(announced).named_as(earlier).names
    with reading("Cannot use y"):
        return with_new_classes(earlier, [*labels.names, *others])


def _warn(text: str | None) -> None:
    if text:
        warnings.warn(f"{text} Name a column in categorical or text_column to use it, or in ignore.", stacklevel=3)


def _warn_of(remarks: Iterable[str]) -> None:
    for remark in remarks:
        warnings.warn(remark, stacklevel=3)


def _note(text: str) -> None:
    logging.getLogger("earl_ray").info(text)
