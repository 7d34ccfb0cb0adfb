"""Capturing what a worker prints during a trial, so that it reaches the store from whichever node ran the trial."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# Of longer output, this much of the start and of the end is kept. A print in every step could fill a store.
KEPT_AT_EACH_END = 2**19
# Output is also sent while the trial runs, for the case that it hangs or its node is lost.
SEND_SECONDS = 10.0
_STDOUT, _STDERR = 1, 2


@contextmanager
def captured(path: Path, send: Callable[[bytes], object]) -> Iterator[None]:
    """Redirect this process's output to `path`, and send all of it so far whenever it has grown.

    The redirection is of the file descriptors, so it includes logging, C libraries and child processes. The file is
    deleted at the end. If the process dies first, `take_leftover` can still read it.
    """
    has_ended = threading.Event()

    def send_as_it_grows() -> None:
        sent, is_last_round = 0, False
        while not is_last_round:
            is_last_round = has_ended.wait(SEND_SECONDS)
            if (size := path.stat().st_size) > sent:
                send(_excerpt(path))
                sent = size

    path.touch(mode=0o600)
    sender = threading.Thread(target=send_as_it_grows, daemon=True)
    sender.start()
    try:
        with _redirected(path):
            yield
    finally:
        has_ended.set()
        sender.join()
        path.unlink(missing_ok=True)


def take_leftover(path: Path) -> bytes:
    """Read and delete the output of a process that died while it was captured. It is empty if there is none."""
    try:
        return _excerpt(path)
    except FileNotFoundError:
        return b""
    finally:
        path.unlink(missing_ok=True)


@contextmanager
def _redirected(path: Path) -> Iterator[None]:
    def flush() -> None:
        sys.stdout.flush()
        sys.stderr.flush()

    flush()
    originals = {descriptor: os.dup(descriptor) for descriptor in (_STDOUT, _STDERR)}
    try:
        with path.open("ab") as file:
            for descriptor in originals:
                os.dup2(file.fileno(), descriptor)
        yield
        flush()
    finally:
        for descriptor, original in originals.items():
            os.dup2(original, descriptor)
            os.close(original)


def _excerpt(path: Path) -> bytes:
    with path.open("rb") as file:
        left_out = os.fstat(file.fileno()).st_size - 2 * KEPT_AT_EACH_END
        if left_out <= 0:
            return file.read(2 * KEPT_AT_EACH_END)
        start = file.read(KEPT_AT_EACH_END)
        file.seek(left_out, os.SEEK_CUR)
        return start + f"\n[{left_out:,} bytes are left out here]\n".encode() + file.read(KEPT_AT_EACH_END)
