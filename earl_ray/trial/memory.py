"""How much a model carries from one task to the next, so that a buffer and a set of statistics compare fairly."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earl_ray.architecture.encoder import EncoderArchitecture
from earl_ray.cache.folders import made_once
from earl_ray.learn import state
from earl_ray.model.trainer import Trainer
from earl_ray.settings.identity import digest

# The papers count decimal megabytes: ResNet-18 with 2,000 CIFAR images is their 51 MB.
_BYTES_PER_MB = 10**6
_SIZE_FILE = "bytes.txt"


def memory_mb(trainer: Trainer) -> float:
    """The megabytes of all weights, frozen ones included, the method's state, and the training samples that it holds.

    A held sample counts in its stored form.
    """
    architecture, learner = trainer.architecture, trainer.learner
    if architecture.settings.reads_features and architecture.weights:
        networks = [architecture.preprocess.state_dict(), learner.predictor.state_dict()]
        encoder_bytes = _frozen_encoder_bytes(trainer)
    else:
        networks, encoder_bytes = [architecture.whole_network(learner.predictor).state_dict()], 0
    carried = [state.state_dict(learner.all_carried()), trainer.learnt_samples.as_tensors()]
    tensor_bytes = _distinct_bytes([*networks, *carried])
    sample_bytes = architecture.sample_format.nbytes(trainer.train.samples, _held_ids(trainer))
    return (encoder_bytes + tensor_bytes + sample_bytes) / _BYTES_PER_MB


def _held_ids(trainer: Trainer) -> np.ndarray:
    learner = trainer.learner
    if learner.bench.recipe.merges_tasks:
        # Joint training has to keep every sample.
        return np.flatnonzero(learner.bench.labels >= 0)
    return np.unique(np.concatenate([buffer.ids for buffer in (learner.buffer, *learner.other_buffers)]))


def _frozen_encoder_bytes(trainer: Trainer) -> int:
    """As it was published, in fp32, so that the figure does not depend on the hardware.

    It is cached, because a trial on cached features would otherwise build the encoder only to measure it.
    """
    architecture = trainer.architecture
    assert isinstance(architecture, EncoderArchitecture) and architecture.weights

    def measure(folder: Path) -> None:
        (folder / _SIZE_FILE).write_text(str(_distinct_bytes(architecture.published_encoder().state_dict())))

    folder = made_once("encoder_bytes", digest([architecture.weights.revision, trainer.settings.image_size]), measure)
    return int((folder / _SIZE_FILE).read_text())


def _distinct_bytes(nested: Any) -> int:
    """A tensor that two modules share counts once."""
    return sum({(tensor.device, tensor.data_ptr()): tensor.nbytes for tensor in _tensors(nested)}.values())


def _tensors(nested: Any) -> Iterator[torch.Tensor]:
    if isinstance(nested, torch.Tensor):
        yield nested
    elif isinstance(nested, Mapping | list | tuple):
        for child in nested.values() if isinstance(nested, Mapping) else nested:
            yield from _tensors(child)
