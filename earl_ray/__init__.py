"""Continual learning under noisy labels, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from earl_ray.errors import InputError
from earl_ray.version import __version__

if TYPE_CHECKING:
    from earl_ray.api import run
    from earl_ray.estimator.classifier import ContinualClassifier
    from earl_ray.report.contents import plots
    from earl_ray.report.page import write_report
    from earl_ray.results.load import load
    from earl_ray.results.paired import compare
    from earl_ray.results.pooled import summarise
    from earl_ray.settings.userparts import recipe
    from earl_ray.trial.diversity import buffer_diversity

__all__ = [
    "ContinualClassifier",
    "InputError",
    "__version__",
    "buffer_diversity",
    "compare",
    "load",
    "plots",
    "recipe",
    "run",
    "summarise",
    "write_report",
]
_ON_USE = {
    "ContinualClassifier": "earl_ray.estimator.classifier",
    "run": "earl_ray.api",
    "recipe": "earl_ray.settings.userparts",
    "buffer_diversity": "earl_ray.trial.diversity",
    "load": "earl_ray.results.load",
    "summarise": "earl_ray.results.pooled",
    "compare": "earl_ray.results.paired",
    "plots": "earl_ray.report.contents",
    "write_report": "earl_ray.report.page",
}


def __getattr__(name: str) -> Any:
    if name == "testing":
        return import_module("earl_ray.testing")
    if name not in _ON_USE:
        raise AttributeError(f"module 'earl_ray' has no attribute {name!r}")
    return getattr(import_module(_ON_USE[name]), name)
