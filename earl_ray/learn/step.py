"""All that runs on the device during training. Nothing here reads a value back."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.batches import Batch
from earl_ray.learn.bench import Bench
from earl_ray.learn.dense import DenseDescent, dense_layers
from earl_ray.learn.graphs import Graphed, Outputs
from earl_ray.learn.inputs import Texts, upload
from earl_ray.learn.objectives import Replay, cross_entropy_and_gradient
from earl_ray.learn.optimizers import build_optimizer


class Step:
    def __init__(self, bench: Bench, replay: Replay | None) -> None:
        settings, network, inputs = bench.settings, bench.network, bench.inputs
        self._network, self._inputs, self._labels = network, inputs, bench.labels
        self._replay, self._stored_logits, self._joins = replay, bench.buffer.logits, bench.recipe.joins_batches
        self._loss = bench.recipe.stream_loss or partial(F.cross_entropy, reduction="none")
        self._parameters = tuple(each for each in network.model.parameters() if each.requires_grad)
        self._optimizer = build_optimizer(self._parameters, settings)
        self.optimizer_state = self._optimizer.state
        # Weights, batch-norm statistics and optimiser state: all that a step changes.
        self.state: list[torch.Tensor] = [*network.changing_tensors(), *self.optimizer_state]
        self._train: Callable[..., Outputs] = self._update
        plain_sgd = settings.optimizer == "sgd" and not (
            settings.momentum or settings.weight_decay or settings.clip_norm
        )
        by_hand = plain_sgd and network.team.size == 1 and not network.bf16 and not bench.recipe.stream_loss
        if by_hand and (layers := dense_layers(network.model)):
            self._dense, self._train = DenseDescent(layers, settings.lr), self._update_dense
        self._train_on_full_batch = self._train
        self._score_stream: Callable[..., Outputs] = self._stream_scores
        self._score_buffer: Callable[..., Outputs] = self._buffer_scores
        # Texts differ in length from batch to batch.
        if network.uses_graphs and not isinstance(inputs, Texts):
            self.capture_graphs()

    def capture_graphs(self) -> None:
        self._train_on_full_batch = Graphed(self._train)
        self._score_stream, self._score_buffer = Graphed(self._score_stream), Graphed(self._score_buffer)

    def train(self, batch: Batch) -> Outputs:
        """One update. Returns the stream's losses and logits from before it."""
        train = partial(self._train, shortfall=batch.shortfall) if batch.shortfall else self._train_on_full_batch
        outputs = train(*self._samples(batch.ids), self._send(batch.views), batch.mask, self._send(batch.slots))
        if self._joins and batch.slots is not None:
            return tuple(each[: -len(batch.slots)] for each in outputs)
        return outputs

    def score_stream(self, batch: Batch) -> torch.Tensor:
        return self._score_stream(*self._samples(batch.ids), batch.mask)[0]

    def score_buffer(self, ids: np.ndarray, slots: np.ndarray) -> torch.Tensor:
        return self._score_buffer(*self._samples(ids), self._send(slots))[0]

    def restore(self, state: Sequence[torch.Tensor]) -> None:
        """In place, because the optimiser and any captured graph hold these very tensors."""
        for tensor, saved in zip(self.state, state, strict=True):
            tensor.copy_(saved)

    def reset_optimizer(self) -> None:
        for tensor in self.optimizer_state:
            tensor.zero_()

    def _update(
        self,
        samples: torch.Tensor,
        labels: torch.Tensor,
        views: torch.Tensor | None,
        mask: torch.Tensor | None,
        slots: torch.Tensor | None,
        shortfall: int = 0,
    ) -> Outputs:
        """`samples` holds the stream batch and then, if any, the samples in the buffer's `slots`."""
        if slots is None or self._replay is None or self._joins:
            weight = samples.shape[0] / (samples.shape[0] + shortfall)
            logits = self._network.train_on(self._inputs, samples, views, [samples.shape[0]], weight)
            losses = self._stream_losses(logits, labels, mask)
            loss = weight * losses.mean()
        else:
            streamed, replayed, batches = samples.shape[0] - slots.shape[0], slots.shape[0], self._replay.batches
            sizes, weight = [streamed, *[replayed // batches] * batches], streamed / (streamed + shortfall)
            both = self._network.train_on(self._inputs, samples, views, sizes, weight)
            logits, replay_logits = both.split_with_sizes([streamed, replayed])
            labels, replay_labels = labels.split_with_sizes([streamed, replayed])
            losses = self._stream_losses(logits, labels, mask)
            loss = weight * losses.mean() + self._replay.loss(replay_logits, replay_labels, self._stored(slots))
        gradients = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self._optimizer.step(self._network.team.add_up_gradients(gradients))
        return losses.detach(), logits.detach()

    def _update_dense(
        self,
        samples: torch.Tensor,
        labels: torch.Tensor,
        views: torch.Tensor | None,
        mask: torch.Tensor | None,
        slots: torch.Tensor | None,
        shortfall: int = 0,
    ) -> Outputs:
        """The same update, without autograd."""
        activations = self._dense.forward(self._inputs.prepare(samples, views))
        logits, replayed = activations[-1], None
        if slots is not None and self._replay is not None and not self._joins:
            sizes = [samples.shape[0] - slots.shape[0], slots.shape[0]]
            logits, replay_logits = logits.split_with_sizes(sizes)
            labels, replay_labels = labels.split_with_sizes(sizes)
            replayed = self._replay.gradient(replay_logits, replay_labels, self._stored(slots))
        losses, gradient = cross_entropy_and_gradient(logits if mask is None else logits + mask, labels, shortfall)
        self._dense.descend(activations, gradient if replayed is None else torch.cat([gradient, replayed]))
        return losses, logits

    def _stream_scores(self, samples: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor | None) -> Outputs:
        return (self._stream_losses(self._network.score_on(self._inputs, samples), labels, mask),)

    def _buffer_scores(self, samples: torch.Tensor, labels: torch.Tensor, slots: torch.Tensor) -> Outputs:
        assert self._replay is not None
        logits = self._network.score_on(self._inputs, samples)
        return (self._replay.scores(logits, labels, self._stored(slots)),)

    def _stream_losses(self, logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        return self._loss(logits if mask is None else logits + mask, labels)

    def _stored(self, slots: torch.Tensor) -> torch.Tensor | None:
        return None if self._stored_logits is None else self._stored_logits.index_select(0, slots)

    def _samples(self, ids: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        return self._inputs.fetch(ids), upload(self._labels[ids], self._network.device)

    def _send(self, array: np.ndarray | None) -> torch.Tensor | None:
        return None if array is None else upload(array, self._network.device)
