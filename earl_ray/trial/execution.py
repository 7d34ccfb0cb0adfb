"""Seeing one trial through: resume it, report on it and save it now and then."""

import pickle
import time
from collections.abc import Callable
from functools import partial

import torch

from earl_ray.data.materials import Materials
from earl_ray.learn.hardware import Hardware, training_threads
from earl_ray.results.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Notice, Progress
from earl_ray.trial.plan import Trial
from earl_ray.trial.training import Training

PROGRESS_SECONDS = 1.0
CHECKPOINT_SECONDS = 60.0
# A task's end is not saved if less work than this is at stake.
LEAST_CHECKPOINT_SECONDS = 1.0


def execute(
    trial: Trial,
    materials: Materials,
    hardware: Hardware,
    checkpoint: bytes | None,
    post: Callable[[Progress | Notice | Checkpoint], object],
) -> TrialResult:
    """Run the trial. Of a team, only the first worker posts."""
    if hardware.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(hardware.device)
    with materials.recipe(trial.settings.method) as recipe:
        build = partial(Training, trial, materials, hardware, recipe, lambda text: post(Notice(trial.id, text)))
        training = _start(build, checkpoint)
        with training_threads(trial.settings):
            return _train(trial, training, hardware, post)


def _train(
    trial: Trial, training: Training, hardware: Hardware, post: Callable[[Progress | Checkpoint], object]
) -> TrialResult:
    reported = saved = time.monotonic()
    for share in training.epochs():
        if hardware.team.rank > 0 or share == 1:
            continue
        now = time.monotonic()
        if now - reported >= PROGRESS_SECONDS:
            post(Progress(trial.id, share))
            reported = now
        if now - saved >= (LEAST_CHECKPOINT_SECONDS if training.at_task_end else CHECKPOINT_SECONDS):
            post(Checkpoint(trial.id, training.checkpoint()))
            saved = time.monotonic()
    return training.result()


def _start(build: Callable[[], Training], checkpoint: bytes | None) -> Training:
    training = build()
    if checkpoint is None:
        return training
    try:
        training.resume(checkpoint)
    except (pickle.UnpicklingError, RuntimeError, KeyError, ValueError, EOFError):
        # Starting over gives the same result, so a damaged checkpoint costs only time.
        return build()
    return training
