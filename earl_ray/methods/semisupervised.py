"""The losses of MixMatch and DivideMix, and a step of each."""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.learn.augment import mixup
from earl_ray.learn.bench import Bench, Random


def sharpen(shares: torch.Tensor, temperature: float) -> torch.Tensor:
    return (shares.log() / temperature).softmax(1)


def refine(one_hot: torch.Tensor, trust: torch.Tensor, predicted: torch.Tensor) -> torch.Tensor:
    """Each label, as far as it is trusted, and the prediction for the rest."""
    return predicted.lerp(one_hot, trust.to(one_hot).unsqueeze(1))


def mixed_loss(logits: torch.Tensor, targets: torch.Tensor, labelled: int, unlabelled_weight: float) -> torch.Tensor:
    """Cross-entropy on the first rows, and the squared error of the probabilities on the others."""
    loss = F.cross_entropy(logits[:labelled], targets[:labelled]) if labelled else logits.new_zeros(())
    if labelled == len(logits):
        return loss
    return loss + unlabelled_weight * F.mse_loss(logits[labelled:].softmax(1), targets[labelled:])


def uniform_prior_penalty(logits: torch.Tensor) -> torch.Tensor:
    """The divergence of an even spread from the batch's mean prediction."""
    log_mean = logits.log_softmax(1).logsumexp(0) - np.log(len(logits))
    return (-np.log(logits.shape[1]) - log_mean).mean()


def ramp(epochs_after_warm_up: float, share_of_schedule: float = 1) -> float:
    """From 0 to 1 over 16 epochs, or fewer in a schedule that is only a share of the paper's."""
    return min(1.0, max(0.0, epochs_after_warm_up / (16 * min(1, share_of_schedule))))


def mean_prediction(bench: Bench, models: Sequence[nn.Module], views: Sequence[torch.Tensor]) -> torch.Tensor:
    shares: list[torch.Tensor] = []
    for model in models:
        with bench.network.evaluating(model):
            shares += bench.logits(model, torch.cat(list(views))).softmax(1).chunk(len(views))
    return torch.stack(shares).mean(0)


def dividemix_loss(
    bench: Bench,
    models: Sequence[nn.Module],
    labelled: np.ndarray,
    trust: np.ndarray,
    unlabelled: np.ndarray,
    unlabelled_weight: float,
    random: Random,
) -> torch.Tensor:
    """For the first model. It refines the labelled samples' targets alone, and all guess those of the unlabelled."""
    settings, inputs, targets = bench.settings, [], []
    for ids in (labelled, unlabelled):
        if len(ids):
            views = [bench.view(ids, random) for _ in range(2 if settings.augment else 1)]
            shares = mean_prediction(bench, models[:1] if ids is labelled else models, views)
            if ids is labelled:
                shares = refine(bench.one_hot(ids), torch.from_numpy(trust), shares)
            inputs += views
            targets += [sharpen(shares, settings.temperature or 1)] * len(views)
    mixed, mixed_targets = mixup(torch.cat(inputs), torch.cat(targets), settings.mix_alpha or 1, random)
    logits, rows = bench.logits(models[0], mixed), len(labelled) * (2 if settings.augment else 1)
    return mixed_loss(logits, mixed_targets, rows, unlabelled_weight) + uniform_prior_penalty(logits)


def drawn(ids: np.ndarray, count: int, random: Random) -> np.ndarray:
    return random.choice(ids, min(count, len(ids)), replace=False)
