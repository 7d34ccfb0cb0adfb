"""Turning a model's logits into probabilities of the true class, from held-out predictions of noisy labels.

A label is taken to be the true class, except for a share of the labels that were drawn evenly from all classes. That
share and the map from logits to probabilities are fitted together, by maximum likelihood. Without the share, a model
that is always right would be told by 20% of wrong labels that it is only 80% sure.

A class whose logit is `gap` below the highest, and that has `rank` classes ahead of it, gets the calibrated logit

    frequency_weight * log(frequency) - sharpness * gap ** power - rank_weight * log(1 + rank)

With a power of 1 and both weights 0, that is temperature scaling. Only the frequencies can reorder the classes.
"""

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from earl_ray.trust.label_likelihood import LabelLikelihood, log_frequencies, log_ranks

# Five numbers are fitted, so more held-out samples than these would only cost time.
_MOST_SAMPLES = 8000
# With many classes it takes fewer, to stay within this many logits, but never fewer than `_FEWEST_SAMPLES`.
_MOST_LOGITS = 500_000
_FEWEST_SAMPLES = 1000
# After an update, all earlier evidence counts as at most so many samples, because it was of another model.
_EARLIER_SAMPLES = 1000
# An update adds to earlier evidence, so this share of its samples will do, and keeps it quick.
_UPDATE_SHARE = 0.25
# Wrong labels even out the classes' counts, so these may need a weight above 1.
_HIGHEST_FREQUENCY_WEIGHT = 4.0
# Class frequencies change predictions only if that gains so many standard errors of held-out accuracy.
_SIGNIFICANT = 3.0
# Ranking the classes takes several times the memory of their logits.
_ROWS_AT_ONCE = 4096


class Calibration(BaseModel):
    """The map from a model's logits to probabilities. The formula is above."""

    model_config = ConfigDict(allow_inf_nan=False)

    sharpness: PositiveFloat
    power: PositiveFloat
    rank_weight: NonNegativeFloat
    frequency_weight: NonNegativeFloat
    # How often each class was a training label.
    label_counts: list[NonNegativeInt]
    # How many predictions it rests on, and whether the model was fitted without those samples.
    samples: PositiveInt
    is_held_out: bool = True


class Calibrate(nn.Module):
    """From logits to the logarithms of calibrated probabilities."""

    shift: torch.Tensor

    def __init__(self, calibration: Calibration) -> None:
        super().__init__()
        self.sharpness, self.power, self.rank_weight = calibration.sharpness, calibration.power, calibration.rank_weight
        shift = calibration.frequency_weight * log_frequencies(np.array(calibration.label_counts))
        self.register_buffer("shift", torch.tensor(shift, dtype=torch.float32))

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        gaps = logits.amax(1, keepdim=True) - logits
        penalties = self.sharpness * gaps**self.power + self.rank_weight * log_ranks(gaps)
        return (self.shift - penalties).log_softmax(1)


def calibrated(logits: np.ndarray, calibration: Calibration | None) -> np.ndarray:
    """The probabilities for these logits. Without a calibration they are the plain softmax."""
    as_logarithms = Calibrate(calibration) if calibration else nn.LogSoftmax(1)
    probabilities = np.empty(logits.shape)
    for start in range(0, len(logits), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        probabilities[rows] = as_logarithms(torch.from_numpy(logits[rows]).double()).exp().numpy()
    return probabilities


def samples_to_calibrate(classes: int, update_size: int | None = None) -> int:
    """How many held-out predictions are enough, for a first calibration or for one after an update of this size."""
    enough = min(_MOST_LOGITS // classes, _MOST_SAMPLES if update_size is None else _UPDATE_SHARE * update_size)
    return int(np.clip(enough, _FEWEST_SAMPLES, _MOST_SAMPLES))


def fit_calibration(
    logits: np.ndarray,
    labels: np.ndarray,
    label_counts: np.ndarray,
    earlier: Calibration | None = None,
    *,
    may_reorder: bool = True,
) -> Calibration | None:
    """Fit the map to held-out predictions. With nothing to fit it to and no earlier one, there is none.

    Args:
        logits: Of samples that the model was fitted without, for all classes.
        labels: Those samples' noisy labels.
        label_counts: How often each class was a training label. One that never was takes no part.
        earlier: The calibration before an update. The result is a weighted mean of that and the new fit.
        may_reorder: Whether to fit the frequencies' weight. The samples of only some classes would favour their own.
    """
    classes = np.flatnonzero(label_counts)
    is_usable = np.isin(labels, classes)
    if len(classes) < 2 or not is_usable.any():
        return earlier.model_copy(update={"label_counts": label_counts.tolist()}) if earlier else None
    targets = classes.searchsorted(labels[is_usable])
    likelihood = LabelLikelihood(logits[is_usable][:, classes], targets, label_counts[classes])

    present_weight = earlier.frequency_weight if earlier else 0
    fit = likelihood.maximise(present_weight, present_weight)
    if may_reorder:
        reordered = likelihood.maximise(0, _HIGHEST_FREQUENCY_WEIGHT)
        if _is_more_accurate(likelihood.is_right(reordered), likelihood.is_right(fit)):
            fit = reordered

    samples = len(targets)
    values = np.array([fit.log_sharpness - fit.power * likelihood.log_margin, fit.power, fit.rank_weight])
    if earlier:
        weights = [samples, min(earlier.samples, _EARLIER_SAMPLES)]
        values = np.average([values, [np.log(earlier.sharpness), earlier.power, earlier.rank_weight]], 0, weights)
        samples = sum(weights)
    return Calibration(
        sharpness=np.exp(values[0]),
        power=values[1],
        rank_weight=values[2],
        frequency_weight=fit.frequency_weight,
        label_counts=label_counts.tolist(),
        samples=samples,
    )


def _is_more_accurate(is_right: np.ndarray, was_right: np.ndarray) -> bool:
    """McNemar's test."""
    gains, losses = np.sum(is_right & ~was_right), np.sum(was_right & ~is_right)
    return bool(gains - losses > _SIGNIFICANT * np.sqrt(gains + losses))
