"""What every method must do."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from earl_ray.architecture.base import SampleSet
from earl_ray.errors import InputError
from earl_ray.learn.state import first_difference
from earl_ray.model.model import Model
from earl_ray.model.trainer import Trainer
from earl_ray.samples.dataset import Samples, take
from earl_ray.settings.search import parse_settings
from earl_ray.testing.trials import Prepared, finish, outcome, prepared, state_of
from earl_ray.testing.workers import states_of_workers
from earl_ray.trial.training import Training

# Two tasks of the digits, each of about 40 samples, so that a task's last batch is short.
_SMALL_TRIAL = {
    "tasks": 2,
    "epochs": 3,
    "train_per_class": 8,
    "batch_size": 16,
    "noise_rate": 0.25,
    "buffer_size": 20,
    "precision": "fp32",
}
# With one sample of each class and this much noise, some task gets no sample.
_WITH_EMPTY_TASKS = {"tasks": 10, "train_per_class": 1, "noise": "symmetric", "noise_rate": 0.9, "batch_size": 4}
# The test samples on which a saved model must agree with the one that was trained.
_COMPARED_SAMPLES = 32
# The two compute the same in batches of other sizes, which round differently.
_PROBABILITY_TOLERANCE = 1e-3


def check_method(name: str, *, on_several_workers: bool = True, **settings: Any) -> None:
    """Check on a few tiny trials that a method keeps the contract, and raise an AssertionError where it does not.

    It must:

    - finish, and change its state;
    - keep within `buffer_size`, and hold no sample twice;
    - give the same result from the same seed, also when it is resumed after every epoch;
    - depend on no true label and on no test sample;
    - get through a task that has no samples;
    - be exported, be updated, and keep two workers in step, as far as its recipe declares that it can.

    Args:
        name: A value of `method`, such as "mine:robust". The module is looked for in the working directory and on
            Python's path.
        on_several_workers: False skips the check that starts two processes, which takes several seconds.
        settings: Further settings, such as the method's own, a `backbone` or a `noise` model.

    Example:
        def test_my_method():
            earl_ray.testing.check_method("mine:robust", q=0.5)
    """
    given = parse_settings({**_SMALL_TRIAL, **settings, "method": name}, Path.cwd())
    with prepared(given) as trial:
        recipe = trial.code.recipe
        undisturbed = _check_run(trial)
        _check_resuming(trial, undisturbed)
        _check_blindness(trial, undisturbed)
        if recipe.exportable:
            _check_saving(trial, undisturbed.trainer)
    with prepared({**given, **_WITH_EMPTY_TASKS}) as trial:
        training = trial.start()
        finish(training)
        _require_finished(training, "On a stream with empty tasks")
    if on_several_workers and recipe.several_workers:
        difference = first_difference(*states_of_workers(given))
        _require(
            difference is None,
            f"Two workers ended with different values of {difference}. Run models through bench.logits and step "
            "through bench.minimise, or declare several_workers=False.",
        )


def _check_run(trial: Prepared) -> Training:
    training = trial.start()
    learner, budget = training.trainer.learner, trial.trial.settings.buffer_size or 0
    at_start = state_of(training)
    for _ in training.epochs():
        buffers = [learner.buffer, *learner.other_buffers]
        _require(sum(each.size for each in buffers) <= budget, "Its buffers hold more samples than buffer_size.")
        _require(all(len(set(each.ids)) == each.size for each in buffers), "A buffer holds a sample twice.")
    _require_finished(training, "On a small stream")
    _require(first_difference(at_start, state_of(training)) is not None, "Training changed nothing.")
    return training


def _check_resuming(trial: Prepared, undisturbed: Training) -> None:
    resumed = trial.start()
    while next(resumed.epochs(), 1) < 1:
        checkpoint, resumed = resumed.checkpoint(), trial.start()
        resumed.resume(checkpoint)
    difference = first_difference(state_of(resumed), state_of(undisturbed))
    _require(
        difference is None and outcome(resumed.result()) == outcome(undisturbed.result()),
        f"A second run, resumed after every epoch, differs in {difference or 'its results'}. Name all that lasts "
        "from one epoch to the next in the learner's tensors(), and draw only from the generators that you are given.",
    )


def _check_blindness(trial: Prepared, undisturbed: Training) -> None:
    """The same noisy labels, over other true labels and other test samples."""
    dataset, random = trial.assets.dataset, np.random.default_rng(0)
    train = replace(dataset.train, true_labels=random.permutation(dataset.train.labels))
    test = replace(dataset.test, labels=random.permutation(dataset.test.labels))
    test = replace(test, inputs=take(test.inputs, random.permutation(len(test.labels))))
    # Under a new fingerprint, so that its features are not cached as those of the real test set.
    scrambled = replace(dataset, train=train, test=test, fingerprint=f"scrambled {dataset.fingerprint}")
    misled = trial._replace(assets=replace(trial.assets, dataset=scrambled)).start()
    finish(misled)
    difference = first_difference(state_of(misled), state_of(undisturbed))
    _require(difference is None, f"With other true labels and test samples, training ended with another {difference}.")


def _check_saving(trial: Prepared, trainer: Trainer) -> None:
    try:
        trainer.learner.bench.check_exportable()
    except InputError as error:
        raise AssertionError(str(error)) from None
    test = trial.assets.dataset.test
    rows = np.arange(min(_COMPARED_SAMPLES, len(test.labels)))
    samples = take(test.inputs, rows)
    loaded = trainer.model()
    logits = trainer.evaluate(trainer.inputs(SampleSet(samples)), rows)[:, loaded.seen_classes]
    expected = torch.from_numpy(logits).softmax(1).amax(1).numpy()
    _require(
        np.allclose(torch.from_numpy(loaded.logits(samples)).softmax(1).amax(1), expected, atol=_PROBABILITY_TOLERANCE),
        "Its export predicts otherwise than it does. Predict with bench.predictor, or declare exportable=False.",
    )
    if trial.code.recipe.updatable:
        _check_updating(loaded, samples)


def _check_updating(model: Model, samples: Samples) -> None:
    """It learns the samples as one new class. Any samples will do, since the result is then thrown away."""
    new_class, rows = len(model.class_names), np.arange(len(samples))
    names = (*model.class_names, "a new class")
    with Trainer.resumed(model, samples, np.full(len(rows), new_class), names, [rows]) as trainer:
        updated = trainer.learn_through().model()
        _require(np.isfinite(updated.predict(samples)[1]).all(), "After an update its predictions are not finite.")


def _require_finished(training: Training, where: str) -> None:
    row = training.result().row
    _require(row["status"] == "finished", f"{where} it did not finish. {_undefined_state(training) or row['error']}")


def _undefined_state(training: Training) -> str | None:
    """Says where the learner's state holds a NaN, if it does. A buffer's scores may be NaN."""
    state = state_of(training)
    names = [name for name in state if not name.endswith(".scores") and state[name].isnan().any()]
    if not names:
        return None
    # Too high a learning rate reaches every layer with the next step.
    has_spread = all(name in names for name in state if name.startswith("model.") and name.endswith(".weight"))
    hint = " If a lower lr does not help, look" if has_spread else " The learning rate is not the cause. Look"
    # A NaN in the method's own state would spread to the model, so that state is named first.
    first = min(names, key=lambda name: name.startswith("model."))
    return f"{first} holds a NaN.{hint} for 0 / 0 in your code, such as the mean of a class or a task without samples."


def _require(holds: object, message: str) -> None:
    # Not `assert`, which python -O drops.
    if not holds:
        raise AssertionError(message)
