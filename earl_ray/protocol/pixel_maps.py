"""How each task of the scenarios `permuted` and `rotated` moves an image's pixels."""

import numpy as np
from PIL import Image

from earl_ray.randomness import Source, generator

# Each task draws its angle from 0 up to this, as in Buzzega et al. (2020).
_LARGEST_DEGREES = 180


def pixel_maps(scenario: str, height: int, width: int, tasks: int, seed: int) -> np.ndarray:
    """By task and pixel, the stored pixel that it shows. Pixels count row by row, and one past the last is black."""
    randoms = (generator(seed, Source.SCENARIO, task) for task in range(tasks))
    if scenario == "permuted":
        return np.stack([random.permutation(height * width) for random in randoms])
    return np.stack([rotation_map(height, width, random.uniform(0, _LARGEST_DEGREES)) for random in randoms])


def rotation_map(height: int, width: int, degrees: float) -> np.ndarray:
    """The map of a turn anticlockwise about the centre, in which each pixel shows the nearest stored one."""
    positions = Image.fromarray(np.arange(height * width, dtype=np.int32).reshape(height, width))
    turned = positions.rotate(degrees, Image.Resampling.NEAREST, fillcolor=height * width)
    return np.asarray(turned, np.int64).ravel()
