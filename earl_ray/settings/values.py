"""Turning one key or value, as people type it, into the typed value of a setting."""

import re
import reprlib
from collections.abc import Iterable
from functools import lru_cache
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from earl_ray.errors import InputError, suggestion
from earl_ray.locations import absolute_location
from earl_ray.settings.backbones import PRETRAINED
from earl_ray.settings.class_order import SEPARATOR, join_classes, split_classes
from earl_ray.settings.data_options import COLUMN_LISTS
from earl_ray.settings.declarations import Scalar, Setting
from earl_ray.settings.trial import CODE_SETTINGS, COMMON_SETTINGS, LARGEST_INT, PATH_SETTINGS

# What other tools call our settings.
_OTHER_NAMES = {
    "learning_rate": "lr",
    "n_epochs": "epochs",
    "n_tasks": "tasks",
    "num_workers": "workers",
    "optimiser": "optimizer",
    "model": "method or backbone",
}
# How papers spell our choices, once case and punctuation are gone.
_OTHER_SPELLINGS = {"++": "pp", "dividermix": "idividemix"}
_BOUNDS_IN_WORDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}
_USER_CODE = re.compile(r"\w+(\.\w+)*:\w+")
_HUB_MODEL = re.compile(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?")


def plain_key(key: object) -> str:
    """A key in lower case, with underscores for spaces and hyphens."""
    return re.sub(r"[\s-]+", "_", str(key).strip().lower())


def unknown_setting(name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is none of the `known` settings."""
    hint = f"Did you mean {_OTHER_NAMES[name]}?" if name in _OTHER_NAMES else suggestion(name, known)
    return InputError(f"{reprlib.repr(name)} is not a setting. {hint}")


def parse_value(name: str, raw: object, base: Path) -> Any:
    """The typed value, or None to ask for the default. A relative path is taken from `base`.

    A setting that some part owns is left as it was given: its type is known only once users' parts are loaded.
    """
    if isinstance(raw, np.generic):
        raw = raw.item()
    if raw is None:
        return None
    if name == "class_order" and not isinstance(raw, dict):
        return _parse_class_order(raw)
    if name in COLUMN_LISTS and isinstance(raw, list | tuple | np.ndarray):
        return join_classes(raw) if len(raw) else None
    if isinstance(raw, list | tuple | dict | set | np.ndarray):
        raise InputError(f"{name} takes one value here. To try several, list them under grid.")
    if name not in COMMON_SETTINGS:
        return raw
    if name in PATH_SETTINGS:
        return _parse_location(name, raw, base)
    text = str(raw).strip()
    library = text.partition(":")[0].strip().lower()
    if name == "clip_model" or (name == "backbone" and library in PRETRAINED):
        return _parse_model(name, text, base)
    if name in CODE_SETTINGS and _USER_CODE.fullmatch(text):
        return text
    declared = COMMON_SETTINGS[name]
    if declared.type is str and not declared.choices:
        return text or None
    return parse_own_value(declared, raw)


def parse_own_value(declared: Setting, raw: object) -> Scalar:
    """The value that a declaration allows: a number, a boolean, one of its choices, or plain text."""
    text = str(raw).strip()
    if choice := _matching_choice(declared.choices, text):
        return choice
    if declared.type is str and declared.choices:
        hint = suggestion(plain_key(text), [*declared.choices, *filter(None, [declared.form])])
        raise InputError(f"{declared.name}: {reprlib.repr(text)} is not known. {hint}")
    if declared.type is str:
        return text
    value = _convert(declared, text if isinstance(raw, str) else raw)
    if value is None:
        raise InputError(
            f"{declared.name}: {reprlib.repr(raw)} is not {expected(declared)}.{_number_hint(declared, text)}"
        )
    return value


def expected(declared: Setting) -> str:
    """The values that a setting takes, in words."""
    if declared.type is bool:
        return "true or false"
    if declared.type is not str:
        return ", or ".join([_range_in_words(declared), *declared.choices])
    if declared.choices:
        return "one of " + ", ".join(filter(None, [*declared.choices, declared.form]))
    return declared.form or "text"


def _range_in_words(declared: Setting) -> str:
    bounds = declared.bounds
    noun = "a whole number" if declared.type is int else "a number"
    if bounds.keys() == {"ge", "le"}:
        return f"{noun} from {bounds['ge']} to {bounds['le']}"
    if bounds.keys() == {"ge", "lt"}:
        return f"{noun} in [{bounds['ge']}, {bounds['lt']})"
    if bounds.keys() == {"gt", "lt"}:
        return f"{noun} in ({bounds['gt']}, {bounds['lt']})"
    # An upper end that only prevents an overflow is not worth a word.
    limits = [f"{_BOUNDS_IN_WORDS[kind]} {limit}" for kind, limit in bounds.items() if limit < LARGEST_INT]
    return f"{noun} {' and '.join(limits)}".rstrip()


@lru_cache(maxsize=256)
def _validator(declared: Setting) -> TypeAdapter[Any]:
    bounds: dict[str, Any] = dict(declared.bounds)
    bounded: Any = Annotated[declared.type, Field(**bounds)]
    return TypeAdapter(bounded, config=ConfigDict(allow_inf_nan=False))


def _convert(declared: Setting, raw: object) -> Scalar | None:
    if isinstance(raw, bool) and declared.type is not bool:
        return None
    try:
        value = _validator(declared).validate_python(raw)
    except ValidationError:
        return None
    # Adding zero turns -0.0 into 0.0, which would otherwise be another trial.
    return value + 0.0 if isinstance(value, float) else value


def _number_hint(declared: Setting, text: str) -> str:
    """A sentence on the likely slip behind a bad number, or nothing."""
    if "," in text:
        return " Write numbers with a decimal point and no commas, and several values as a [list] under grid."
    percent = re.fullmatch(r"(\d{1,2}(?:\.\d+)?) ?%?", text)
    is_share = declared.bounds.get("lt") == 1
    if percent and is_share and (float(percent[1]) > 1 or "%" in text):
        return f" Did you mean {float(percent[1]) / 100:g}?"
    return ""


def _matching_choice(choices: tuple[str, ...], text: str) -> str | None:
    if text in choices:
        return text
    return next((choice for choice in choices if _normalised(choice) == _normalised(text)), None)


def _normalised(word: str) -> str:
    letters = re.sub(r"[\s_.-]", "", word.lower())
    for theirs, ours in _OTHER_SPELLINGS.items():
        letters = letters.replace(theirs, ours)
    return letters


def _parse_class_order(raw: object) -> Scalar:
    """An order's name, or the classes as a list or as one text. They are checked against the data later."""
    if isinstance(raw, list | tuple | np.ndarray):
        if len(raw) < 2:
            raise InputError("class_order: a list must name every class, in the order of arrival.")
        return join_classes(raw)
    if SEPARATOR in str(raw):
        return join_classes(split_classes(str(raw)))
    try:
        return parse_own_value(COMMON_SETTINGS["class_order"], raw)
    except InputError as error:
        raise InputError(f"{error} To list the classes, join them by {SEPARATOR}.") from None


def _parse_model(name: str, text: str, base: Path) -> str:
    """A model on the Hugging Face hub or, if the name starts as a path does, in a folder."""
    declared = COMMON_SETTINGS[name]
    library, _, model = (part.strip() for part in text.partition(":"))
    library = library.lower()
    if f"{library}:NAME" in declared.form.split():
        if model.startswith((".", "/", "~")):
            return f"{library}:{_parse_location(name, model, base)}"
        if _HUB_MODEL.fullmatch(model):
            return f"{library}:{model}"
    raise InputError(f"{name}: {reprlib.repr(text)} is not {expected(declared)}. A folder is given as hf:./FOLDER.")


def _parse_location(name: str, raw: object, base: Path) -> str:
    text = fspath(raw) if isinstance(raw, PathLike) else raw
    if not isinstance(text, str) or not text.strip() or "\0" in text:
        raise InputError(f"{name}: {reprlib.repr(raw)} is not {expected(COMMON_SETTINGS[name])}.")
    return absolute_location(text, base)
