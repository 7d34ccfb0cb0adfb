"""The pieces of MixMatch and DivideMix, which several methods use."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.learn.augment import mixup
from earl_ray.learn.bench import Bench, Random
from earl_ray.parts.consolidation import MixingSettings

# DivideMix raises the weight of unlabelled samples over so many epochs.
_RAMP_EPOCHS = 16
# It guesses from two augmented views. Without augmentation they would be equal.
_VIEWS = 2


class Division(NamedTuple):
    """A batch, divided into the samples whose labels are kept and those whose labels are dropped."""

    labelled: np.ndarray
    # For each labelled sample, the probability that its label is right.
    trust: np.ndarray
    unlabelled: np.ndarray


def sharpen(probabilities: torch.Tensor, temperature: float) -> torch.Tensor:
    """Raise each probability to the power 1 / temperature, and normalise again."""
    return (probabilities.log() / temperature).softmax(1)


def refine(one_hot: torch.Tensor, trust: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
    """Label refinement: the mean of each label and its prediction, in which the label has the weight `trust`."""
    return predicted.lerp(one_hot, trust.to(one_hot).unsqueeze(1))


def mixed_loss(logits: torch.Tensor, targets: torch.Tensor, labelled: int, unlabelled_weight: float) -> torch.Tensor:
    """Cross-entropy on the first rows, and the squared error of the probabilities on the others."""
    loss = F.cross_entropy(logits[:labelled], targets[:labelled]) if labelled else logits.new_zeros(())
    if labelled == len(logits):
        return loss
    return loss + unlabelled_weight * F.mse_loss(logits[labelled:].softmax(1), targets[labelled:])


def uniform_prior_penalty(logits: torch.Tensor) -> torch.Tensor:
    """The KL divergence of the uniform distribution from the batch's mean prediction."""
    log_mean = logits.log_softmax(1).logsumexp(0) - np.log(len(logits))
    return (-np.log(logits.shape[1]) - log_mean).mean()


def ramp(epochs_after_warmup: int, share_of_schedule: float = 1) -> float:
    """From 0 to 1, taken at the middle of an epoch. In a schedule shorter than the paper's, it rises sooner."""
    return min(1.0, max(0.0, (epochs_after_warmup + 0.5) / (_RAMP_EPOCHS * min(1, share_of_schedule))))


def mean_prediction(bench: Bench, models: Sequence[nn.Module], views: Sequence[torch.Tensor]) -> torch.Tensor:
    """The class probabilities, averaged over the models and the views, in evaluation mode."""
    predictions: list[torch.Tensor] = []
    for model in models:
        with bench.network.evaluating(model):
            predictions += bench.logits(model, torch.cat(list(views))).softmax(1).chunk(len(views))
    return torch.stack(predictions).mean(0)


def dividemix_loss(
    bench: Bench, models: Sequence[nn.Module], division: Division, unlabelled_weight: float, random: Random
) -> torch.Tensor:
    """DivideMix's loss for the first model. It alone refines the labels, and all the models guess the missing ones."""
    mixing = bench.settings.of(MixingSettings)
    view_count = _VIEWS if bench.settings.augment else 1
    inputs, targets = [], []
    if len(division.labelled):
        views = [bench.view(division.labelled, random) for _ in range(view_count)]
        guess = mean_prediction(bench, models[:1], views)
        refined = refine(bench.one_hot(division.labelled), torch.from_numpy(division.trust), guess)
        inputs += views
        targets += [sharpen(refined, mixing.temperature)] * view_count
    if len(division.unlabelled):
        views = [bench.view(division.unlabelled, random) for _ in range(view_count)]
        inputs += views
        targets += [sharpen(mean_prediction(bench, models, views), mixing.temperature)] * view_count
    mixed, mixed_targets = mixup(torch.cat(inputs), torch.cat(targets), mixing.mix_alpha, random)
    logits = bench.logits(models[0], mixed)
    labelled_rows = len(division.labelled) * view_count
    return mixed_loss(logits, mixed_targets, labelled_rows, unlabelled_weight) + uniform_prior_penalty(logits)


def draw_some(ids: np.ndarray, count: int, random: Random) -> np.ndarray:
    """Up to `count` of the ids, without replacement."""
    return random.choice(ids, min(count, len(ids)), replace=False)
