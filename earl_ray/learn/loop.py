"""The replay loop, which EARL and most of its rivals share. A recipe chooses its parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from earl_ray.learn.base import Epoch, Learner, newest_entry_losses
from earl_ray.learn.batches import Batch, Generators, ReplayDraws, stream_batches
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.policy import BufferPolicy, Offer
from earl_ray.learn.state import Stateful
from earl_ray.learn.step import Step
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source
from earl_ray.settings.recipe import Part
from earl_ray.settings.registry import chosen_parts

# These take the place of a built-in part where the user gave a function.
_USERS_ADMISSION = Part("earl_ray.parts.admission.rules:AdmitByFunction")
_USERS_EVICTION = Part("earl_ray.parts.eviction.reservoir:by_function")


class ReplayLoop(Learner):
    """Trains on each stream batch together with a batch from the buffer.

    With amnesia, epochs alternate. A forgetting epoch trains on the stream alone, fills the buffer, and is then
    undone. A replay epoch trains on both, and leaves the buffer as it is.
    """

    follows = ("amnesia", "admission", "eviction")

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self.step = Step(bench)
        self.stream = StreamBatcher(bench, self.step)
        self._policy = self._build_policy() if self.step.replay else None
        self.parts = [self._policy] if self._policy else []

    def tensors(self) -> dict[str, Stateful]:
        return {"optimizer": self.step.optimizer_state, "seen_classes": self.stream.is_seen}

    def know(self, classes: np.ndarray) -> None:
        super().know(classes)
        self.stream.is_seen[classes] = True

    def begin_task(self, task: Task, random: Random) -> None:
        if self.bench.recipe.adapts_pretrained:
            self.step.reset_optimizer()

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        alternates = bool(self.settings.amnesia) and task.epochs > 1
        # Counted from the end, so that the last epoch replays.
        forgetting = alternates and (task.epochs - index) % 2 == 0
        fills = forgetting if alternates else index == 0 or not self.bench.recipe.fills_in_first_epoch

        order, batches = self.stream.epoch(task, random)
        replay = None if forgetting else self.stream.replay_draws(len(batches), random)
        policy = self._policy if fills else None
        if policy:
            policy.begin_epoch(task.index, batches, random)

        with self._undone_afterwards() if forgetting else nullcontext():
            on_device = []
            for step, batch in enumerate(batches):
                on_device.append(self._train(step, batch, replay, policy))
                # A forgetting epoch is undone, so anytime tests use the model from before it.
                if not forgetting:
                    self.bench.streamed(len(batch.ids))
            losses = finite(torch.cat(on_device).cpu().numpy()) if on_device else np.zeros(0)
            buffer_losses = newest_entry_losses(self.bench)

        admissions, alpha = (policy.admissions, policy.admission.alpha) if policy else (0, None)
        return Epoch(task.index, index, order, losses, admissions, forgetting, alpha, buffer_losses)

    def _train(self, step: int, stream: Batch, replay: ReplayDraws | None, policy: BufferPolicy | None) -> torch.Tensor:
        is_offered = policy is not None and policy.wants(step)
        is_scored = is_offered and policy is not None and policy.reads_scores
        # A score is the loss without augmentation, before the update.
        scores = self.step.score_stream(stream) if is_scored and stream.views is not None else None
        losses, logits = self.step.train(replay.appended_to(stream) if replay else stream)
        if is_scored and scores is None:
            scores = losses
        if policy:
            if is_offered:
                policy.offer(Offer(step, stream.ids, scores, logits))
            policy.end_step(step, buffer_is_replayed=replay is not None)
        return losses

    @contextmanager
    def _undone_afterwards(self) -> Iterator[None]:
        before = [tensor.clone() for tensor in self.step.state]
        with self.bench.loss_terms.undone_afterwards() if self.bench.loss_terms else nullcontext():
            yield
        self.step.restore(before)

    def _build_policy(self) -> BufferPolicy:
        chosen = chosen_parts(self.settings.flat())
        admission = chosen.get("admission", _USERS_ADMISSION).build(self.bench, self.step)
        return chosen.get("eviction", _USERS_EVICTION).build(self.bench, self.step, admission)


class StreamBatcher:
    """Shuffles a task into batches, each with its augmentation and its mask."""

    def __init__(self, bench: Bench, step: Step) -> None:
        self._bench = bench
        self._step = step
        # By class: whether any batch has held it yet.
        self.is_seen = np.zeros(bench.model.head.out_features, bool)

    def epoch(self, task: Task, random: Generators) -> tuple[np.ndarray, list[Batch]]:
        """The task's samples in this epoch's order, and the same as batches."""
        bench, size = self._bench, self._bench.settings.batch_size
        order = random(Source.STREAM_ORDER).permutation(task.sample_ids)
        labels = bench.labels[order]
        views = bench.inputs.draw_views(len(order), random(Source.STREAM_VIEWS)) if bench.settings.augment else None
        masks = self._masks(task, labels)
        self.is_seen[labels] = True
        return order, stream_batches(order, size, views, masks)

    def replay_draws(self, steps: int, random: Generators) -> ReplayDraws | None:
        """The draws from the buffer for an epoch of so many steps, if the method replays."""
        return self._step.replay.draws(self._bench, steps, random) if self._step.replay else None

    def _masks(self, task: Task, labels: np.ndarray) -> Sequence[torch.Tensor] | None:
        """For each batch of these labels, which classes the stream loss sees. None if it sees all."""
        bench, loss = self._bench, self._step.stream_loss
        recipe, size = bench.recipe, bench.settings.batch_size
        if recipe.masks_stream and self._step.replay:
            return loss.masks(hidden_by_ace(labels, size, self.is_seen), bench.device)
        # Without replay, ER-ACE lets only the task's own outputs learn.
        scope = "task" if recipe.masks_stream else recipe.stream_classes
        if scope == "all":
            return None
        is_hidden = np.ones((1, len(self.is_seen)), bool)
        is_hidden[:, task.classes if scope == "task" else bench.classes] = False
        return [*loss.masks(is_hidden, bench.device)] * -(-len(labels) // size)


def hidden_by_ace(labels: np.ndarray, batch_size: int, is_seen: np.ndarray) -> np.ndarray:
    """By batch and class: whether ER-ACE hides the class from the stream loss.

    It hides the classes that were seen before, in `is_seen` or in an earlier batch, and are absent from this one.
    """
    is_present = np.zeros((-(-len(labels) // batch_size), len(is_seen)), bool)
    is_present[np.arange(len(labels)) // batch_size, labels] = True
    return (is_seen | np.logical_or.accumulate(is_present)) & ~is_present
