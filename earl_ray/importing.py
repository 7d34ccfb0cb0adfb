"""Importing large libraries quickly, in a process that is this project's own."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Import a module without searching its many new objects for garbage, which would take a third of the time."""
    if name in sys.modules:
        return sys.modules[name]
    gc.disable()
    try:
        return import_module(name)
    finally:
        # Later collections skip these objects too, including the one at exit.
        gc.freeze()
        gc.enable()
