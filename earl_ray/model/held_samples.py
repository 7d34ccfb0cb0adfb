"""A buffer's entries together with their samples, as the table that an export holds."""

import numpy as np
import pyarrow as pa
import torch

from earl_ray.learn.buffer import Buffer
from earl_ray.model.card import Card
from earl_ray.protocol.stream import Stream
from earl_ray.samples.dataset import Samples, take
from earl_ray.samples.formats import SampleFormat

EMPTY = pa.table({"label": np.zeros(0, np.int64), "task": np.zeros(0, np.int64), "score": np.zeros(0)})


def as_table(buffer: Buffer, stream: Stream, samples: Samples, sample_format: SampleFormat) -> pa.Table:
    """A row for each entry, with its sample from among the training `samples`."""
    columns = {"label": stream.labels[buffer.ids], "task": buffer.tasks.copy(), "score": buffer.scores.copy()}
    if stream.weights is not None:
        columns["weight"] = stream.weights[buffer.ids]
    if buffer.logits is not None:
        columns["logits"] = buffer.logits[: buffer.size].tolist()
    return pa.table(columns | sample_format.as_columns(take(samples, buffer.ids)))


def fits(held: pa.Table, card: Card) -> bool:
    """Whether the table can be this model's buffer."""
    needed = {"label", "task", "score", *card.preprocessing.as_columns(card.preprocessing.examples(0))}
    return (
        needed <= set(held.column_names)
        and len(held) <= (card.settings["buffer_size"] or card.settings.get("keep_rows") or 0)
        and set(held["label"].to_pylist()) <= set(card.seen)
    )


def samples(held: pa.Table, card: Card) -> Samples:
    """The table's samples, in their stored form."""
    return card.preprocessing.from_columns(held) if len(held) else card.preprocessing.examples(0)


def weights(held: pa.Table) -> np.ndarray:
    """Each row's weight."""
    return held["weight"].to_numpy() if "weight" in held.column_names else np.ones(len(held), np.float32)


def refill(buffer: Buffer, held: pa.Table, candidates_seen: int) -> None:
    """Put the table's entries into an empty buffer. Their sample ids are their rows."""
    buffer.candidates_seen = candidates_seen
    for row, (task, score) in enumerate(zip(held["task"].to_pylist(), held["score"].to_pylist(), strict=True)):
        buffer.put(row, row, task, score)
    if buffer.logits is not None and len(held):
        logits = torch.tensor(held["logits"].to_pylist())
        # A class that did not exist yet gets the entry's lowest logit.
        buffer.logits[: len(held)] = logits.amin(1, keepdim=True)
        buffer.logits[: len(held), : logits.shape[1]] = logits
