"""Errors that reach the user as a message, without a traceback."""

import difflib
from collections.abc import Iterable

# An error's description goes into a trial's row, and some messages hold whole tensors.
_LONGEST_DESCRIPTION = 2000


class InputError(ValueError):
    """Something the user gave is wrong, and nothing was started. Exit status 2."""


class SweepError(RuntimeError):
    """Work had begun and could not go on. What finished is stored. Exit status 1."""


class Interrupted(Exception):
    """The user asked the sweep to stop. Not a KeyboardInterrupt, because Tune cleans up only after an Exception."""


def suggestion(word: str, known: Iterable[str]) -> str:
    """The likeliest meaning of a mistyped word, or else all the choices."""
    known = list(known)
    close = difflib.get_close_matches(word[:100], known, n=1)
    return f"Did you mean {close[0]}?" if close else f"Choose from {', '.join(known)}."


def describe(error: BaseException) -> str:
    """The error's type and message, cut to a length that can be shown and stored."""
    return f"{type(error).__name__}: {error}"[:_LONGEST_DESCRIPTION]
