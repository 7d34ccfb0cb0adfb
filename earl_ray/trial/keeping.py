"""A trained model as the files that a store keeps and an export starts from."""

import io
from collections import OrderedDict

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from PIL import Image
from torch import nn

from earl_ray.backbones.pretrained import Frozen
from earl_ray.data.dataset import Dataset, take
from earl_ray.data.materials import Materials
from earl_ray.learn.base import Learner
from earl_ray.results.card import AUDIT, BUFFER, CARD, SUSPECTS, TENSORS, Card, Preprocessing
from earl_ray.results.tables import to_parquet
from earl_ray.spec.settings import PATH_SETTINGS
from earl_ray.trial.assembly import normalisation
from earl_ray.trial.audit import Audit

_SUSPECTS_SHOWN, _THUMBNAIL, _LONGEST_TEXT = 24, 96, 300


def learnt(preprocess: nn.Module, predictor: nn.Module) -> dict[str, torch.Tensor]:
    """By name, and without the frozen pretrained weights."""
    whole = nn.Sequential(OrderedDict(preprocess=preprocess, classifier=predictor))
    frozen = tuple(f"{name}." for name, module in whole.named_modules() if isinstance(module, Frozen))
    return {name: tensor for name, tensor in whole.state_dict().items() if not name.startswith(frozen)}


def as_safetensors(tensors: dict[str, torch.Tensor]) -> bytes:
    return safetensors.torch.save(
        {name: each.cpu().clone(memory_format=torch.contiguous_format) for name, each in tensors.items()}
    )


def model_files(
    learner: Learner, materials: Materials, tasks: list[list[int]], **provenance: object
) -> dict[str, bytes]:
    settings, dataset, weights = learner.settings, materials.dataset, materials.weights
    facts, samples = dataset.facts, take(dataset.train.inputs, learner.buffer.ids)
    mean, std = normalisation(facts, weights)
    preprocessing = Preprocessing(
        kind=facts.kind,
        shape=list(samples.shape[1:]) if isinstance(samples, np.ndarray) else [],
        columns=list(dataset.columns or (samples.column_names if isinstance(samples, pa.Table) else ())),
        image_size=settings.image_size,
        mean=list(mean),
        std=list(std),
        brightest=facts.brightest,
        flips=facts.flips,
    )
    card = Card.model_validate(
        {
            "class_names": facts.class_names,
            "tasks": tasks,
            "preprocessing": preprocessing,
            "settings": {**vars(settings), **dict.fromkeys((*PATH_SETTINGS, "clip_model"))},
            "weights_revision": weights.revision if weights else None,
            "candidates_seen": learner.buffer.candidates_seen,
            **provenance,
        }
    )
    files = {TENSORS: as_safetensors(learnt(learner.bench.inputs.preprocess, learner.predictor))}
    if learner.buffer.size:
        files[BUFFER] = to_parquet(_buffer_table(learner, samples))
    # Last, because it is what makes the others count.
    return {**files, CARD: card.as_bytes()}


def _buffer_table(learner: Learner, samples: np.ndarray | pa.Table) -> pa.Table:
    buffer = learner.buffer
    columns = {"label": learner.bench.labels[buffer.ids], "task": buffer.tasks, "score": buffer.scores}
    if buffer.logits is not None:
        columns["logits"] = buffer.logits[: buffer.size].tolist()
    if isinstance(samples, pa.Table):
        return pa.table({**columns, **dict(zip(samples.column_names, samples.columns, strict=True))})
    return pa.table({**columns, "sample": pa.array([each.tobytes() for each in samples], pa.large_binary())})


def audit_files(audit: Audit, labels: np.ndarray, dataset: Dataset) -> dict[str, bytes]:
    train, names = dataset.train, np.array(dataset.facts.class_names, object)
    columns = {
        "sample_id": audit.ids if train.rows is None else train.rows[audit.ids],
        **({} if train.names is None else {"id": train.names.take(audit.ids)}),
        "label": names[labels[audit.ids]],
        "suggested_label": names[audit.suggestions],
        "score": audit.scores,
    }
    table = pa.table(columns, metadata={"estimated_noise_rate": repr(audit.noise_rate)})
    return {SUSPECTS: to_parquet(_suspects(table, audit.ids, dataset)), AUDIT: to_parquet(table)}


def _suspects(audit: pa.Table, ids: np.ndarray, dataset: Dataset) -> pa.Table:
    """The head of an audit, whose samples have these ids, with each as a small PNG or as text."""
    samples, shown = take(dataset.train.inputs, ids[:_SUSPECTS_SHOWN]), audit[:_SUSPECTS_SHOWN]
    if isinstance(samples, pa.Table):
        texts = [" | ".join(row.values()) for row in samples.to_pylist()]
    elif isinstance(samples, np.ndarray) and dataset.facts.kind == "images":
        return shown.append_column("png", pa.array([_thumbnail(pixels, dataset.facts.brightest) for pixels in samples]))
    else:
        rows = samples.reshape(len(samples), -1).tolist() if isinstance(samples, np.ndarray) else []
        texts = [
            ", ".join(f"{name} {value:g}" for name, value in zip(dataset.columns, row, strict=False)) for row in rows
        ]
    return shown.append_column("text", pa.array([text[:_LONGEST_TEXT] for text in texts]))


def _thumbnail(pixels: np.ndarray, brightest: int) -> bytes:
    image = Image.fromarray((pixels * (255 // brightest)).squeeze(2) if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_THUMBNAIL, _THUMBNAIL))
    image.save(content := io.BytesIO(), "PNG")
    return content.getvalue()
