"""A progress bar for long work on samples. It is drawn only in a terminal, and a sweep's worker reports instead."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

# Takes the share of the work that is done.
Listener = Callable[[float], None]
# Takes a number of samples that are newly done.
_Advance = Callable[[int], None]
_Value = TypeVar("_Value")

# Often enough for a bar on the driver.
_REPORT_SECONDS = 1.0
# A command that draws a bar of its own sets this, because rich stacks only the bars of one console.
SHARED_CONSOLE: ContextVar["Console | None"] = ContextVar("shared_console", default=None)
_LISTENER: ContextVar[Listener | None] = ContextVar("listener", default=None)
_ADVANCE: ContextVar[_Advance | None] = ContextVar("advance", default=None)


@contextmanager
def counting(description: str, total: int) -> Iterator[None]:
    """Show a bar for `total` samples, which `count` moves. For no samples, show none."""
    if not total:
        yield
        return
    listener = _LISTENER.get()
    with _reporting(listener, total) if listener else _drawing(description, total) as advance, _set(_ADVANCE, advance):
        yield


def count(samples: int) -> None:
    """Move the current bar, if there is one."""
    if advance := _ADVANCE.get():
        advance(samples)


@contextmanager
def reported_to(listener: Listener) -> Iterator[None]:
    """Within this context no bar is drawn. The listener is told how far it would be, and 1 at its end."""
    with _set(_LISTENER, listener):
        yield


@contextmanager
def _drawing(description: str, total: int) -> Iterator[_Advance]:
    # Imported here, because a command that encodes no samples need not wait for rich.
    from rich.console import Console
    from rich.progress import Progress

    console = SHARED_CONSOLE.get() or Console(stderr=True)
    if not console.is_interactive:
        # Older releases of rich print an empty line even for a disabled bar.
        yield lambda samples: None
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        yield partial(bar.advance, bar.add_task(description, total=total))


@contextmanager
def _reporting(listener: Listener, total: int) -> Iterator[_Advance]:
    done, reported_at = 0, time.monotonic()

    def advance(samples: int) -> None:
        nonlocal done, reported_at
        done += samples
        if time.monotonic() - reported_at >= _REPORT_SECONDS:
            reported_at = time.monotonic()
            listener(done / total)

    yield advance
    listener(1.0)


@contextmanager
def _set(variable: ContextVar[_Value], value: _Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
