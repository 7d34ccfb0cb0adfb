"""Continual learning under noisy labels, on Ray."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from earl_ray.errors import InputError
from earl_ray.version import __version__

if TYPE_CHECKING:
    from earl_ray.api import run
    from earl_ray.results.load import load

__all__ = ["InputError", "__version__", "load", "run"]
_ON_USE = {"run": "earl_ray.api", "load": "earl_ray.results.load"}


def __getattr__(name: str) -> Any:
    if name not in _ON_USE:
        raise AttributeError(f"module 'earl_ray' has no attribute {name!r}")
    return getattr(import_module(_ON_USE[name]), name)
