"""An object that lives in a process of its own, where a crash, a hang or a broken CUDA context harms nobody."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from earl_ray.errors import describe

# Enough of what a crashed process printed last to tell the cause.
_OUTPUT_TAIL_BYTES = 300


class ProbeFailed(Exception):
    """A call raised, crashed or hung. The message says which, as a clause."""


class Isolated:
    """The new process builds the object on the first `call`, and later calls name its methods.

    `multiprocessing.Process` would run the user's main script again in the new process.
    """

    def __init__(self, patience_seconds: float) -> None:
        """The process is killed if a call takes longer than `patience_seconds`."""
        self._patience_seconds = patience_seconds
        self._has_hung = False
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                # -P keeps a user's file in the working directory from hiding a module.
                # Warnings are off, because the last line of output is given as the cause of a crash.
                [sys.executable, "-P", "-Wignore", "-m", __name__, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                # Ray adds a job's folders to the path of its workers alone.
                env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
            )

    def call(self, what: type | str, *arguments: Any) -> Any:
        """Build the object from its class, or call its method of this name. Raises ProbeFailed."""
        watchdog = threading.Timer(self._patience_seconds, self._give_up)
        watchdog.start()
        try:
            self._connection.send((what, arguments))
            error, value = self._connection.recv()
        except (EOFError, OSError):
            raise ProbeFailed(self._cause_of_death()) from None
        finally:
            watchdog.cancel()
        if error:
            raise ProbeFailed(f"the probe raised {error}")
        return value

    def close(self) -> None:
        """End the process, which frees all that it held on the GPU."""
        self._process.kill()
        self._process.wait()
        self._connection.close()
        self._output.close()

    def _give_up(self) -> None:
        self._has_hung = True
        self._process.kill()

    def _cause_of_death(self) -> str:
        status = self._process.wait()
        if self._has_hung:
            return f"the probe gave no answer in {self._patience_seconds:g} seconds"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _OUTPUT_TAIL_BYTES))
        last_line = self._output.read().decode(errors="replace").strip().rpartition("\n")[2]
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return f"the probe crashed ({ending}{f': {last_line}' if last_line else ''})"


def _serve(connection: Connection) -> None:
    served = None
    while True:
        what, arguments = connection.recv()
        try:
            if isinstance(what, str):
                connection.send((None, getattr(served, what)(*arguments)))
            else:
                served = what(*arguments)
                connection.send((None, None))
        except Exception as error:
            connection.send((describe(error).splitlines()[0].rstrip("."), None))


if __name__ == "__main__":
    # This ends with an EOFError if the caller dies first.
    _serve(Connection(int(sys.argv[1])))
