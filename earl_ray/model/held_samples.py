"""A buffer's entries together with their samples, as the table that an export holds."""

import numpy as np
import pyarrow as pa
import torch

from earl_ray.learn.buffer import Buffer
from earl_ray.model.samples import SAMPLE_TYPES, random_samples
from earl_ray.samples.dataset import Samples
from earl_ray.store.card import Card

EMPTY = pa.table({"label": np.zeros(0, np.int64)})


def as_table(buffer: Buffer, labels: np.ndarray, entry_samples: Samples) -> pa.Table:
    """A row for each entry. Texts keep their columns, and any other sample is its bytes."""
    columns = {"label": labels[buffer.ids], "task": buffer.tasks.copy(), "score": buffer.scores.copy()}
    if buffer.logits is not None:
        columns["logits"] = buffer.logits[: buffer.size].tolist()
    if isinstance(entry_samples, pa.Table):
        return pa.table({**columns, **dict(zip(entry_samples.column_names, entry_samples.columns, strict=True))})
    assert isinstance(entry_samples, np.ndarray)
    return pa.table({**columns, "sample": pa.array([each.tobytes() for each in entry_samples], pa.large_binary())})


def fits(held: pa.Table, card: Card) -> bool:
    """Whether the table can be this model's buffer."""
    known = card.preprocessing
    needed = {"label", "task", "score", *(known.columns if known.kind == "text" else ["sample"])}
    return (
        needed <= set(held.column_names)
        and len(held) <= (card.settings["buffer_size"] or 0)
        and set(held["label"].to_pylist()) <= set(card.seen)
    )


def samples(held: pa.Table, card: Card) -> Samples:
    """The table's samples, in their stored form."""
    known = card.preprocessing
    if not len(held):
        return random_samples(known, 0)
    if known.kind == "text":
        return held.select(known.columns)
    return np.frombuffer(b"".join(held["sample"].to_pylist()), SAMPLE_TYPES[known.kind]).reshape(-1, *known.shape)


def refill(buffer: Buffer, held: pa.Table, candidates_seen: int) -> None:
    """Put the table's entries into an empty buffer. Their sample ids are their rows."""
    buffer.candidates_seen = candidates_seen
    for row in range(len(held)):
        buffer.put(row, row, held["task"][row].as_py(), held["score"][row].as_py())
    if buffer.logits is not None and len(held):
        logits = torch.tensor(held["logits"].to_pylist())
        # A class that did not exist yet gets the entry's lowest logit.
        buffer.logits[: len(held)] = logits.amin(1, keepdim=True)
        buffer.logits[: len(held), : logits.shape[1]] = logits
