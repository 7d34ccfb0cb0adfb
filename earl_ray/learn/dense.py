"""Training a stack of linear layers without autograd.

At a batch of 32, recording and walking autograd's graph costs about as much as the arithmetic.
"""

from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier

# A layer's inputs, and the gradient by its outputs. Each has a row for each sample.
LayerPass = tuple[torch.Tensor, torch.Tensor]


def dense_layers(model: Classifier) -> list[nn.Linear] | None:
    """The model's linear layers, if it only flattens and then alternates them with ReLUs."""
    # Only a plain Sequential is known to run its children in order.
    below_head = list(model.features) if type(model.features) is nn.Sequential else [model.features]
    modules = [*below_head, model.head]
    expected = [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(modules) // 2 - 1), nn.Linear]
    if [type(module) for module in modules] != expected:
        return None
    layers = [module for module in modules if isinstance(module, nn.Linear)]
    all_learn = all(each.requires_grad for each in model.parameters())
    has_own_biases = len(list(model.parameters())) == 2 * len(layers)
    return layers if all_learn and has_own_biases else None


def cross_entropy_and_gradient(
    logits: torch.Tensor, labels: torch.Tensor, shortfall: int = 0
) -> tuple[torch.Tensor, torch.Tensor]:
    """Each sample's loss, and the gradient by the logits of their mean over a batch that lacks `shortfall` more."""
    log_probabilities = logits.log_softmax(1)
    losses = F.nll_loss(log_probabilities, labels, reduction="none")
    errors = log_probabilities.exp_().scatter_(1, labels.unsqueeze(1), -1.0, reduce="add")
    return losses, errors.div_(logits.shape[0] + shortfall)


class DenseStack:
    """The forward and backward passes of `dense_layers`."""

    def __init__(self, layers: list[nn.Linear]) -> None:
        self._layers = [(layer.weight.detach(), layer.weight.detach().t(), layer.bias.detach()) for layer in layers]

    def forward(self, inputs: torch.Tensor) -> list[torch.Tensor]:
        """Each layer's input, and last the logits."""
        activations = [inputs.flatten(1)]
        for _, transposed, bias in self._layers:
            if len(activations) > 1:
                activations[-1].relu_()
            activations.append(torch.addmm(bias, activations[-1], transposed))
        return activations

    def backward(self, activations: list[torch.Tensor], gradient: torch.Tensor) -> Iterator[LayerPass]:
        """Each layer's inputs and the gradient by its outputs, from first to last, given the gradient by the logits.

        A sample's gradient by a layer's weight is the outer product of its rows in the two.
        """
        by_outputs = [gradient]
        for depth in range(len(self._layers) - 1, 0, -1):
            # After a ReLU the sign is 1 where it passed a value, and 0 where it did not.
            by_outputs.append(by_outputs[-1].mm(self._layers[depth][0]).mul_(activations[depth].sign()))
        return zip(activations, reversed(by_outputs), strict=False)

    def gradients(self, activations: list[torch.Tensor], gradient: torch.Tensor) -> list[torch.Tensor]:
        """The gradient by each parameter, in the model's order."""
        gradients = []
        for inputs, by_output in self.backward(activations, gradient):
            gradients += [by_output.t().mm(inputs), by_output.sum(0)]
        return gradients

    def descend(self, activations: list[torch.Tensor], gradient: torch.Tensor, lr: float) -> None:
        """One step of plain SGD. Each weight's gradient is added to it in the matrix product that computes it."""
        passes = self.backward(activations, gradient)
        for (weight, _, bias), (inputs, by_output) in zip(self._layers, passes, strict=True):
            weight.addmm_(by_output.t(), inputs, alpha=-lr)
            bias.sub_(by_output.sum(0), alpha=lr)
