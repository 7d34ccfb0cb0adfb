"""All that a trial reads, gathered once however many trials ask for it."""

import hashlib
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np

from earl_ray.data.dataset import Dataset
from earl_ray.data.decoding import decoded, stored_extent
from earl_ray.data.download import download, downloaded
from earl_ray.data.labelfiles import ListedLabels, read_labels
from earl_ray.data.rowfile import RowFile
from earl_ray.data.sources import load_dataset, reading
from earl_ray.data.weights import Weights, find_weights
from earl_ray.errors import InputError
from earl_ray.spec.backbones import is_pretrained
from earl_ray.spec.catalog import DATASETS
from earl_ray.spec.identity import Fingerprints
from earl_ray.spec.recipes import RECIPES, Recipe
from earl_ray.spec.resolve import resolve
from earl_ray.spec.settings import NOISE_BY_LIST, NOISE_BY_RATE, Settings
from earl_ray.spec.usercode import UserMethod, find_user_method

_VIT = re.compile(r"(test_)?vit\d?|vit_(?!relpos|srelpos).*|deit.*|dinov2")


@dataclass(frozen=True, eq=False)
class Materials:
    dataset: Dataset
    weights: Weights | None = None
    listed_labels: np.ndarray | None = None
    # The model that labels the training set, and the training images at the size that it takes.
    labeller: Weights | None = None
    to_label: Dataset | None = None
    user_method: UserMethod | None = None

    @property
    def has_files(self) -> bool:
        """Whether any of it stays on this machine's disk."""
        return bool(self.weights or self.labeller) or isinstance(self.dataset.train.inputs, RowFile)

    @cached_property
    def fingerprints(self) -> Fingerprints:
        noise = self.labeller.revision if self.labeller else None
        if self.listed_labels is not None:
            noise = hashlib.sha256(self.listed_labels.astype(np.int64).tobytes()).hexdigest()[:20]
        revisions = (each.revision if each else None for each in (self.weights, self.user_method))
        return Fingerprints(self.dataset.fingerprint, noise, *revisions)

    def recipe(self, method: str) -> AbstractContextManager[Recipe]:
        """A user's code is importable only inside this context."""
        return self.user_method.loaded() if self.user_method else nullcontext(RECIPES[method])


class NotHere(Exception):
    """Something would have to be fetched first. The message says what."""


class Supplies:
    def __init__(self, folder: Path = Path()) -> None:
        """A user's method is looked for in `folder` first."""
        self._folder, self._may_download, self.method = folder, False, cache(self._find_method)
        self._dataset, self._decoded = cache(self._load_dataset), cache(self._decode)
        self._weights, self._labels = cache(self._find_weights), cache(self._read_labels)
        self._gathered: dict[tuple[Any, ...], Materials] = {}
        # How each of the user's own datasets was read.
        self.notes: list[str] = []

    def allow_downloads(self) -> None:
        self._may_download = True

    def settings(self, given: Mapping[str, Any]) -> Settings:
        """Resolved as far as that is possible without a download."""
        recipe, facts = self.method(given.get("method"))[1], None
        if given.get("dataset") == "custom":
            facts = self._dataset("custom", given.get("data"), given.get("label_column")).facts
        return resolve(given, facts, recipe)

    def gather(self, settings: Settings) -> tuple[Settings, Materials]:
        """The trial's materials, and its settings with the defaults that only they tell."""
        source = settings.dataset, settings.data, settings.label_column
        dataset, weights, listed = self._dataset(*source), None, None
        if settings.noise in NOISE_BY_LIST:
            listed = self._labels(source, settings.noise, settings.noise_file, settings.noise_column)
            settings = replace(settings, noise_column=listed.column)
        if settings.noise in NOISE_BY_RATE and settings.noise_rate:
            _check_room_for_noise(dataset)
        if is_pretrained(settings.backbone):
            weights = self._weights("backbone", settings.backbone)
            if dataset.facts.kind not in weights.reads:
                raise InputError(f"backbone: {settings.backbone} cannot read {dataset.facts.kind}.")
            if dataset.facts.kind == "images":
                settings = replace(settings, image_size=settings.image_size or weights.image_size)
                if (settings.image_size or 0) < weights.patch:
                    raise InputError(f"image_size: {settings.backbone} needs at least {weights.patch}, one patch.")
        user_method, recipe = self.method(settings.method)
        if weights and recipe and recipe.adapter in ("l2p", "coda_prompt") and not _VIT.fullmatch(weights.architecture):
            raise InputError(
                f"method: {settings.method} prompts a ViT, DeiT or DINOv2, and {settings.backbone} is none."
            )
        labeller = self._weights("clip_model", settings.clip_model) if settings.clip_model else None
        if labeller and (labeller.architecture != "clip" or len(labeller.reads) < 2):
            raise InputError(f"clip_model: {settings.clip_model} is not a CLIP model with its tokenizer.")
        extent = stored_extent(dataset, settings.image_size)
        key = source, extent, weights, id(listed), labeller, user_method
        if key not in self._gathered:
            to_label = self._decoded(source, stored_extent(dataset, labeller.image_size)) if labeller else None
            labels = listed.labels if listed else None
            self._gathered[key] = Materials(
                self._decoded(source, extent), weights, labels, labeller, to_label, user_method
            )
        return settings, self._gathered[key]

    def _find_method(self, name: str | None) -> tuple[UserMethod | None, Recipe | None]:
        if name is None or name in RECIPES:
            return None, RECIPES.get(name or "")
        method = find_user_method(name, [self._folder, Path()])
        with method.loaded() as recipe:
            return method, recipe

    def _load_dataset(self, name: str, location: str | None, label_column: str | None) -> Dataset:
        if not (self._may_download or location or name in ("digits", "custom") or downloaded(name)):
            if by_hand := DATASETS[name].by_hand:
                if (note := f"{name} must be fetched by hand. {by_hand}.") not in self.notes:
                    self.notes.append(note)
                raise NotHere("once its data is fetched by hand")
            raise NotHere("after a download")
        dataset = load_dataset(name, location, label_column)
        if dataset.description:
            self.notes.append(f"Data: {dataset.description}")
        return dataset

    def _decode(self, source: tuple[str, str | None, str | None], extent: int) -> Dataset:
        with reading(f"data: cannot read {source[0]} from {source[1] or 'its download'}"):
            return decoded(self._dataset(*source), extent)

    def _find_weights(self, setting: str, model: str) -> Weights:
        if weights := find_weights(setting, model, may_download=self._may_download):
            return weights
        raise NotHere("after a download")

    def _read_labels(
        self, source: tuple[str, str | None, str | None], noise: str, location: str | None, column: str | None
    ) -> ListedLabels:
        if location is None:
            if not (self._may_download or downloaded(f"{source[0]}n")):
                raise NotHere("after a download")
            location = str(download(f"{source[0]}n", "noise_file"))
        return read_labels(location, column, self._dataset(*source), must_have_clean=noise == "human")


def _check_room_for_noise(dataset: Dataset) -> None:
    train = dataset.train
    for task in range(dataset.facts.fixed_tasks or 0):
        if np.ptp(train.labels[train.tasks == task]) == 0:
            raise InputError(f"noise_rate: task {task} has a single class, and noise stays within a task.")
