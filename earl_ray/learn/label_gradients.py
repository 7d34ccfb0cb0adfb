"""Gradients of the cross-entropy on the noisy labels, apart from a training step: by groups and by single samples."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.batches import chunks
from earl_ray.learn.bench import Bench
from earl_ray.learn.dense import cross_entropy_and_gradient
from earl_ray.learn.inputs import upload


class LabelGradients:
    """The cross-entropy is over the whole head. A dense network needs one pass, and any other one for each gradient."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._parameters = [each for each in bench.model.parameters() if each.requires_grad]
        self._sizes = [each.numel() for each in self._parameters]
        self._dense = bench.network.dense_stack()
        # What `of_groups` last returned, and its part for each parameter.
        self._rows, self._by_parameter = self.zeros(0)

    def zeros(self, *shape: int) -> tuple[torch.Tensor, list[torch.Tensor]]:
        """A tensor of this shape and a last dimension with all parameters end to end, and a view for each parameter."""
        vectors = self._parameters[0].new_zeros(*shape, sum(self._sizes))
        pieces = zip(vectors.split_with_sizes(self._sizes, -1), self._parameters, strict=True)
        return vectors, [piece.view(shape + parameter.shape) for piece, parameter in pieces]

    def of_groups(self, inputs: torch.Tensor, labels: torch.Tensor, sizes: Sequence[int]) -> torch.Tensor:
        """A row for each group of samples, with the gradient of its mean loss. The next call overwrites it.

        The groups have these sizes, and lie end to end.
        """
        if len(self._rows) != len(sizes):
            self._rows, self._by_parameter = self.zeros(len(sizes))
        if min(sizes) == max(sizes):
            self._fill(self._by_parameter, inputs, labels)
        else:
            for row, group in enumerate(zip(inputs.split(list(sizes)), labels.split(list(sizes)), strict=True)):
                self._fill([each[row : row + 1] for each in self._by_parameter], *group)
        return self._rows

    def fisher(self, ids: np.ndarray) -> list[torch.Tensor]:
        """For each parameter, the mean of each sample's squared gradient times the probability of its label.

        That is the label's own term of the Fisher information. The model is in evaluation mode, without augmentation.
        """
        bench, network, group = self._bench, self._bench.network, self._bench.network.process_group
        total, sums = self.zeros()
        with network.evaluating(bench.model), network.alone(1):
            for some in chunks(ids[group.shard(len(ids))], network.chunk if self._dense else 1):
                inputs = bench.inputs.prepare(bench.inputs.fetch(some))
                self._add_squares(sums, inputs, upload(bench.labels[some], bench.device))
        group.all_reduce(total).div_(max(1, len(ids)))
        return sums

    def _fill(self, outputs: list[torch.Tensor], inputs: torch.Tensor, labels: torch.Tensor) -> None:
        """For groups of equal size. Each of the `outputs` is by group, and then in the shape of its parameter."""
        groups, network = outputs[0].shape[0], self._bench.network
        if self._dense is None:
            for row, (some, its_labels) in enumerate(zip(inputs.chunk(groups), labels.chunk(groups), strict=True)):
                loss = F.cross_entropy(network.forward(self._bench.model, some), its_labels)
                for output, gradient in zip(outputs, network.gradients(loss, self._parameters), strict=True):
                    output[row] = gradient
            return
        activations, size = self._dense.forward(inputs), len(labels) // groups
        # The mean is over one group.
        errors = cross_entropy_and_gradient(activations[-1], labels, shortfall=size - len(labels))[1]
        passes = self._dense.backward(activations, errors)
        for of_weight, of_bias, (layer_inputs, by_output) in zip(outputs[::2], outputs[1::2], passes, strict=True):
            by_output = by_output.view(groups, size, -1)
            torch.bmm(by_output.mT, layer_inputs.view(groups, size, -1), out=of_weight)
            torch.sum(by_output, 1, out=of_bias)

    def _add_squares(self, sums: list[torch.Tensor], inputs: torch.Tensor, labels: torch.Tensor) -> None:
        if self._dense is None:
            with torch.enable_grad():
                loss = F.cross_entropy(self._bench.network.forward(self._bench.model, inputs), labels)
                gradients = self._bench.network.gradients(loss, self._parameters)
            for total, gradient in zip(sums, gradients, strict=True):
                total.addcmul_(gradient.square(), (-loss).exp())
            return
        activations = self._dense.forward(inputs)
        losses, errors = cross_entropy_and_gradient(activations[-1], labels)
        # Each sample's own gradient, times the root of its label's probability.
        errors.mul_(len(labels) * (-losses / 2).exp()[:, None])
        passes = self._dense.backward(activations, errors)
        # The square of an outer product is the outer product of the squares, so one matrix product sums them all.
        for of_weight, of_bias, (layer_inputs, by_output) in zip(sums[::2], sums[1::2], passes, strict=True):
            squares = by_output.square()
            of_weight.addmm_(squares.t(), layer_inputs.square())
            of_bias.add_(squares.sum(0))
