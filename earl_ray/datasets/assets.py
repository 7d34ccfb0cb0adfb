"""All that a trial reads, gathered once however many trials ask for it."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from earl_ray.cache.download import download, downloaded
from earl_ray.cache.weights import Weights, find_weights
from earl_ray.datasets.labelfiles import ListedLabels, read_labels
from earl_ray.datasets.own.function import read_function
from earl_ray.datasets.sources import load_dataset
from earl_ray.datasets.userfolder import UserFolder
from earl_ray.errors import InputError
from earl_ray.files.reading import reading
from earl_ray.files.rowfile import RowFile
from earl_ray.protocol.stream import check_stream_size
from earl_ray.samples.dataset import Dataset
from earl_ray.samples.decoding import Decoding, decoded
from earl_ray.settings.backbones import is_pretrained, is_user_code
from earl_ray.settings.catalog import DATASETS, facts_of
from earl_ray.settings.data_options import DataOptions
from earl_ray.settings.dataset_facts import DatasetFacts
from earl_ray.settings.declarations import Scalar
from earl_ray.settings.identity import Fingerprints, digest, own_method_revision
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.resolve import dataset_name, resolve
from earl_ray.settings.trial import NOISE_BY_LIST, NOISE_BY_RATE, Settings
from earl_ray.settings.usercode import TrialCode, UserCode, loaded_code
from earl_ray.store.store import Store
from earl_ray.tables.inference import omission_warning

# The architectures, in timm and transformers, whose tokens and attention the prompt methods know.
_VIT = re.compile(r"(test_)?vit\d?|vit_(?!relpos|srelpos).*|deit.*|dinov2")


@dataclass(frozen=True, eq=False)
class TrialAssets:
    """The data, the pretrained weights and the user's code of a trial. They travel to its workers."""

    dataset: Dataset
    weights: Weights | None = None
    # The noisy labels, where a file gives them.
    listed_labels: np.ndarray | None = None
    # For `noise: clip`: the model that labels the training set, and the training images at the size that it takes.
    labeller: Weights | None = None
    to_label: Dataset | None = None
    user_code: tuple[UserCode, ...] = ()
    # The built-in method that a user's method changes.
    base_method: str | None = None
    # The names of the settings that the user's code declares, by the setting that names that code.
    user_settings: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def has_files(self) -> bool:
        """Whether any of it stays on this machine's disk."""
        return bool(self.weights or self.labeller) or isinstance(self.dataset.train.inputs, RowFile)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        """What identifies this content in a trial's id."""
        of_code = {code.setting: code.revision for code in self.user_code}
        noise = digest([self.labeller.revision, self.labeller.interpolation]) if self.labeller else of_code.get("noise")
        if self.listed_labels is not None:
            noise = hashlib.sha256(self.listed_labels.astype(np.int64).tobytes()).hexdigest()[:20]
        weights = self.weights.revision if self.weights else of_code.get("backbone")
        method = own_method_revision(of_code["method"], self.base_method) if self.base_method else None
        return Fingerprints(self.dataset.fingerprint, noise, weights, method, of_code.get("scenario"))

    def code(self, method: str) -> AbstractContextManager[TrialCode]:
        """The method's recipe and the user's parts. Their modules are importable only inside this context."""
        return loaded_code(method, self.user_code)


class NotHere(Exception):
    """Something would have to be fetched first. The message says when the trial could run."""


class _Source(NamedTuple):
    dataset: str
    location: str | None
    options: DataOptions
    # A user's function, and the keywords that it is called with.
    function: UserCode | None = None
    keywords: tuple[tuple[str, Scalar], ...] = ()


