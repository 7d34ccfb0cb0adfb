"""What a frozen pretrained encoder makes of the samples."""

import hashlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch

from earl_ray import progress_bar
from earl_ray.backbones.inference import InferenceEncoder
from earl_ray.backbones.inner_layers import with_inner_layers
from earl_ray.backbones.preprocessing import Pixels
from earl_ray.backbones.pretrained import build_encoder, load_tokenizer
from earl_ray.cache.vectors import KEY_TYPE, Compute, Content, computed_once
from earl_ray.cache.weights import Weights
from earl_ray.files.rowfile import LazyArray
from earl_ray.learn.batches import chunks
from earl_ray.learn.inputs import Images, Inputs, Texts
from earl_ray.learn.transformed import as_inputs
from earl_ray.samples.dataset import Samples, take
from earl_ray.settings.identity import digest
from earl_ray.settings.trial import Settings

# Shows the user a line of text.
Note = Callable[[str], object]

# Samples in one pass of an encoder. On a CPU, larger batches no longer fit the caches.
_CPU_BATCH = 32
_GPU_BATCH = 256
# Samples that are read at once for their digests.
_DIGESTS_AT_ONCE = 256


class SampleSet(NamedTuple):
    """Stored samples. If `identity` names their content, their frozen features are cached under it."""

    samples: Samples
    identity: tuple[str, ...] | None = None

    @classmethod
    def cached(cls, samples: Samples) -> "SampleSet":
        """Samples of no dataset, whose features are to be cached all the same."""
        keys = input_digests(samples, np.arange(len(samples)))
        return cls(samples, (hashlib.sha256(keys.tobytes()).hexdigest(),))


def input_digests(samples: Samples, ids: np.ndarray) -> np.ndarray:
    """For each of these texts or images, a digest of all that an encoder reads of it."""
    digests = []
    for some in chunks(ids, _DIGESTS_AT_ONCE):
        taken = take(samples, some)
        if isinstance(taken, pa.Table):
            texts = [each.to_pylist() for each in taken.columns if each.type in (pa.string(), pa.large_string())]
            contents = [repr(row).encode() for row in zip(*texts, strict=True)]
        else:
            assert isinstance(taken, np.ndarray)
            contents = [repr(each.shape).encode() + each.tobytes() for each in taken]
        digests += [hashlib.sha256(content).digest()[: KEY_TYPE.itemsize] for content in contents]
    return np.array(digests, KEY_TYPE)


def encoder_inputs(
    samples: Samples,
    weights: Weights,
    size: int,
    device: torch.device,
    brightest: int = 255,
    interpolation: str | None = None,
) -> Inputs:
    """The samples as a pretrained encoder reads them. `size` is the side of an image, or the most tokens of a text."""
    if isinstance(samples, pa.Table):
        return Texts(samples, load_tokenizer(weights), size, device)
    assert isinstance(samples, np.ndarray | LazyArray)
    pixels = Pixels(*weights.normalisation(brightest), size, interpolation or weights.interpolation, brightest)
    return as_inputs(samples, lambda rows: Images(rows, pixels, device, flips=False))


def frozen_encoder(weights: Weights, settings: Settings) -> torch.nn.Module:
    """The pretrained encoder, with as many of its inner layers as the settings ask for."""
    encoder = build_encoder(weights, settings.image_size)[0]
    if settings.inner_layers and settings.image_size:
        return with_inner_layers(encoder, settings.inner_layers, settings.image_size)
    return encoder


def frozen_features(
    sample_set: SampleSet,
    needed: np.ndarray,
    weights: Weights,
    settings: Settings,
    brightest: int,
    device: torch.device,
    precision: str,
    note: Note,
) -> np.ndarray:
    """By sample id, computed in `precision`. At least the rows of the `needed` samples are filled."""
    samples, identity = sample_set
    size = settings.image_size or settings.max_tokens
    assert size

    def load() -> Compute:
        once = " This is done only once." if identity else ""
        note(f"Computing the features of {settings.backbone}.{once}")
        encoder = InferenceEncoder(frozen_encoder(weights, settings), settings.image_size, precision)
        return encoding(encoder, encoder_inputs(samples, weights, size, device, brightest, settings.interpolation))

    if identity is None:
        compute = load()
        with progress_bar.counting("Encoding samples", len(samples)):
            return compute(np.arange(len(samples)))
    function = digest([weights.revision, size, settings.inner_layers, settings.interpolation, precision, brightest])
    name, content = digest([*identity, function]), Content(function, partial(input_digests, samples))
    return computed_once(name, len(samples), needed, load, content)


def encoding(encoder: torch.nn.Module, inputs: Inputs) -> Compute:
    """A function from sample ids to the encoder's outputs."""
    encoder = encoder.to(inputs.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]
    size = _CPU_BATCH if inputs.device.type == "cpu" else _GPU_BATCH

    @torch.no_grad()
    def encode(stored: torch.Tensor) -> torch.Tensor:
        outputs = encoder(inputs.prepare(stored))
        progress_bar.count(len(stored))
        return outputs

    return lambda ids: inputs.apply(encode, ids, size)
