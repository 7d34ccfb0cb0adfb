"""The id of a trial: equal ids mean the same experiment."""

import hashlib
import json
from dataclasses import fields

from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import PATH_SETTINGS, Settings


def trial_id(settings: Settings, data_fingerprint: str, validation: float | None = None) -> str:
    """`validation` is the share held out by a search trial, and None for a final one."""
    values = {
        field.name: value
        for field in fields(settings)
        if field.name not in PATH_SETTINGS
        and (value := getattr(settings, field.name)) not in (None, field.metadata["formerly"])
    }
    return digest([values, data_fingerprint, validation, RECIPES[settings.method].revision])


def digest(identity: object) -> str:
    return hashlib.sha256(json.dumps(identity, sort_keys=True).encode()).hexdigest()[:20]
