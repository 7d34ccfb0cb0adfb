"""EARL beside Mammoth's and ER-ACE beside Avalanche's, on the Fashion protocol.

Avalanche is timed if `avalanche-lib` can be imported. Mammoth is timed if `--mammoth` names a checkout of it, and
`--fashion` a folder with the dataset's four .gz files.
"""

import importlib.util
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from analysis.benchmarks.fashion import PROTOCOL, avalanche_tasks, product_tasks
from analysis.benchmarks.mammoth import mammoth_trial
from analysis.benchmarks.turns import Contender, take_turns, total
from earl_ray.console.text import table
from earl_ray.settings.resolve import resolve

IS_SPEED_TARGET = True


def measure(fashion: str | None, mammoth: str | None, before: str | None) -> str:
    """CPU seconds of training and testing, without start-up. The checkout `before` is timed beside the peers too."""
    given = {**PROTOCOL, "data": fashion}
    peers: dict[str, tuple[str, Contender]] = {}
    if mammoth and fashion:
        peers["earl"] = "Mammoth", partial(_mammoth, Path(mammoth).absolute(), Path(fashion).absolute())
    if importlib.util.find_spec("avalanche"):
        peers["er_ace"] = "Avalanche", partial(avalanche_tasks, given)
    if not peers:
        return "Neither Mammoth nor Avalanche is there to be timed."
    checkouts = {"now": None} | ({"before": before} if before else {})
    ours = {
        f"{method}, {release}": partial(product_tasks, {**given, "method": method}, checkout)
        for method in peers
        for release, checkout in checkouts.items()
    }
    seconds = {name: total(slices) for name, slices in take_turns({**ours, **dict(peers.values())}).items()}
    lines = []
    for name in ours:
        peer, _ = peers[name.partition(",")[0]]
        ratio = seconds[peer] / seconds[name]
        lines.append([name, f"{seconds[name]:.1f}", peer, f"{seconds[peer]:.1f}", f"{ratio:.1f}"])
    return table(["method", "seconds", "peer", "its seconds", "times its speed"], lines)


def _mammoth(checkout: Path, fashion: Path) -> Iterator[None]:
    """Its own training loop, on Fashion-MNIST's files in the place of MNIST's."""
    settings = resolve(PROTOCOL)
    options = {
        "dataset": "seq-mnist",
        "model": "er_ace_aer_abs",
        "lr": settings.lr,
        "batch_size": settings.batch_size,
        "minibatch_size": settings.batch_size,
        "buffer_size": settings.buffer_size,
        "n_epochs": settings.epochs,
        "noise_type": "symmetric",
        "noise_rate": settings.noise_rate,
        "seed": settings.seed,
    }
    with mammoth_trial(checkout, fashion, options) as run:
        yield None
        run()
        yield None
