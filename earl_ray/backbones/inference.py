"""Running a pretrained encoder that never learns, as fast as the device allows."""

import copy
import math
from typing import Any

import torch
from torch import nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from earl_ray.backbones.cpu_kernels import FasterCpuKernels

# Folding changes only the rounding. A larger relative change means that a convolution's output had another use.
_FOLDING_TOLERANCE = 1e-4
# In bf16, a CPU waits for its memory once a batch has more pixels than this. It slows a transformer by a quarter.
_PIXELS_AT_ONCE = 8 * 224 * 224


class InferenceEncoder(nn.Module):
    """Gives an encoder's features in fp32, computed in `precision`. It changes the encoder, which must be on the CPU.

    `image_size` is the side of its images, and None for an encoder of text.
    """

    def __init__(self, encoder: nn.Module, image_size: int | None, precision: str) -> None:
        super().__init__()
        encoder = encoder.requires_grad_(False).eval()
        if image_size:
            encoder = _with_batch_norm_folded(encoder, image_size)
        self._is_bf16, self._image_size = precision == "bf16", image_size
        if self._is_bf16:
            # Autocast would cast these weights again for each batch. Norms and embeddings stay in fp32.
            for layer in encoder.modules():
                if type(layer) in (nn.Linear, nn.Conv2d):
                    layer.bfloat16()
        self.encoder = encoder.to(memory_format=torch.channels_last)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        if not self._is_bf16:
            return self.encoder(inputs)
        with torch.autocast(inputs.device.type, torch.bfloat16):
            outputs = self._on_cpu(inputs) if inputs.device.type == "cpu" else self.encoder(inputs)
        return outputs.float()

    def _on_cpu(self, inputs: torch.Tensor) -> torch.Tensor:
        parts = inputs.split(math.ceil(_PIXELS_AT_ONCE / self._image_size**2)) if self._image_size else [inputs]
        with FasterCpuKernels():
            return torch.cat([self.encoder(part) for part in parts])


def _with_batch_norm_folded(encoder: nn.Module, image_size: int) -> nn.Module:
    """A copy in which each batch norm is part of the convolution before it, or the encoder if that would change it."""
    if not any(type(layer) is nn.BatchNorm2d for layer in encoder.modules()):
        return encoder
    example = torch.randn(1, 3, image_size, image_size, generator=torch.Generator().manual_seed(0))
    folded = copy.deepcopy(encoder)
    for convolution_name, norm_name in _convolutions_with_norms(encoder, example):
        convolution: Any = folded.get_submodule(convolution_name)
        norm: Any = folded.get_submodule(norm_name)
        folded.set_submodule(convolution_name, fuse_conv_bn_eval(convolution, norm))
        folded.set_submodule(norm_name, nn.Identity())
    expected = encoder(example)
    return folded if (folded(example) - expected).norm() <= _FOLDING_TOLERANCE * expected.norm() else encoder


def _convolutions_with_norms(encoder: nn.Module, example: torch.Tensor) -> list[tuple[str, str]]:
    """The names of each convolution and of the batch norm that takes its output. One pass shows which they are."""
    names = {layer: name for name, layer in encoder.named_modules()}
    # Tensors hash by identity.
    producers: dict[torch.Tensor, str] = {}
    convolution_by_norm: dict[str, str] = {}

    def record(layer: nn.Module, inputs: tuple[torch.Tensor, ...], output: torch.Tensor) -> None:
        if isinstance(layer, nn.Conv2d):
            producers[output] = names[layer]
        elif layer.running_mean is not None and inputs[0] in producers:
            convolution_by_norm[names[layer]] = producers[inputs[0]]

    # A subclass may do more, such as an activation.
    hooks = [layer.register_forward_hook(record) for layer in names if type(layer) in (nn.Conv2d, nn.BatchNorm2d)]
    encoder(example)
    for hook in hooks:
        hook.remove()
    return [(convolution, norm) for norm, convolution in convolution_by_norm.items()]
