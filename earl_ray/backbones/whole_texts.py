"""Reading all of a text with an encoder that takes only so many tokens, and knows only some scripts."""

import re
import zlib
from collections import Counter

import numpy as np
import torch
from torch import nn

from earl_ray.backbones.pretrained import TextEncoder

# In place of an attention mask's 0 or 1, this marks a position that holds a bucket of n-grams and its count.
_NGRAM_MARK = -1
# Runs of characters beyond Latin letters, their accents and common punctuation. Emoji are among them.
_OTHER_SCRIPTS = re.compile("[^\x00-\u036f\u1e00-\u1eff\u2000-\u206f]+")
_LONGEST_NGRAM = 3
# A multiple of the usual encoders' widths, 384 and 768, so that the buckets spread evenly over their features.
_BUCKETS = 768
# So many n-grams weigh about as much as the encoder's features. One emoji weighs a quarter of that.
_NGRAMS_FOR_FULL_WEIGHT = 16
# A window repeats the text's first and last token, which are the tokenizer's marks for its start and its end.
_MARKS = 2
# Windows in one pass of the encoder. This bounds the memory that a batch of long texts takes.
_WINDOWS_AT_ONCE = 64


def ngram_positions(texts: list[str]) -> np.ndarray:
    """The positions that follow these texts' tokens for a `WholeTextEncoder`. Latin texts need none."""
    by_text = [_hashed_ngrams(text) for text in texts]
    positions = np.zeros((len(texts), 3, max(map(len, by_text))), np.int64)
    for of_text, counts in zip(positions, by_text, strict=True):
        of_text[:, : len(counts)] = list(counts), list(counts.values()), [_NGRAM_MARK] * len(counts)
    return positions


def _hashed_ngrams(text: str) -> dict[int, int]:
    """By bucket, the signed count of the text's distinct character n-grams in other scripts: the hashing trick."""
    runs = [] if text.isascii() else _OTHER_SCRIPTS.findall(text.lower())
    sizes = range(1, _LONGEST_NGRAM + 1)
    ngrams = {run[start : start + size] for run in runs for size in sizes for start in range(len(run) - size + 1)}
    counts: Counter[int] = Counter()
    for ngram in ngrams:
        quotient, bucket = divmod(zlib.crc32(ngram.encode()), _BUCKETS)
        counts[bucket] += 1 if quotient % 2 else -1
    return dict(counts)


class WholeTextEncoder(nn.Module):
    """The mean over all tokens of a text, read `window` at a time, plus its hashed n-grams. 0 reads it at once.

    Its input is that of a `TextEncoder`. Positions with the `_NGRAM_MARK` may follow, with a bucket where the token's
    id would be, and its count where the segment would be. A short Latin text gets the encoder's own features.
    """

    def __init__(self, encoder: TextEncoder, window: int) -> None:
        super().__init__()
        self.encoder = encoder
        # Some models keep two of their positions for padding.
        positions = getattr(encoder.model.config, "max_position_embeddings", 0) - 2
        self._window = min(window, positions) if positions > _MARKS else window

    def forward(self, packed: torch.Tensor) -> torch.Tensor:
        is_ngram = packed[:, 2] == _NGRAM_MARK
        tokens = packed.masked_fill(is_ngram[:, None], 0)
        if not torch.compiler.is_exporting():
            tokens = tokens[:, :, : max(1, int(tokens[:, 2].sum(1).max()))]
        features = self._mean_of_windows(tokens) if self._window else self.encoder(tokens)

        buckets, counts = (packed[:, :2] * is_ngram[:, None]).unbind(1)
        ngrams = torch.zeros_like(features).scatter_add(1, buckets % features.shape[1], counts.to(features.dtype))
        ngrams = ngrams * (ngrams.square().sum(1, keepdim=True) + _NGRAMS_FOR_FULL_WEIGHT).rsqrt()
        return features + features.norm(dim=1, keepdim=True).detach() * ngrams

    def _mean_of_windows(self, tokens: torch.Tensor) -> torch.Tensor:
        windows = self._windows(tokens)
        sizes = windows[:, 2].sum(1, keepdim=True)
        if torch.compiler.is_exporting():
            means = self.encoder(windows)
        else:
            # A program cannot skip the windows that only pad a batch, because its sizes may not depend on values.
            used = (sizes[:, 0] > 0).nonzero()[:, 0] if sizes.any() else sizes.new_zeros(1)
            of_used = torch.cat([self.encoder(some) for some in windows[used].split(_WINDOWS_AT_ONCE)])
            means = of_used.new_zeros(len(windows), of_used.shape[1]).index_copy(0, used, of_used)
        count = tokens.shape[0]
        texts = torch.arange(windows.shape[0], device=tokens.device) % count
        # By text and window. A product gives the same result on every run, which `index_add` does not on a GPU.
        own_sizes = (texts == torch.arange(count, device=tokens.device)[:, None]) * sizes.T
        shares = own_sizes / own_sizes.sum(1, keepdim=True).clamp(min=1)
        # In double precision, which autocast leaves alone.
        return (shares.double() @ means.double()).to(means.dtype)

    def _windows(self, tokens: torch.Tensor) -> torch.Tensor:
        """The first window of each text, then the second of each, and so on. One past a text's end has no tokens."""
        count, _, longest = tokens.shape
        step = self._window - _MARKS
        numbers = torch.arange(count * (longest // step + 1), device=tokens.device)
        texts, starts = numbers % count, (numbers // count * step)[:, None]
        lengths = tokens[:, 2].sum(1, keepdim=True)[texts]
        between_marks = (lengths - _MARKS - starts).clamp(0, step)

        places = torch.arange(torch.sym_min(longest, self._window), device=tokens.device)
        sources = torch.where(places > between_marks, lengths - 1, starts + places) * (places > 0)
        ids, segments, _ = tokens[texts[:, None], :, sources.clamp(min=0)].unbind(2)
        is_used = (starts == 0) | (between_marks > 0)
        mask = is_used & (places < torch.minimum(between_marks + _MARKS, lengths))
        return torch.stack([ids, segments, mask.long()], 1)
