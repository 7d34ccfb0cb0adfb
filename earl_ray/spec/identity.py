"""The id of a trial: equal ids mean the same experiment."""

import hashlib
import json
from dataclasses import fields
from typing import NamedTuple

from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import PATH_SETTINGS, Settings


class Fingerprints(NamedTuple):
    """The content of what a trial reads, by the names of its columns."""

    data_fingerprint: str
    # Of the noise file's labels, or of the model that labels.
    noise_fingerprint: str | None = None
    weights_revision: str | None = None
    # Of a user's method. A built-in one has the revision in its recipe.
    method_revision: str | None = None


def trial_id(settings: Settings, content: Fingerprints, validation: float | None = None) -> str:
    """`validation` is the share held out by a search trial, and None for a final one."""
    values = {
        field.name: value
        for field in fields(settings)
        if field.name not in (*PATH_SETTINGS, "label_column", "noise_column", "clip_model", "save_model")
        and (value := getattr(settings, field.name)) not in (None, field.metadata["formerly"])
    }
    # Content stands for the names that led to it.
    if content.weights_revision:
        values["backbone"] = content.weights_revision
    if content.noise_fingerprint:
        values["noise_file"] = content.noise_fingerprint
    revision = content.method_revision or RECIPES[settings.method].revision
    return digest([values, content.data_fingerprint, validation, revision])


def digest(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]
