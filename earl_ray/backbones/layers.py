"""Building blocks of the convolutional networks."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

# The dimensions of a map that is laid out by sample, row, column and channel.
_ROWS = 1
_COLUMNS = 2


class PlainConvNet(nn.Sequential):
    """A network that draws no random numbers, and in which only batch norm relates one sample to another.

    Several batches may therefore share one pass, if batch norm keeps their statistics apart.
    """


def pad_single_pixels(model: nn.Module) -> None:
    """Give each strided convolution a 2x2 map in place of a 1x1 map, with zeros where its padding would be.

    Its output stays the same. In bf16 on a CPU, torch 2.14 would compute its weight gradient from uninitialised memory.
    """
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d) and min(layer.stride) > 1 and layer.padding_mode == "zeros":
            layer.register_forward_pre_hook(_pad_single_pixel)


def _pad_single_pixel(layer: Any, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor] | None:
    # With any other padding, the output could grow.
    is_centred = layer.padding != "valid" and layer.kernel_size == tuple(2 * each + 1 for each in layer.padding)
    return (F.pad(inputs[0], (0, 1, 0, 1)),) if inputs[0].shape[-2:] == (1, 1) and is_centred else None


class HalvingMaxPool(nn.MaxPool2d):
    """The maximum of each 2x2 window. In bf16 on a CPU, it is over twice as fast as torch's, which keeps indices."""

    def __init__(self) -> None:
        super().__init__(kernel_size=2)

    def forward(self, maps: torch.Tensor) -> torch.Tensor:
        has_whole_windows = maps.shape[2] % 2 == 0 and maps.shape[3] % 2 == 0
        if maps.dtype == torch.bfloat16 and maps.device.type == "cpu" and has_whole_windows:
            return _PairwiseMaxima.apply(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return super().forward(maps)


class _PairwiseMaxima(torch.autograd.Function):
    """Takes the larger of each two rows, and then of each two columns. Of equal values, the first gets the gradient."""

    @staticmethod
    def forward(ctx: Any, maps: torch.Tensor) -> torch.Tensor:
        fewer_rows = torch.maximum(*_even_and_odd(maps, _ROWS))
        pooled = torch.maximum(*_even_and_odd(fewer_rows, _COLUMNS))
        ctx.save_for_backward(maps, fewer_rows, pooled)
        return pooled

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> torch.Tensor:
        # Values are only compared and moved, so their bits can be taken as integers, which a CPU need not convert.
        maps, fewer_rows, pooled = (each.view(torch.int16) for each in ctx.saved_tensors)
        bits = _to_the_larger(gradient.contiguous().view(torch.int16), fewer_rows, pooled, _COLUMNS)
        return _to_the_larger(bits, maps, fewer_rows, _ROWS).view(torch.bfloat16)


def _to_the_larger(gradient: torch.Tensor, pairs: torch.Tensor, maxima: torch.Tensor, dimension: int) -> torch.Tensor:
    """The gradient by `pairs`, given that by their `maxima`."""
    spread = torch.empty_like(pairs)
    to_even, to_odd = _even_and_odd(spread, dimension)
    even, _ = _even_and_odd(pairs, dimension)
    torch.ne(even, maxima, out=to_odd).mul_(gradient)
    torch.sub(gradient, to_odd, out=to_even)
    return spread


def _even_and_odd(maps: torch.Tensor, dimension: int) -> tuple[torch.Tensor, torch.Tensor]:
    even, odd = maps.unflatten(dimension, (maps.shape[dimension] // 2, 2)).unbind(dimension + 1)
    return even, odd