class AssetLoader:
    """Finds, reads and remembers the assets of a search's trials. It downloads nothing until it is allowed to."""

    def __init__(self, folder: Path = Path(), stores: Sequence[Store] = ()) -> None:
        """A user's code is looked for in `folder` first, and keeps any revision that `stores` know it by."""
        self.user_folder = UserFolder(folder, stores)
        # How each of the user's own datasets was read, and which datasets must be fetched by hand.
        self.notes: list[str] = []
        # The columns of those datasets that are no inputs. `notes` names them too.
        self.omissions: list[str] = []
        self._may_download = False
        self._dataset = cache(self._load_dataset)
        self._decoded = cache(self._decode)
        self._weights = cache(self._find_weights)
        self._labels = cache(self._read_labels)
        self._gathered: dict[tuple[Any, ...], TrialAssets] = {}

    def allow_downloads(self) -> None:
        """From now on, fetch what is missing in place of raising `NotHere`."""
        self._may_download = True

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """Resolved as far as that is possible without a download."""
        source = self._source(given)
        facts = self._dataset(source).facts if facts_of(source.dataset).is_custom else None
        return resolve(given, facts, *self.user_folder.recipe_and_parts(given))

    def dataset(self, settings: Mapping[str, Any], image_size: int | None) -> Dataset:
        """The dataset that these settings name, with its images decoded for a network that sees this size."""
        source = self._source(settings)
        return self._decoded(source, Decoding.of(self._dataset(source).extents, image_size, settings.get("image_fit")))

    def gather(self, settings: Settings) -> tuple[Settings, TrialAssets]:
        """The trial's assets, and its settings with the defaults that only they tell."""
        source = self._source(settings.flat())
        dataset = self._dataset(source)
        code = self.user_folder.of_trial(settings)
        listed = None
        if settings.noise in NOISE_BY_LIST:
            listed = self._labels(source, settings.noise, settings.noise_file, settings.noise_column)
            settings = replace(settings, noise_column=listed.column)
        if settings.noise in NOISE_BY_RATE and settings.noise_rate:
            _check_room_for_noise(dataset)
        check_stream_size(dataset.train.labels, settings)
        settings, weights = self.with_weights(settings, dataset.facts)
        labeller = self._weights("clip_model", settings.clip_model) if settings.clip_model else None
        if labeller and (labeller.architecture != "clip" or len(labeller.reads) < 2):
            raise InputError(f"clip_model: {settings.clip_model} is not a CLIP model with its tokenizer.")

        decoding = Decoding.of(dataset.extents, settings.image_size, settings.image_fit)
        key = source, decoding, weights, id(listed), labeller, code.user_code
        if key not in self._gathered:
            self._gathered[key] = TrialAssets(
                self.dataset(settings.flat(), settings.image_size),
                weights,
                listed.labels if listed else None,
                labeller,
                self.dataset(settings.flat(), labeller.image_size) if labeller else None,
                *code,
            )
        return settings, self._gathered[key]

    def with_weights(self, settings: Settings, facts: DatasetFacts) -> tuple[Settings, Weights | None]:
        """The backbone's pretrained weights if it has any, and the settings with the defaults that those tell."""
        if not is_pretrained(settings.backbone):
            return settings, None
        weights = self._weights("backbone", settings.backbone)
        if facts.kind == "images":
            settings = replace(
                settings,
                image_size=settings.image_size or weights.image_size,
                interpolation=settings.interpolation or weights.interpolation,
            )
        recipe = RECIPES[self.user_folder.of_trial(settings).base_method or settings.method]
        _check_weights(weights, settings, facts, recipe.needs_vit)
        return settings, weights

    def _source(self, settings: Mapping[str, Any]) -> _Source:
        source = _Source(dataset_name(settings), settings.get("data"), DataOptions.of(settings))
        if not is_user_code(source.dataset):
            return source
        if source.location:
            raise InputError(f"data: {source.dataset} finds its own files. Leave data unset, and give it a setting.")
        function, keywords = self.user_folder.dataset_function(settings)
        return source._replace(function=function, keywords=tuple(keywords.items()))

    def _load_dataset(self, source: _Source) -> Dataset:
        name, facts = source.dataset, facts_of(source.dataset)
        if not (self._may_download or source.location or facts.embedded or facts.is_custom or downloaded(name)):
            if not facts.by_hand:
                raise NotHere("after a download")
            note = f"{name} must be fetched by hand. {facts.by_hand}."
            if note not in self.notes:
                self.notes.append(note)
            raise NotHere("once its data is fetched by hand")
        if source.function:
            dataset = read_function(source.function, dict(source.keywords), source.options)
        else:
            dataset = load_dataset(source.dataset, source.location, source.options)
        if dataset.description:
            self.notes.append(f"Data: {dataset.description}")
        if omission := omission_warning(dataset.left_out):
            self.omissions.append(omission)
        return dataset

    def _decode(self, source: _Source, decoding: Decoding) -> Dataset:
        where = "" if source.function else f" from {source.location or 'its download'}"
        with reading(f"data: cannot read {source.dataset}{where}"):
            return decoded(self._dataset(source), decoding)

    def _find_weights(self, setting: str, model: str) -> Weights:
        if weights := find_weights(setting, model, may_download=self._may_download):
            return weights
        raise NotHere("after a download")

    def _read_labels(self, source: _Source, noise: str, location: str | None, column: str | None) -> ListedLabels:
        if location is None:
            # CIFAR-10N and CIFAR-100N are named after their datasets.
            name = f"{source.dataset}n"
            if not (self._may_download or downloaded(name)):
                raise NotHere("after a download")
            file = DATASETS[source.dataset].human_labels
            assert file
            location = str(download(name, [file], "noise_file"))
        return read_labels(location, column, self._dataset(source), must_have_clean=noise == "human")


def _check_weights(weights: Weights, settings: Settings, facts: DatasetFacts, needs_vit: bool) -> None:
    if facts.kind not in weights.reads:
        raise InputError(f"backbone: {settings.backbone} cannot read {facts.kind}.")
    if settings.image_size and settings.image_size < weights.patch:
        raise InputError(f"image_size: {settings.backbone} needs at least {weights.patch}, one patch.")
    if needs_vit and not _VIT.fullmatch(weights.architecture):
        raise InputError(f"method: {settings.method} prompts a ViT, DeiT or DINOv2, and {settings.backbone} is none.")


def _check_room_for_noise(dataset: Dataset) -> None:
    train = dataset.train
    for task in range(dataset.facts.fixed_tasks or 0):
        if np.ptp(train.labels[train.tasks == task]) == 0:
            raise InputError(f"noise_rate: task {task} has a single class, and noise stays within a task.")
