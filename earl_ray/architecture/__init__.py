"""The networks that a trial's settings describe, and their inputs, with a class for each kind of sample."""

from earl_ray.architecture.base import Architecture, Note
from earl_ray.architecture.images import ImageArchitecture, PatchArchitecture
from earl_ray.architecture.table import TableArchitecture
from earl_ray.architecture.texts import TextAndTableArchitecture, TextArchitecture
from earl_ray.cache.weights import Weights
from earl_ray.learn.hardware import Hardware
from earl_ray.samples.formats import SampleFormat
from earl_ray.settings.backbones import PATCHES
from earl_ray.settings.trial import Settings
from earl_ray.settings.usercode import TrialCode


def architecture_for(
    settings: Settings,
    code: TrialCode,
    sample_format: SampleFormat,
    weights: Weights | None,
    hardware: Hardware,
    note: Note,
) -> Architecture:
    """The architecture of these settings for such samples. Its preprocessing is still to be fitted or restored."""
    by_kind: dict[str, type[Architecture]] = {
        "numbers": TableArchitecture,
        "text": TextAndTableArchitecture if sample_format.table_values else TextArchitecture,
        "images": PatchArchitecture if settings.backbone == PATCHES else ImageArchitecture,
        "skeletons": Architecture,
    }
    return by_kind[sample_format.kind](settings, code, sample_format, weights, hardware, note)
