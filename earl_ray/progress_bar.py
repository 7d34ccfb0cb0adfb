"""A progress bar for long work on samples. It is drawn only in a terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console

# A command that draws a bar of its own sets this, because rich stacks only the bars of one console.
SHARED_CONSOLE: ContextVar["Console | None"] = ContextVar("shared_console", default=None)
_ADVANCE: ContextVar[Callable[[int], None] | None] = ContextVar("advance", default=None)


@contextmanager
def counting(description: str, total: int) -> Iterator[None]:
    """Show a bar for `total` samples, which `count` moves. For no samples, show none."""
    # Imported here, because a command that encodes no samples need not wait for rich.
    from rich.console import Console
    from rich.progress import Progress

    console = SHARED_CONSOLE.get() or Console(stderr=True)
    if not total or not console.is_interactive:
        yield
        return
    with Progress(console=console, transient=True, redirect_stdout=False) as bar:
        token = _ADVANCE.set(partial(bar.advance, bar.add_task(description, total=total)))
        try:
            yield
        finally:
            _ADVANCE.reset(token)


def count(samples: int) -> None:
    """Move the current bar, if there is one."""
    if advance := _ADVANCE.get():
        advance(samples)
