"""Samples that stay in their stored form, on the device if they fit, and become a batch of inputs on demand."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones.whole_texts import ngram_positions
from earl_ray.files.rowfile import RowFile

# Of a GPU's free memory. Larger data stays on the host and is streamed.
RESIDENT_SHARE = 0.25
# Rows sent to the device together, so that the host never holds a second copy of all.
_ROWS_AT_ONCE = 1024
# A crop may shift an image by its side over this, which is the usual 4 pixels of 32.
_SHIFT_DIVISOR = 8
# Tokens average four or five characters, so no token that is kept lies beyond this many for each.
_CHARACTERS_PER_TOKEN = 16
# A tokenizer adds at most so many tokens of its own to a pair.
_MOST_MARKS = 6


def upload(array: np.ndarray, device: torch.device) -> torch.Tensor:
    """Send a small array to the device without waiting for it."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.to(device, non_blocking=True)


class Inputs:
    """Samples by id. `fetch` gives them as stored, and `prepare` turns those into what a network reads."""

    # Whether a mirrored sample keeps its class.
    flips = False

    def __init__(self, preprocess: nn.Module, device: torch.device) -> None:
        self.preprocess, self.device = preprocess.to(device), device

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        """These samples as they are stored, on the device."""
        raise NotImplementedError

    def draw_views(self, count: int, random: np.random.Generator) -> np.ndarray:
        """What `prepare` needs to augment so many samples."""
        raise NotImplementedError("Only images are augmented.")

    def prepare(self, stored: torch.Tensor, views: torch.Tensor | None = None) -> torch.Tensor:
        """The network's inputs. With `views` from `draw_views`, they are augmented."""
        return self.preprocess.forward(stored)

    def apply(self, function: Callable[[torch.Tensor], torch.Tensor], ids: np.ndarray, chunk: int) -> np.ndarray:
        """A function of stored samples, each on its own, taken in chunks."""
        first = function(self.fetch(ids[:chunk]))
        # One array takes all outputs. Small ones kept between each chunk's large temporaries fragment the heap.
        outputs = first.new_empty((len(ids), *first.shape[1:]))
        outputs[:chunk] = first
        for start in range(chunk, len(ids), chunk):
            outputs[start : start + chunk] = function(self.fetch(ids[start : start + chunk]))
        return outputs.cpu().numpy()


class Arrays(Inputs):
    """Samples of one shape. They stay on a GPU if they fit, and are otherwise sent batch by batch."""

    def __init__(self, rows: np.ndarray | RowFile, preprocess: nn.Module, device: torch.device) -> None:
        super().__init__(preprocess, device)
        self.on_host = rows
        self._resident: torch.Tensor | None = None
        if device.type == "cuda" and rows.nbytes > RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            self._copies = torch.cuda.Stream(device)
        elif device.type != "cpu":
            dtype = torch.from_numpy(np.empty(0, rows.dtype)).dtype
            self._resident = torch.empty(rows.shape, dtype=dtype, device=device)
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                some = self._read(np.arange(start, min(len(rows), start + _ROWS_AT_ONCE)))
                self._resident[start : start + len(some)] = torch.from_numpy(some).to(device)

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        if self._resident is not None:
            return self._resident.index_select(0, upload(ids, self.device))
        stored = torch.from_numpy(self._read(ids))
        if self.device.type == "cpu":
            return stored
        # The host runs ahead of the GPU, so on a stream of its own this copy overlaps the steps before.
        with torch.cuda.stream(self._copies):
            stored = stored.pin_memory().to(self.device, non_blocking=True)
        computing = torch.cuda.current_stream(self.device)
        computing.wait_stream(self._copies)
        stored.record_stream(computing)
        return stored

    def _read(self, ids: np.ndarray) -> np.ndarray:
        return self.on_host.take(ids) if isinstance(self.on_host, RowFile) else self.on_host.take(ids, 0)


