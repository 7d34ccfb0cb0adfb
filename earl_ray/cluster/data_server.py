"""How a trial's data reaches its worker.

Small data lies in Ray's object store. Large files stay on the driver's node, and other nodes copy them piece by piece
the first time that they need them.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray

from earl_ray.cache.folders import made_once
from earl_ray.cache.weights import Weights
from earl_ray.cluster.actors import start_beside_driver
from earl_ray.cluster.messages import Claim
from earl_ray.cluster.shared_rows import RowKeeper
from earl_ray.datasets.assets import AssetLoader, TrialAssets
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


class SharedAssets:
    """The driver's side: it makes each trial's assets available to the cluster, once."""

    def __init__(self, loader: AssetLoader) -> None:
        self._loader = loader
        self._references: dict[TrialAssets, ray.ObjectRef] = {}
        self._data_server: Any = None

    def added_to(self, claim: Claim) -> Claim:
        """The claim, with where its worker finds the trial's assets and checkpoint."""
        assets = self._loader.gather(claim.trial.settings)[1]
        if assets not in self._references:
            # The object store holds one copy for each node, which its trials read in place.
            self._references[assets] = ray.put(assets)
        if assets.has_files and self._data_server is None:
            self._data_server = start_beside_driver(DataServer)
        return claim._replace(
            assets=self._references[assets],
            data_server=self._data_server,
            driver_node=ray.get_runtime_context().get_node_id(),
            # Hundreds may wait after a crash. The object store spills them to disk, which the mailbox could not.
            checkpoint=claim.checkpoint and ray.put(claim.checkpoint),
        )

    def release(self, job: int) -> None:
        """The job has ended, so others may compute the frozen features that it had claimed."""
        if self._data_server:
            self._data_server.release.remote(job)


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
