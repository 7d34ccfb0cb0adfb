"""Starting a command and ending all that it started, and nothing else."""

import itertools
import os
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

Found = TypeVar("Found")

# Above the ports of Ray's workers. Even 10,000 higher, they are below those that Linux gives to outgoing connections,
# one of which could otherwise take a port before its server starts.
_PORTS = range(20_000, 22_700)
# Processes that run side by side start far apart, and none gives a port twice in a row.
_next_ports = itertools.islice(itertools.cycle(_PORTS), 100 * os.getpid() % len(_PORTS), None)


@contextmanager
def started(command: Sequence[Any], log: Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Run the command in a session of its own, with its output in `log`. On leaving, kill all that it started."""
    with log.open("ab") as output:
        arguments = [str(argument) for argument in command]
        process = subprocess.Popen(
            arguments, stdout=output, stderr=output, stdin=subprocess.DEVNULL, start_new_session=True, **options
        )
    try:
        yield process
    finally:
        kill(family(process))
        process.wait()


def family(leader: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """The living processes that it started, orphans included."""
    members: dict[psutil.Process, None] = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if os.getsid(process.pid) == leader.pid and process.status() != psutil.STATUS_ZOMBIE:
                members |= dict.fromkeys([process, *process.children(recursive=True)])
    return list(members)


def trial_workers(leader: subprocess.Popen[bytes]) -> list[psutil.Process]:
    """Its Tune actors and Train workers."""
    workers = []
    for process in family(leader):
        with suppress(psutil.Error):
            if " ".join(process.cmdline()).startswith(("ray::ImplicitFunc", "ray::RayTrainWorker")):
                workers.append(process)
    return workers


def kill(processes: Sequence[psutil.Process]) -> None:
    """Send SIGKILL to those that are still alive."""
    for process in processes:
        with suppress(psutil.Error):
            process.kill()


def wait_for(condition: Callable[[], Found], seconds: float = 180) -> Found:
    """The first true value of `condition`. Raises TimeoutError after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"Still waiting after {seconds} seconds.")
        time.sleep(0.2)
    return found


def free_port(spare_above: int = 0) -> int:
    """A port that is free, as is the one `spare_above` higher."""
    return next(port for port in _next_ports if not (listens(port) or listens(port + spare_above)))


def listens(port: int) -> bool:
    """Whether a server has this port of the loopback address."""
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0
