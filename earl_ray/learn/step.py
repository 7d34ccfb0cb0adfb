"""One training step and its losses. This is all that runs on the device, and it reads no value back."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F

from earl_ray.learn.batches import Batch, Generators, ReplayDraws, ReplayOnce
from earl_ray.learn.bench import Bench
from earl_ray.learn.dense import cross_entropy_and_gradient
from earl_ray.learn.graphs import Graphed, Outputs
from earl_ray.learn.inputs import Texts, upload
from earl_ray.learn.optimizers import StepOptimizer
from earl_ray.learn.state import learning_tensors
from earl_ray.learn.terms import Gradients, TrainingStep
from earl_ray.learn.userloss import UserLoss
from earl_ray.settings.trial import Settings


class MaskedCrossEntropy:
    """The stream loss: cross-entropy over the classes that a batch's mask leaves."""

    def masks(self, is_hidden: np.ndarray, device: torch.device) -> Sequence[torch.Tensor]:
        """For each batch, what to add to its logits. `is_hidden` is by batch and class."""
        return upload(np.where(is_hidden, np.float32(-np.inf), np.float32(0)), device).unbind()

    def __call__(self, logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor | None) -> torch.Tensor:
        return F.cross_entropy(logits if mask is None else logits + mask, labels, reduction="none")

    def with_gradient(
        self, logits: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor | None, shortfall: int
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The losses, and the gradient by the logits of their mean over a batch that lacks `shortfall` more."""
        return cross_entropy_and_gradient(logits if mask is None else logits + mask, labels, shortfall)


class LabelReplay:
    """The replay loss: cross-entropy over the whole head. `stored` are the entries' logits, if the buffer has any."""

    # How many batches a step draws from the buffer.
    batches = 1

    def __init__(self, settings: Settings) -> None:
        pass

    def draws(self, bench: Bench, steps: int, random: Generators) -> ReplayDraws | None:
        """What an epoch of so many steps replays. None if it adds nothing to the stream's batches."""
        return ReplayDraws(bench.buffer, bench.inputs, bench.replay_batch_size, self.batches, random)

    def loss(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        """The loss of the step's replay batches, which are concatenated."""
        return F.cross_entropy(logits, labels)

    def gradient(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        """That loss's gradient by the logits, for networks that are trained without autograd."""
        return cross_entropy_and_gradient(logits, labels)[1]

    def scores(self, logits: torch.Tensor, labels: torch.Tensor, stored: torch.Tensor | None) -> torch.Tensor:
        """The replay loss of each buffer entry."""
        return F.cross_entropy(logits, labels, reduction="none")

    def entry_score(self, stream_loss: float) -> float:
        """The score that a sample enters the buffer with, and keeps until the buffer is rescored."""
        return stream_loss


class EpochReplay(LabelReplay):
    """Replays each entry once an epoch. It is for a recipe that `joins_batches`."""

    def __init__(self, settings: Settings) -> None:
        # The ids of entries that are not to be trained on.
        self.left_out = np.zeros(0, np.int64)

    def draws(self, bench: Bench, steps: int, random: Generators) -> ReplayDraws:
        slots = np.flatnonzero(~np.isin(bench.buffer.ids, self.left_out))
        return ReplayOnce(bench.buffer, bench.inputs, slots, steps, random)


class Step:
    """Updates the model on the mean stream loss, the replay loss and any further terms, and scores samples."""

    def __init__(self, bench: Bench) -> None:
        settings, recipe, network = bench.settings, bench.recipe, bench.network
        self._bench = bench
        self._lr_share = 1.0
        self._network = network
        self._inputs = bench.inputs
        self._labels = bench.labels
        self._stored_logits = bench.buffer.logits
        self._joins_batches = recipe.joins_batches

        users_loss = recipe.user_parts.get("stream_loss")
        self._built_in_loss = recipe.stream_loss.build(bench) if recipe.stream_loss else MaskedCrossEntropy()
        self.stream_loss = UserLoss(users_loss, settings) if users_loss else self._built_in_loss
        self._terms = terms = bench.loss_terms
        self.replay: LabelReplay | None = (
            recipe.replay.build(settings) if recipe.replay and settings.buffer_size else None
        )

        self._parameters = tuple(each for each in network.model.parameters() if each.requires_grad)
        self._optimizer = StepOptimizer(self._parameters, bench.optimizer_options)
        self.optimizer_state = self._optimizer.state
        # Weights, batch-norm statistics and optimizer state: all that a step changes.
        self.state = [*learning_tensors(network.model).values(), *self.optimizer_state]

        self._train: Callable[..., Outputs] = self._update
        if not (users_loss or (terms and terms.need_autograd)) and (dense := network.dense_stack()):
            self._dense = dense
            self._is_plain_descent = bench.optimizer_options.is_plain_sgd and not (terms and terms.adjust_gradients)
            self._train = self._update_dense
        self._train_on_full_batch: Callable[..., Outputs] = self._train
        self._score_stream: Callable[..., Outputs] = self._stream_scores
        self._score_buffer: Callable[..., Outputs] = self._buffer_scores
        # Texts differ in length from batch to batch, and a user's loss or a term may do what a graph cannot hold.
        if network.uses_graphs and not (users_loss or terms or isinstance(bench.inputs, Texts)):
            self.capture_graphs()

    def capture_graphs(self) -> None:
        """From now on, replay recurring steps as CUDA graphs."""
        self._train_on_full_batch = self._network.graphed(self._train)
        self._score_stream = self._network.graphed(self._score_stream)
        self._score_buffer = self._network.graphed(self._score_buffer)

    def train(self, batch: Batch) -> Outputs:
        """One update. Returns the stream's losses and logits from before it."""
        if self._lr_share != self._bench.lr_share:
            self._change_lr()
        train = partial(self._train, shortfall=batch.shortfall) if batch.shortfall else self._train_on_full_batch
        outputs = train(*self._samples(batch.ids), self._send(batch.views), batch.mask, self._send(batch.slots))
        if self._joins_batches and batch.slots is not None:
            return tuple(each[: -len(batch.slots)] for each in outputs)
        return outputs

    def score_stream(self, batch: Batch) -> torch.Tensor:
        """Each sample's stream loss, without augmentation."""
        return self._score_stream(*self._samples(batch.ids), batch.mask)[0]

    def score_buffer(self, ids: np.ndarray, slots: np.ndarray) -> torch.Tensor:
        """The replay loss of each of these entries, without augmentation."""
        return self._score_buffer(*self._samples(ids), self._send(slots))[0]

    def restore(self, state: Sequence[torch.Tensor]) -> None:
        """Return to a copy of `state`. In place, because the optimizer and any captured graph hold those tensors."""
        for tensor, saved in zip(self.state, state, strict=True):
            tensor.copy_(saved)

    def reset_optimizer(self) -> None:
        """Forget momentum and Adam's moments."""
        for tensor in self.optimizer_state:
            tensor.zero_()

    def _change_lr(self) -> None:
        self._lr_share = self._bench.lr_share
        # A captured graph holds the learning rate that it was captured with.
        if isinstance(self._train_on_full_batch, Graphed):
            self._train_on_full_batch.drop_captures()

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
        replayed = 0 if slots is None else len(slots)
        streamed = len(samples) - replayed
        if slots is None or self.replay is None or self._joins_batches:
            weight = len(samples) / (len(samples) + shortfall)
            logits = all_logits = self._network.train_on(self._inputs, samples, views, [len(samples)], weight)
            losses = self.stream_loss(logits, labels, mask)
            loss = weight * losses.mean()
        else:
            weight = streamed / (streamed + shortfall)
            sizes = [streamed, *[replayed // self.replay.batches] * self.replay.batches]
            all_logits = self._network.train_on(self._inputs, samples, views, sizes, weight)
            logits, replay_logits = all_logits.split_with_sizes([streamed, replayed])
            stream_labels, replay_labels = labels.split_with_sizes([streamed, replayed])
            losses = self.stream_loss(logits, stream_labels, mask)
            loss = weight * losses.mean() + self.replay.loss(replay_logits, replay_labels, self._stored(slots))
        step = None
        if self._terms:
            step = self._terms.step(self._inputs.prepare(samples, views), all_logits, labels, streamed)
            loss = self._terms.added_to_loss(step, loss)
        self._apply(self._network.gradients(loss, self._parameters), step)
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
        inputs = self._inputs.prepare(samples, views)
        activations = self._dense.forward(inputs)
        logits, stream_labels, of_replay = activations[-1], labels, None
        replayed = 0 if slots is None else slots.shape[0]
        sizes = [samples.shape[0] - replayed, replayed]
        if slots is not None and self.replay is not None and not self._joins_batches:
            logits, replay_logits = logits.split_with_sizes(sizes)
            stream_labels, replay_labels = labels.split_with_sizes(sizes)
            of_replay = self.replay.gradient(replay_logits, replay_labels, self._stored(slots))
        losses, of_stream = self._built_in_loss.with_gradient(logits, stream_labels, mask, shortfall)
        gradient = of_stream if of_replay is None else torch.cat([of_stream, of_replay])
        step = None
        if self._terms:
            step = self._terms.step(inputs, activations[-1], labels, sizes[0])
            self._terms.add_to_logit_gradient(step, gradient)
        if self._is_plain_descent:
            self._dense.descend(activations, gradient, self._lr_share * self._bench.settings.lr)
        else:
            self._apply(self._dense.gradients(activations, gradient), step)
        return losses, logits

    def _apply(self, gradients: Gradients, step: TrainingStep | None) -> None:
        if self._terms and step:
            self._optimizer.step(self._terms.adjusted(step, gradients), self._lr_share)
            self._terms.after_update()
        else:
            self._optimizer.step(gradients, self._lr_share)

    def _stream_scores(self, samples: torch.Tensor, labels: torch.Tensor, mask: torch.Tensor | None) -> Outputs:
        with torch.no_grad():
            return (self.stream_loss(self._network.score_on(self._inputs, samples), labels, mask),)

    def _buffer_scores(self, samples: torch.Tensor, labels: torch.Tensor, slots: torch.Tensor) -> Outputs:
        assert self.replay is not None
        logits = self._network.score_on(self._inputs, samples)
        return (self.replay.scores(logits, labels, self._stored(slots)),)

    def _stored(self, slots: torch.Tensor) -> torch.Tensor | None:
        return None if self._stored_logits is None else self._stored_logits.index_select(0, slots)

    def _samples(self, ids: np.ndarray) -> tuple[torch.Tensor, torch.Tensor]:
        return self._inputs.fetch(ids), upload(self._labels[ids], self._network.device)

    def _send(self, array: np.ndarray | None) -> torch.Tensor | None:
        return None if array is None else upload(array, self._network.device)
