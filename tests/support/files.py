"""Small data of a user's, in files."""

import io

import numpy as np
import pandas as pd
from PIL import Image

from earl_ray.datasets.assets import AssetLoader

COLOURS = np.random.default_rng(0).integers(30, 226, (101, 3))


def picture(label, size=(16, 16), seed=0):
    """Speckled, in its class's colour."""
    speckles = np.random.default_rng([label, seed]).integers(-20, 20, (size[1], size[0], 3))
    return Image.fromarray((COLOURS[label] + speckles).astype(np.uint8))


def as_bytes(image, kind="PNG"):
    image.save(content := io.BytesIO(), kind)
    return content.getvalue()


def save(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def class_folders(root, names, each=5, size=(16, 16), seed=0):
    for label, name in enumerate(names):
        for number in range(each):
            save(root / name / f"{number}.png", picture(label, size, seed + number))
    return root


def measurements(names=("NA", "café", "b", "c"), each=10):
    """A table whose classes lie far apart."""
    random, labels = np.random.default_rng(0), np.tile(np.arange(len(names)), each)
    values = 10 * np.eye(len(names))[labels] + random.normal(size=(len(labels), len(names)))
    return pd.DataFrame(values.round(2)).add_prefix("x").assign(label=np.array(names)[labels])


def gathered(**given):
    """The settings and assets of a trial."""
    loader = AssetLoader()
    return loader.gather(
        loader.settings({name: str(v) if name in ("data", "noise_file") else v for name, v in given.items()})
    )


def custom(path, **given):
    """A user's dataset, for a method whose default backbone needs no download."""
    return gathered(dataset="custom", data=path, **{"method": "er", **given})[1].dataset
