"""Turning one key or value, as people type it, into the typed value of a setting."""

import re
import reprlib
from functools import cache
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, TypeAdapter, ValidationError

from earl_ray.errors import InputError, suggestion
from earl_ray.locations import absolute_location
from earl_ray.spec.class_order import SEPARATOR, join_classes, split_classes
from earl_ray.spec.settings import FIELDS, MODEL_SETTINGS, PATH_SETTINGS, base_type

_OTHER_NAMES = {
    "learning_rate": "lr",
    "n_epochs": "epochs",
    "n_tasks": "tasks",
    "num_workers": "workers",
    "optimiser": "optimizer",
    "model": "method or backbone",
}


def plain_key(key: object) -> str:
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def setting_name(key: object) -> str:
    name = plain_key(key)
    if name in FIELDS:
        return name
    hint = f"Did you mean {_OTHER_NAMES[name]}?" if name in _OTHER_NAMES else suggestion(name, FIELDS)
    raise InputError(f"{reprlib.repr(key)} is not a setting. {hint}")


def parse_value(name: str, raw: object, base: Path) -> Any:
    """The typed value, or None to ask for the default. A relative path is taken from `base`."""
    if isinstance(raw, np.generic):
        raw = raw.item()
    if raw is None:
        return None
    if name == "class_order" and not isinstance(raw, dict):
        return _parse_class_order(raw)
    if isinstance(raw, list | tuple | dict):
        raise InputError(f"{name} takes one value here. To try several, list them under grid.")
    if name in PATH_SETTINGS:
        return _parse_location(name, raw, base)
    if name in MODEL_SETTINGS and (name == "clip_model" or ":" in str(raw)):
        return _parse_model(name, str(raw), base)
    if name == "alpha" and str(raw).strip().lower() == "auto":
        return "auto"
    if name == "method" and re.fullmatch(r"\w+(\.\w+)*:\w+", str(raw).strip()):
        return str(raw).strip()
    if FIELDS[name].metadata["choices"]:
        return _parse_choice(name, str(raw))
    if base_type(name) is str:
        return str(raw).strip() or None
    value = _convert(name, raw)
    if value is None:
        raise InputError(f"{name}: {reprlib.repr(raw)} is not {expected(name)}.{_likely_fix(name, str(raw))}")
    return value


def expected(name: str) -> str:
    """The values that a setting takes, in words."""
    rules, kind = FIELDS[name].metadata, base_type(name)
    bounds = rules["bounds"]
    if rules["choices"]:
        return "one of " + ", ".join(filter(None, [*rules["choices"], rules["form"]]))
    if kind is str:
        return rules["form"]
    if kind is bool:
        return "true or false"
    if kind is int:
        return f"a whole number from {bounds['ge']} to {bounds['le']}"
    if "lt" in bounds:
        return f"a number in {'[' if 'ge' in bounds else '('}0, {bounds['lt']}){', or auto' * (name == 'alpha')}"
    return "a number above 0" if "gt" in bounds else f"a number from {bounds['ge']} to {bounds['le']}"


@cache
def _adapter(name: str) -> TypeAdapter[Any]:
    bounded: Any = Annotated[base_type(name), Field(**FIELDS[name].metadata["bounds"])]
    return TypeAdapter(bounded)


def _convert(name: str, raw: object) -> Any:
    if isinstance(raw, bool) and base_type(name) is not bool:
        return None
    try:
        value = _adapter(name).validate_python(raw.strip() if isinstance(raw, str) else raw)
    except ValidationError:
        return None
    # Adding zero turns -0.0 into 0.0, which would otherwise be another trial.
    return value + 0.0 if isinstance(value, float) else value


def _likely_fix(name: str, text: str) -> str:
    if "," in text:
        return " Write numbers with a decimal point and no commas, and several values as a [list] under grid."
    percent = re.fullmatch(r"(\d{1,2}(?:\.\d+)?) ?%?", text)
    if percent and name in ("alpha", "noise_rate") and (float(percent[1]) > 1 or "%" in text):
        return f" Did you mean {float(percent[1]) / 100:g}?"
    return ""


def _parse_choice(name: str, text: str) -> str:
    def letters(word: str) -> str:
        return re.sub(r"[\s_.-]", "", word.lower()).replace("++", "pp").replace("dividermix", "idividemix")

    choices = FIELDS[name].metadata["choices"]
    for choice in choices:
        if letters(choice) == letters(text):
            return choice
    raise InputError(f"{name}: {reprlib.repr(text)} is not known. {suggestion(plain_key(text), choices)}")


def _parse_class_order(raw: object) -> str:
    """An order's name, or the classes as a list or as one text. They are checked against the data later."""
    if isinstance(raw, list | tuple | np.ndarray):
        if len(raw) < 2:
            raise InputError("class_order: a list must name every class, in the order of arrival.")
        return join_classes(raw)
    if SEPARATOR in str(raw):
        return join_classes(split_classes(str(raw)))
    try:
        return _parse_choice("class_order", str(raw))
    except InputError as error:
        raise InputError(f"{error} To list the classes, join them by {SEPARATOR}.") from None


def _parse_model(name: str, text: str, base: Path) -> str:
    """A model on the Hugging Face hub or, if the name starts as a path does, in a folder."""
    library, _, model = (part.strip() for part in text.partition(":"))
    if f"{library.lower()}:" in FIELDS[name].metadata["form"].replace("NAME", "").split(" or "):
        if model.startswith((".", "/", "~")):
            return f"{library.lower()}:{_parse_location(name, model, base)}"
        if re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?", model):
            return f"{library.lower()}:{model}"
    raise InputError(f"{name}: {reprlib.repr(text)} is not {expected(name)}. A folder is given as hf:./FOLDER.")


def _parse_location(name: str, raw: object, base: Path) -> str:
    text = fspath(raw) if isinstance(raw, PathLike) else raw
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InputError(f"{name}: {reprlib.repr(raw)} is not {expected(name)}.")
    return absolute_location(text, base)