class Images(Arrays):
    """Bytes by height, width and channel, which can be cropped and flipped on the device."""

    def __init__(self, rows: np.ndarray | RowFile, preprocess: nn.Module, device: torch.device, flips: bool) -> None:
        super().__init__(rows, preprocess, device)
        self.flips = flips
        self._padding = rows.shape[1] // _SHIFT_DIVISOR
        self._rows = torch.arange(rows.shape[1], device=device)
        self._columns = torch.arange(rows.shape[2], device=device)

    def draw_views(self, count: int, random: np.random.Generator) -> np.ndarray:
        """For each sample: the crop's top, the crop's left, and whether to flip."""
        offsets = 2 * self._padding + 1
        return random.integers([offsets, offsets, 2 if self.flips else 1], size=(count, 3))

    def prepare(self, stored: torch.Tensor, views: torch.Tensor | None = None) -> torch.Tensor:
        return self.preprocess.forward(stored if views is None else self._crop_and_flip(stored, views))

    def _crop_and_flip(self, pixels: torch.Tensor, views: torch.Tensor) -> torch.Tensor:
        top, left, flip = views[:, :, None].unbind(1)
        rows = top + self._rows
        columns = left + torch.where(flip == 1, self._columns.flip(0), self._columns)
        padded = F.pad(pixels, (0, 0, *[self._padding] * 4))
        count, height, width, channels = padded.shape
        # One index for each pixel is faster than three for each of its channels.
        first_rows = height * torch.arange(count, device=pixels.device)
        row_starts = width * (first_rows[:, None] + rows)
        positions = row_starts[:, :, None] + columns[:, None, :]
        return padded.reshape(-1, channels).index_select(0, positions.flatten()).view(pixels.shape)


class Texts(Inputs):
    """Tokenised batch by batch, which costs next to nothing beside the encoder."""

    def __init__(
        self, texts: pa.Table, tokenizer: Any, max_tokens: int, device: torch.device, *, with_ngrams: bool = False
    ) -> None:
        super().__init__(nn.Identity(), device)
        self._columns = [column.combine_chunks() for column in texts.columns]
        self._tokenizer, self._max_tokens, self._with_ngrams = tokenizer, max_tokens, with_ngrams

    def apply(self, function: Callable[[torch.Tensor], torch.Tensor], ids: np.ndarray, chunk: int) -> np.ndarray:
        # Texts of like length need little padding.
        lengths = sum(pc.utf8_length(column.take(ids)).to_numpy() for column in self._columns)
        order = np.argsort(lengths, kind="stable")
        return super().apply(function, ids[order], chunk)[order.argsort()]

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        # Uncut, a long pair costs the tokenizer the product of its lengths.
        cut = _CHARACTERS_PER_TOKEN * self._max_tokens
        texts = [[text[:cut] for text in column.take(ids).to_pylist()] for column in self._columns]
        tokens = self._tokenizer(
            *texts, padding=True, truncation=True, max_length=self._max_tokens, return_token_type_ids=True
        )
        parts = [tokens[name] for name in ("input_ids", "token_type_ids", "attention_mask")]
        packed = np.stack(parts, 1).astype(np.int64)
        if self._with_ngrams:
            packed = np.concatenate([packed, ngram_positions([" ".join(row) for row in zip(*texts, strict=True)])], 2)
        return upload(packed, self.device)

    def unread_shares(self) -> np.ndarray:
        """For each sample, about what share of its tokens lies beyond `max_tokens`."""
        cut, marks = (
            _CHARACTERS_PER_TOKEN * self._max_tokens,
            self._tokenizer.num_special_tokens_to_add(len(self._columns) > 1),
        )
        shares = np.zeros(len(self._columns[0]))
        for row in may_exceed(self._columns, self._max_tokens).tolist():
            texts = [column[row].as_py() for column in self._columns]
            starts = self._tokenizer([text[:cut] for text in texts], add_special_tokens=False, verbose=False)
            counts = [len(ids) for ids in starts["input_ids"]]
            whole = sum(count * max(1, len(text) / cut) for count, text in zip(counts, texts, strict=True))
            shares[row] = 1 - min(sum(counts), self._max_tokens - marks) / whole if whole else 0
        return shares


def may_exceed(columns: Sequence[pa.Array | pa.ChunkedArray], max_tokens: int) -> np.ndarray:
    """The rows whose texts may have more tokens than this together. No tokenizer gives more than one for a byte."""
    return np.flatnonzero(sum(pc.binary_length(column).to_numpy() for column in columns) + _MOST_MARKS > max_tokens)


class TextsBesideValues(Inputs):
    """Texts with a table's other values, in the one tensor that `EncoderBesideValues` takes."""

    def __init__(self, texts: Inputs, values: np.ndarray) -> None:
        super().__init__(nn.Identity(), texts.device)
        self._texts, self._values = texts, values

    def fetch(self, ids: np.ndarray) -> torch.Tensor:
        tokens = self._texts.fetch(ids).double()
        values = tokens.new_zeros(len(ids), tokens.shape[1], self._values.shape[1])
        values[:, 0] = upload(self._values.take(ids, 0), self.device)
        return torch.cat([values, tokens], 2)
