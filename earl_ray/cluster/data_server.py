"""Large files on the driver's node, which other nodes copy piece by piece the first time that they need them."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from earl_ray.cache.folders import made_once
from earl_ray.cache.weights import Weights
from earl_ray.cluster.shared_rows import RowKeeper
from earl_ray.datasets.assets import TrialAssets
from earl_ray.files.rowfile import RowFile
from earl_ray.samples.dataset import Dataset, Split

# Bytes in one reply: enough to hide the latency, and little for the object store to hold.
_PIECE = 2**24


class DataServer(RowKeeper):
    """The actor that serves the files and keeps the frozen features, on the driver's node."""

    def weight_files(self, weights: Weights) -> list[Path]:
        """The files of these pretrained weights."""
        return weights.files

    def read(self, path: Path, start: int) -> bytes:
        """A piece of the file from byte `start` on. It is empty at the end."""
        with path.open("rb") as file:
            file.seek(start)
            return file.read(_PIECE)


def on_this_node(assets: TrialAssets, data_server: Any, driver_node: str) -> TrialAssets:
    """The same assets, with their files in this node's cache."""

    def copy(paths: list[Path], folder: Path) -> None:
        for path in paths:
            with (folder / path.name).open("wb") as file:
                while piece := ray.get(data_server.read.remote(path, file.tell())):
                    file.write(piece)

    def of_split(split: Split) -> Split:
        if not isinstance(rows := split.inputs, RowFile):
            return split
        folder = made_once("decoded", rows.path.parent.name, partial(copy, [rows.path]))
        return replace(split, inputs=replace(rows, path=folder / rows.path.name))

    def of_dataset(dataset: Dataset) -> Dataset:
        return replace(dataset, train=of_split(dataset.train), test=of_split(dataset.test))

    def of_weights(weights: Weights) -> Weights:
        def fill(folder: Path) -> None:
            copy(ray.get(data_server.weight_files.remote(weights)), folder)

        return replace(weights, folder=made_once("weights", weights.revision, fill))

    if ray.get_runtime_context().get_node_id() == driver_node:
        return assets
    return replace(
        assets,
        dataset=of_dataset(assets.dataset),
        weights=assets.weights and of_weights(assets.weights),
        labeller=assets.labeller and of_weights(assets.labeller),
        to_label=assets.to_label and of_dataset(assets.to_label),
    )
