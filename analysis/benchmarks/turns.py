"""Timing contenders in turns, so that a machine's drift reaches them all alike."""

import multiprocessing
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

# A contender yields once when it is set up, and then after each slice of work. It may yield a result.
Contender = Callable[[], Iterator[Any]]
_END = "the end"


def take_turns(contenders: Mapping[str, Contender]) -> dict[str, list[tuple[float, Any]]]:
    """The CPU seconds and result of each slice. Each contender has a process, so none gains from another's set-up."""
    context = multiprocessing.get_context("spawn")
    pipes = {}
    for name, contender in contenders.items():
        pipes[name], theirs = context.Pipe()
        context.Process(target=_serve, args=(contender, theirs), daemon=True).start()
        theirs.close()
    for pipe in pipes.values():
        pipe.recv()
    slices: dict[str, list[tuple[float, Any]]] = {name: [] for name in contenders}
    while pipes:
        for name, pipe in list(pipes.items()):
            pipe.send("go")
            if (answer := pipe.recv()) == _END:
                del pipes[name]
            else:
                slices[name].append(answer)
    return slices


def use_checkout(folder: str) -> None:
    """For a contender to call first. What it imports from now on comes from that checkout of the project."""
    for name in [name for name in sys.modules if name.partition(".")[0] in ("earl_ray", "analysis")]:
        del sys.modules[name]
    sys.path.insert(0, str(Path(folder).absolute()))


def _serve(contender: Contender, pipe: Connection) -> None:
    torch.set_num_threads(1)
    work = contender()
    pipe.send(next(work))
    while pipe.recv():
        started = time.process_time()
        result = next(work, _END)
        pipe.send(_END if result is _END else (time.process_time() - started, result))
        if result is _END:
            return


def total(slices: list[tuple[float, Any]]) -> float:
    """The seconds of all slices."""
    return sum(seconds for seconds, _ in slices)
