"""Plain SGD on a stack of linear layers, without autograd.

At a batch of 32, recording and walking autograd's graph costs about as much as the arithmetic. By hand, each
weight's gradient is also added to it in the same matrix product that computes it.
"""

import torch
from torch import nn

from earl_ray.backbones import Classifier


def dense_layers(model: Classifier) -> list[nn.Linear] | None:
    """The model's linear layers, if it only flattens and then alternates them with ReLUs."""
    modules = [module for module in model.modules() if not list(module.children())]
    expected = [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(modules) // 2 - 1), nn.Linear]
    if [type(module) for module in modules] != expected:
        return None
    return [module for module in modules if isinstance(module, nn.Linear)]


class DenseDescent:
    def __init__(self, layers: list[nn.Linear], lr: float) -> None:
        self._layers = [(layer.weight.detach(), layer.weight.detach().t(), layer.bias.detach()) for layer in layers]
        self._lr = lr

    def forward(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """Each layer's input, and last the logits."""
        activations = [inputs.flatten(1)]
        for _, transposed, bias in self._layers:
            if len(activations) > 1:
                activations[-1].relu_()
            activations.append(torch.addmm(bias, activations[-1], transposed))
        return activations

    def descend(self, activations: list[torch.Tensor], gradient: torch.Tensor) -> None:
        """One step, given the loss's gradient by the logits."""
        for depth in reversed(range(len(self._layers))):
            (weight, _, bias), inputs, by_output = self._layers[depth], activations[depth], gradient
            if depth:
                # After a ReLU the sign is 1 where it passed a value, and 0 where it did not.
                gradient = by_output.mm(weight).mul_(inputs.sign())
            weight.addmm_(by_output.t(), inputs, alpha=-self._lr)
            bias.sub_(by_output.sum(0), alpha=self._lr)
