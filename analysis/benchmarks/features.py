"""Frozen features: three pretrained encoders, plain and as a trial runs them. The weights come from the hub."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from analysis.benchmarks.turns import take_turns
from earl_ray.architecture.encoder import encoding
from earl_ray.architecture.images import pretrained_inputs
from earl_ray.backbones.inference import InferenceEncoder
from earl_ray.backbones.pretrained import build_encoder, load_tokenizer
from earl_ray.cache.weights import find_weights
from earl_ray.console.text import table
from earl_ray.learn.hardware import keep_freed_memory
from earl_ray.learn.inputs import Texts
from earl_ray.settings.resolve import resolve
from earl_ray.testing.trials import CPU

IS_SPEED_TARGET = True
_ROUNDS = 3
# Each encoder with the side of its images (None for text), and the samples in a slice of about a second.
_ENCODERS = (
    ("hf:sentence-transformers/all-MiniLM-L6-v2", None, 128),
    ("timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", 224, 32),
    ("timm:resnet18.a1_in1k", 128, 128),
    ("timm:resnet18.a1_in1k", 224, 32),
)
_MOST_TOKENS = 128
_PLAIN_BATCH = 32
# The libraries' own way, and what release 0.2 did: channels-last, with freed memory kept and texts sorted by length.
_PLAIN, _BEFORE = "plain", "release 0.2"


def measure() -> str:
    """Each way's speed, and the least cosine between its features and the plain ones."""
    ways = [_PLAIN, _BEFORE, *dict.fromkeys(["fp32", CPU.backbone_precision(resolve({}))])]
    slices = take_turns({way: partial(_encode, way) for way in ways})
    lines = []
    for index, (name, side, samples) in enumerate(_ENCODERS):
        own = {way: slices[way][index :: len(_ENCODERS)] for way in ways}
        seconds = {way: statistics.median(each for each, _ in own[way]) for way in ways}
        for way in ways:
            cosine = torch.cosine_similarity(torch.tensor(own[way][0][1]), torch.tensor(own[_PLAIN][0][1])).min()
            speeds = (f"{seconds[other] / seconds[way]:.2f}" for other in (_PLAIN, _BEFORE))
            lines.append([name, side, way, f"{1000 * seconds[way] / samples:.1f}", *speeds, f"{cosine:.4f}"])
    note = "" if "bf16" in ways else "\nThis CPU has no native bf16."
    return table(["encoder", "side", "way", "ms a sample", "times plain", "times 0.2", "cosine"], lines) + note


def _encode(way: str) -> Iterator[Any]:
    if way != _PLAIN:
        keep_freed_memory()
    work = [_encoding(way, *each) for each in _ENCODERS]
    for compute in work:
        compute()
    yield None
    for compute in work * _ROUNDS:
        yield compute()


def _encoding(way: str, name: str, side: int | None, count: int) -> Any:
    weights = find_weights("backbone", name, may_download=True)
    assert weights
    encoder, ids = build_encoder(weights, side)[0].eval().requires_grad_(False), np.arange(count)
    samples = _samples(side, count)
    if side:
        inputs = pretrained_inputs(samples, weights, side, CPU.device)
    else:
        inputs = Texts(samples, load_tokenizer(weights), _MOST_TOKENS, CPU.device)
    if way == _PLAIN:
        batches = np.split(ids, count // _PLAIN_BATCH)
        return lambda: np.concatenate([encoder(inputs.prepare(inputs.fetch(some)).contiguous()) for some in batches])
    return partial(encoding(encoder if way == _BEFORE else InferenceEncoder(encoder, side, way), inputs), ids)


def _samples(side: int | None, count: int) -> Any:
    """Random images of CIFAR's size, or texts of 10 to 60 common words."""
    random = np.random.default_rng(0)
    if side:
        return random.integers(256, size=(count, 32, 32, 3), dtype=np.uint8)
    words = ["the", "bank", "card", "was", "not", "sent", "to", "my", "new", "house", "last", "week"]
    return pa.table({"text": [" ".join(random.choice(words, length)) for length in random.integers(10, 61, count)]})
