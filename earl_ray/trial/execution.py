"""Seeing one trial through: resume it, report on it and save it now and then."""

import time
from collections.abc import Callable
from functools import partial

import torch

from earl_ray.datasets.assets import TrialAssets
from earl_ray.errors import describe
from earl_ray.learn.hardware import Hardware, training_threads
from earl_ray.store.schema import TrialResult
from earl_ray.trial.messages import Checkpoint, Notice, Progress
from earl_ray.trial.plan import Trial
from earl_ray.trial.training import Training

# Often enough for a progress bar and for live curves.
PROGRESS_SECONDS = 1.0
# The most work that a lost worker costs, beside one epoch.
CHECKPOINT_SECONDS = 60.0
# A task's end is not saved if less work than this is at stake.
LEAST_CHECKPOINT_SECONDS = 1.0


def execute(
    trial: Trial,
    assets: TrialAssets,
    hardware: Hardware,
    checkpoint: bytes | None,
    post: Callable[[Progress | Notice | Checkpoint], object],
) -> TrialResult:
    """Run the trial, from its checkpoint if it has one. Of several workers, the first posts progress."""
    if hardware.device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(hardware.device)

    def note(text: str) -> None:
        post(Notice(trial.id, text))

    with assets.code(trial.settings.method) as code:
        build = partial(Training, trial, assets, hardware, code, note)
        training = build()
        try:
            if checkpoint is not None:
                training.resume(checkpoint)
        # A damaged file can raise nearly anything. Starting again gives the same result, so it costs only time.
        except Exception as error:
            cause = describe(error).splitlines()[0]
            note(f"Trial {trial.id} starts again, because its checkpoint cannot be used ({cause}).")
            training = build()
        with training_threads(trial.settings):
            return _train(trial, training, hardware, post)


def _train(
    trial: Trial, training: Training, hardware: Hardware, post: Callable[[Progress | Checkpoint], object]
) -> TrialResult:
    is_first_worker = hardware.process_group.rank == 0
    reported = saved = time.monotonic()
    share, steps_reported = 0.0, 0

    def report() -> None:
        nonlocal reported, steps_reported
        points = training.curves(steps_reported)
        post(Progress(trial.id, share, points))
        reported, steps_reported = time.monotonic(), steps_reported + len(points)

    for share in training.epochs():
        # After its last epoch comes its result, with a checkpoint if it needs one.
        if not is_first_worker or share == 1 or (training.at_task_end and training.is_pruned):
            continue
        now = time.monotonic()
        if now - reported >= PROGRESS_SECONDS:
            report()
        if now - saved >= (LEAST_CHECKPOINT_SECONDS if training.at_task_end else CHECKPOINT_SECONDS):
            post(Checkpoint(trial.id, training.checkpoint()))
            saved = time.monotonic()
    if is_first_worker:
        report()
    return training.result()
