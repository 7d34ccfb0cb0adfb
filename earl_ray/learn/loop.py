"""The one training loop. A method is a choice of its parts."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import numpy as np
import torch

from earl_ray.data.stream import Task
from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Batch, Generators, ReplayDraws, stream_batches
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.divergence import finite
from earl_ray.learn.filling import Filling, Pooling
from earl_ray.learn.inputs import upload
from earl_ray.learn.intake import Intake, Offer
from earl_ray.learn.objectives import ace_masks, build_replay, task_masks
from earl_ray.learn.step import Step
from earl_ray.randomness import Source


class Loop(Learner):
    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        self._recipe, self._seen = bench.recipe, np.zeros(bench.model.head.out_features, bool)
        self._replay = build_replay(bench.settings, bench.recipe)
        self.step = Step(bench, self._replay)
        self._filling = Filling(bench, self.step, self._replay) if self._replay else None
        self.parts = [self._filling] if self._filling else []

    def tensors(self) -> list[torch.Tensor]:
        return [*self.step.optimizer_state, torch.from_numpy(self._seen)]

    def know(self, classes: np.ndarray) -> None:
        super().know(classes)
        self._seen[classes] = True

    def begin_task(self, task: Task, random: Random) -> None:
        if self._recipe.adapter:
            self.step.reset_optimizer()

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        alternates = bool(self.settings.amnesia) and task.epochs > 1
        # Counted from the end, so that the last epoch replays.
        forgetting = alternates and (task.epochs - index) % 2 == 0
        admits = forgetting if alternates else index == 0 or not self._recipe.fills_in_first_epoch
        order = random(Source.STREAM_ORDER).permutation(task.sample_ids)
        batches = self._stream(task, order, random)
        replay = None if forgetting else self._replay_draws(random)
        intake = self._filling.intake(task, batches, random) if self._filling and admits else None
        with self._undone_afterwards() if forgetting else nullcontext():
            losses = [self._train(step, batch, replay, intake) for step, batch in enumerate(batches)]
            read = finite(torch.cat(losses).cpu().numpy()) if losses else np.zeros(0)
            self.bench.after_steps()
        admitted, alpha = (intake.admissions, self._filling.alpha.value) if intake and self._filling else (0, None)
        return Epoch(task.index, index, order, read, admitted, forgetting, alpha)

    def _train(
        self, step: int, stream: Batch, replay: ReplayDraws | None, intake: Intake | Pooling | None
    ) -> torch.Tensor:
        offers = intake is not None and intake.wants(step)
        scored = offers and intake is not None and intake.reads_scores
        # Scores are losses without augmentation. If there is none, training computes them anyway.
        scores = self.step.score_stream(stream) if scored and stream.views is not None else None
        losses, logits = self.step.train(replay.appended_to(stream) if replay else stream)
        if intake:
            if offers:
                intake.offer(Offer(step, stream.ids, losses if scored and scores is None else scores, logits))
            intake.end_step(step, buffer_is_replayed=replay is not None)
        return losses

    @contextmanager
    def _undone_afterwards(self) -> Iterator[None]:
        before = [tensor.clone() for tensor in self.step.state]
        yield
        self.step.restore(before)

    def _stream(self, task: Task, order: np.ndarray, random: Generators) -> list[Batch]:
        settings, labels = self.settings, self.bench.labels[order]
        views = self.bench.inputs.draw_views(len(order), random(Source.STREAM_VIEWS)) if settings.augment else None
        masks = None
        if self._recipe.masks_stream:
            ace = ace_masks(labels, settings.batch_size, self._seen)
            masks = upload(ace if self._replay else task_masks(ace.shape, task.classes), self.bench.device)
        self._seen[labels] = True
        return stream_batches(order, settings.batch_size, views, masks)

    def _replay_draws(self, random: Generators) -> ReplayDraws | None:
        if self._replay is None:
            return None
        return ReplayDraws(self.buffer, self.bench.inputs, self.settings.batch_size, self._replay.batches, random)
