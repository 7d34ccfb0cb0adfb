"""The one training loop. A method is a choice of its parts."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from earl_ray.backbones import seeded
from earl_ray.data.stream import Task
from earl_ray.learn.admission import build_admission
from earl_ray.learn.batches import Batch, Generators, ReplayDraws, stream_batches
from earl_ray.learn.buffer import Buffer
from earl_ray.learn.divergence import finite
from earl_ray.learn.eviction import EVICTIONS
from earl_ray.learn.inputs import Inputs, upload
from earl_ray.learn.intake import Intake, Offer
from earl_ray.learn.network import Network
from earl_ray.learn.objectives import ace_masks, build_replay
from earl_ray.learn.step import Step
from earl_ray.randomness import Source, generator
from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import Settings


@dataclass(frozen=True)
class Epoch:
    task: int
    index: int
    forgetting: bool
    sample_ids: np.ndarray
    losses: np.ndarray  # each sample's stream loss when it was trained on
    admissions: int


class Learner:
    def __init__(self, settings: Settings, network: Network, inputs: Inputs, labels: np.ndarray) -> None:
        self._settings, self._network, self._inputs, self._labels = settings, network, inputs, labels
        self._seen = np.zeros(network.model.head.out_features, bool)
        self._replay = build_replay(settings)
        logit_width = len(self._seen) if self._replay and self._replay.stores_logits else None
        self.buffer = Buffer(settings.buffer_size or 0, len(labels), logit_width, network.device)
        self.step = Step(settings, network, inputs, labels, self._replay, self.buffer.logits)

    def learn(self, task: Task, first_epoch: int = 0) -> Iterator[Epoch]:
        epochs = task.epochs
        alternates = bool(self._settings.amnesia) and epochs > 1
        for index in range(first_epoch, epochs):
            # Counted from the end, so that the last epoch replays.
            forgetting = alternates and (epochs - index) % 2 == 0
            with self._undone_afterwards() if forgetting else nullcontext():
                epoch = self._run_epoch(task, index, forgetting, admits=forgetting or not alternates)
            yield epoch

    def state_dict(self) -> dict[str, Any]:
        """All that carries over from one epoch to the next."""
        return {
            "step": self.step.state,
            "buffer": self.buffer.state_dict(),
            "seen": torch.from_numpy(self._seen),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step.restore(state["step"])
        self.buffer.load_state_dict(state["buffer"])
        self._seen[:] = state["seen"].numpy()

    def _run_epoch(self, task: Task, index: int, forgetting: bool, admits: bool) -> Epoch:
        def random(source: Source) -> np.random.Generator:
            return generator(self._settings.seed, source, task.index, index)

        order = random(Source.STREAM_ORDER).permutation(task.sample_ids)
        batches = self._stream(order, random)
        replay = None if forgetting else self._replay_draws(random)
        intake = self._intake(task, batches, random) if admits else None
        with seeded(int(random(Source.DROPOUT).integers(2**62)) + self._network.team.rank, self._network.device):
            losses = [self._train(step, batch, replay, intake) for step, batch in enumerate(batches)]
        read = finite(torch.cat(losses).cpu().numpy()) if losses else np.zeros(0)
        return Epoch(task.index, index, forgetting, order, read, intake.admissions if intake else 0)

    def _train(self, step: int, stream: Batch, replay: ReplayDraws | None, intake: Intake | None) -> torch.Tensor:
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

    def _stream(self, order: np.ndarray, random: Generators) -> list[Batch]:
        settings, labels = self._settings, self._labels[order]
        views = self._inputs.draw_views(len(order), random(Source.STREAM_VIEWS)) if settings.augment else None
        masks = None
        if RECIPES[settings.method].masks_stream:
            masks = upload(ace_masks(labels, settings.batch_size, self._seen), self._network.device)
        self._seen[labels] = True
        return stream_batches(order, settings.batch_size, views, masks)

    def _replay_draws(self, random: Generators) -> ReplayDraws | None:
        if self._replay is None:
            return None
        return ReplayDraws(self.buffer, self._inputs, self._settings.batch_size, self._replay.batches, random)

    def _intake(self, task: Task, batches: list[Batch], random: Generators) -> Intake | None:
        if self._replay is None or self._settings.eviction is None:
            return None
        return Intake(
            self.buffer,
            build_admission(self._settings),
            EVICTIONS[self._settings.eviction],
            task=task.index,
            batch_sizes=[len(batch.ids) for batch in batches],
            random=random,
            rescore=partial(self._buffer_scores, random(Source.RESCORING)),
            entry_score=self._replay.entry_score,
        )

    def _buffer_scores(self, random: np.random.Generator) -> np.ndarray:
        # Under batch norm a score depends on its batch, so the batches are like those of replay.
        size = self._settings.batch_size if self._network.has_batch_norm else self._network.chunk
        slots = random.permutation(self.buffer.size)
        parts = np.array_split(slots, -(-len(slots) // size))
        scores = np.empty(len(slots))
        scores[slots] = torch.cat([self.step.score_buffer(self.buffer.ids[part], part) for part in parts]).cpu().numpy()
        return scores
