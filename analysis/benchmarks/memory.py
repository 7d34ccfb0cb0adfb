"""Peak memory on a folder of images, against how many it holds."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from analysis.benchmarks.sweeps import timed
from earl_ray.console.text import table

_SETTINGS = ("dataset=custom", "data=images", "backbone=mlp", "epochs=2", "buffer_size=500", "lr=0.003")


def measure() -> str:
    """Listing, decoding, training and the audit are all in the one process that is measured."""
    lines, random = [], np.random.default_rng(0)
    command = [sys.executable, "-m", "earl_ray", "run", *(word for each in _SETTINGS for word in ("--set", each))]
    for count in (5000, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            for number in range(count):
                (path := Path(folder, "images", str(number % 10), f"{number}.jpg")).parent.mkdir(
                    parents=True, exist_ok=True
                )
                Image.fromarray(random.integers(256, size=(64, 64, 3), dtype=np.uint8)).save(path)
            seconds, _, megabytes = timed(command, folder)
        lines.append([count, round(count * 64 * 64 * 3 / 2**20), megabytes, f"{seconds:.0f}"])
    return table(["images", "decoded MB", "peak MB", "seconds"], lines)
