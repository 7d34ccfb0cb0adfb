"""Two operations, written so that a CPU runs them faster in bf16 than torch's own. In fp32, torch's are faster.

The results differ only by rounding.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

# Up to this many tokens, the attention scores of a batch are small enough to hold in memory.
_MOST_PLAIN_TOKENS = 320
# On wider feature maps, torch's own convolution is as fast.
_WIDEST_SMALL_MAP = 8


class FasterCpuKernels(TorchFunctionMode):
    """Within this context, any network uses `attention` and `convolution`."""

    def __torch_function__(
        self, function: Callable[..., Any], types: object, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return _REPLACEMENTS.get(function, function)(*args, **(kwargs or {}))


def attention(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> torch.Tensor:
    """`scaled_dot_product_attention`, whose fused kernel gains nothing from bf16. Two matrix products do."""
    is_plain = attn_mask is None and not (dropout_p or is_causal or enable_gqa)
    if not is_plain or value.dtype != torch.bfloat16 or key.shape[-2] > _MOST_PLAIN_TOKENS:
        return F.scaled_dot_product_attention(
            query, key, value, attn_mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    scaled = query * (query.shape[-1] ** -0.5 if scale is None else scale)
    return (scaled @ key.transpose(-2, -1)).softmax(-1) @ value


def convolution(
    input: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> torch.Tensor:
    """`conv2d`, whose kernel works along a row of pixels and so is slow on short rows.

    For a small feature map, the batch becomes the last axis of a 3D convolution, and the kernel works along that.
    It is for inference only: in bf16, torch 2.14 gives wrong weight gradients for that form on maps of 2x2.
    """
    is_plain = groups == 1 and input.dim() == 4 and all(isinstance(each, tuple) for each in (stride, padding, dilation))
    width = input.shape[-1]
    if not is_plain or weight.shape[-1] == 1 or width > _WIDEST_SMALL_MAP or len(input) <= width:
        return F.conv2d(input, weight, bias, stride, padding, dilation, groups)
    volume = input.permute(1, 2, 3, 0).unsqueeze(0).contiguous(memory_format=torch.channels_last_3d)
    output = F.conv3d(volume, weight.unsqueeze(4), bias, (*stride, 1), (*padding, 0), (*dilation, 1))
    return output[0].permute(3, 0, 1, 2).contiguous(memory_format=torch.channels_last)


_REPLACEMENTS: dict[Callable[..., Any], Callable[..., Any]] = {
    F.scaled_dot_product_attention: attention,
    F.conv2d: convolution,
}
