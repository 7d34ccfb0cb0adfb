"""The id of a trial: equal ids mean the same experiment."""

import hashlib
import json
from collections.abc import Collection
from typing import NamedTuple

from earl_ray.settings.backbones import is_user_code
from earl_ray.settings.data_options import DATA_OPTIONS
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.trial import BUILT_IN_SETTINGS, PATH_SETTINGS, Settings

# These say where content is, or what is kept. The fingerprints stand for the content.
_NO_PART_OF_AN_ID = (*PATH_SETTINGS, *DATA_OPTIONS, "noise_column", "clip_model", "save_model")
_FORMER_VALUES = {name: declared.formerly for name, declared in BUILT_IN_SETTINGS.items()}


class Fingerprints(NamedTuple):
    """The content of what a trial reads, by the names of its columns."""

    data_fingerprint: str
    # Of the noise file's labels, of the model that labels, or of the code of a user's noise model.
    noise_fingerprint: str | None = None
    # Of pretrained weights, or of the code of a user's backbone.
    weights_revision: str | None = None
    # Of a user's method. A built-in one has the revision in its recipe.
    method_revision: str | None = None
    # Of the code of a user's scenario.
    scenario_fingerprint: str | None = None


def trial_id(
    settings: Settings, content: Fingerprints, validation: float | None = None, dataset_settings: Collection[str] = ()
) -> str:
    """A hash of all that decides the result. `validation` is the share that a search trial holds out, or None.

    `dataset_settings` are those of a user's dataset function. They count only through what it returns.
    """
    values = {
        name: value
        for name, value in settings.flat().items()
        if name not in (*_NO_PART_OF_AN_ID, *dataset_settings) and value not in (None, _FORMER_VALUES.get(name))
    }
    # Fingerprints replace names and paths, so the same content gives the same id wherever it is.
    if is_user_code(settings.dataset):
        values["dataset"] = "function"
    if content.weights_revision:
        values["backbone"] = content.weights_revision
    if content.noise_fingerprint:
        values["noise_file"] = content.noise_fingerprint
    if content.scenario_fingerprint:
        values["scenario"] = content.scenario_fingerprint
    revision = content.method_revision or RECIPES[settings.method].revision
    return digest([values, content.data_fingerprint, validation, revision])


def own_method_revision(code_revision: str, base: str) -> str:
    """The `method_revision` of a user's method. A change to its base's numbers is a change to it too."""
    return digest([code_revision, RECIPES[base].revision])


def digest(identity: object) -> str:
    """A short, stable name for anything that JSON can hold."""
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]
