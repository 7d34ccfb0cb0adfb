"""Pausing trials in their first training step, so that a kill finds them training however fast the machine is."""

from tests.support.processes import wait_for
from tests.support.trials import ROOT

# It is appended to the example of a user's method, whose parts it uses.
_PAUSED_METHOD = """
import os, pathlib, time

def paused_loss(logits, labels):
    folder = pathlib.Path({folder!r})
    while not (folder / "resume").exists():
        (folder / (str(os.getpid()) + ".paused")).touch()
        time.sleep(0.1)
    return generalised_cross_entropy(logits, labels)

method = earl_ray.recipe("earl", stream_loss=paused_loss, evict=evict_from_the_largest_task)
"""


class PausedMethod:
    """A user's method, written into `folder`, whose workers wait until `resume` is called."""

    name = "paused:method"

    def __init__(self, folder):
        self._folder = folder
        example = (ROOT / "searches/own_method.py").read_text()
        (folder / "paused.py").write_text(example + _PAUSED_METHOD.format(folder=str(folder)))

    def await_workers(self, count, driver, log):
        def are_paused():
            assert driver.poll() is None, log.read_text()
            return len(list(self._folder.glob("*.paused"))) >= count

        wait_for(are_paused)

    def resume(self):
        (self._folder / "resume").touch()
