"""Plain SGD on a stack of linear layers, without autograd.

At a batch of 32, recording and walking autograd's graph costs about as much as the arithmetic. By hand, each
weight's gradient is also added to it in the same matrix product that computes it.
"""

import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.backbones import Classifier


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


class DenseSgd:
    """The forward pass and the update of `dense_layers`."""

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

    def step(self, activations: list[torch.Tensor], gradient: torch.Tensor, lr_share: float) -> None:
        """One update at this share of the learning rate, given the loss's gradient by the logits."""
        lr = lr_share * self._lr
        for depth in reversed(range(len(self._layers))):
            weight, _, bias = self._layers[depth]
            inputs, by_output = activations[depth], gradient
            if depth:
                # After a ReLU the sign is 1 where it passed a value, and 0 where it did not.
                gradient = by_output.mm(weight).mul_(inputs.sign())
            weight.addmm_(by_output.t(), inputs, alpha=-lr)
            bias.sub_(by_output.sum(0), alpha=lr)
