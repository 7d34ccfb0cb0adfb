"""Turning figures into files on several cores, which is most of a report's time.

A forked process has the figure already. Any other would need it pickled, which costs as much as making it.
"""

import multiprocessing
import signal
from collections import deque
from multiprocessing.connection import Connection

from matplotlib.figure import Figure

from earl_ray.report.canvas import as_png_and_pdf


class FigureRenderer:
    """Gives figures their PNG and PDF. With several `processes` it forks, so the caller must own this process."""

    def __init__(self, processes: int) -> None:
        self._processes = processes
        self._finished: dict[str, tuple[bytes, bytes]] = {}
        self._running: deque[tuple[str, Figure, Connection]] = deque()

    def start(self, name: str, figure: Figure) -> None:
        """Render the figure, in the background if there may be several processes."""
        # The first is rendered here, so that the forks inherit the fonts and modules that it loads.
        if self._processes == 1 or not self._finished:
            self._finished[name] = as_png_and_pdf(figure)
            return
        if len(self._running) == self._processes:
            self._await_oldest()
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        context.Process(target=_render_in_fork, args=(figure, receiver, sender), daemon=True).start()
        sender.close()
        self._running.append((name, figure, receiver))

    def finish(self) -> dict[str, tuple[bytes, bytes]]:
        """Each figure's PNG and PDF, by its name."""
        while self._running:
            self._await_oldest()
        return self._finished

    def _await_oldest(self) -> None:
        name, figure, receiver = self._running.popleft()
        with receiver:
            try:
                self._finished[name] = receiver.recv()
            except (EOFError, OSError):
                # The fork has failed. If the figure is the cause, its error is now raised here.
                self._finished[name] = as_png_and_pdf(figure)


def _render_in_fork(figure: Figure, receiver: Connection, sender: Connection) -> None:
    # It ends in silence on Ctrl-C, or if no one is left to receive.
    receiver.close()
    for number in (signal.SIGINT, signal.SIGPIPE):
        signal.signal(number, signal.SIG_DFL)
    sender.send(as_png_and_pdf(figure))
