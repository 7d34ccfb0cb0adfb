"""Training on the buffer alone where a task ends."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from earl_ray.data.stream import Task
from earl_ray.learn.augment import cutmix, mixup
from earl_ray.learn.base import TaskPart
from earl_ray.learn.bench import Bench, Descent, Random
from earl_ray.learn.mixtures import share_of_lower
from earl_ray.learn.optimizers import cosine_decay
from earl_ray.methods import semisupervised as semi


def restarts(epochs: int) -> list[float]:
    """Shares of the learning rate: cosines down to a hundredth, each twice as long as the one before."""
    length = (epochs + 1) // 2
    last = [0.01 + 0.99 * cosine_decay(epoch, length) for epoch in range(length)]
    return [*restarts(epochs - length), *last] if epochs else []


class Fit(TaskPart):
    """Cross-entropy on the labels as they are. A subclass replaces the epochs after its warm-up."""

    has_peer = False

    def __init__(self, bench: Bench) -> None:
        self.bench, self.settings = bench, bench.settings

    def end_task(self, task: Task, random: Random) -> None:
        bench, settings = self.bench, self.settings
        if not bench.buffer.size:
            return
        models = [bench.model, *([self._peer(random)] if self.has_peer else [])]
        descents = [
            bench.descent(model.parameters(), clip_norm=10, momentum=settings.consolidation_momentum)
            for model in models
        ]
        for epoch, share in enumerate(restarts(settings.consolidation_epochs or 0)):
            for descent in descents:
                descent.optimizer.lr = share * (settings.consolidation_lr or 0)
            train = Fit.train if epoch < (settings.warmup_epochs or 0) else type(self).train
            train(self, models, descents, epoch, random)

    def train(self, models: list[nn.Module], descents: list[Descent], epoch: int, random: Random) -> None:
        for model, descent in zip(models, descents, strict=True):
            for ids in self.batches(self.bench.buffer.ids, random):
                inputs, targets = self.labelled(ids, random)
                descent.step(F.cross_entropy(self.bench.logits(model, inputs), targets))

    def batches(self, ids: np.ndarray, random: Random) -> Iterator[np.ndarray]:
        return iter(self.bench.batches(ids, self.settings.consolidation_batch_size or 1, random))

    def labelled(self, ids: np.ndarray, random: Random) -> tuple[torch.Tensor, torch.Tensor]:
        inputs, targets = self.view(ids, random), self.bench.one_hot(ids)
        return cutmix(inputs, targets, random) if random.random() < (self.settings.cutmix or 0) else (inputs, targets)

    def view(self, ids: np.ndarray, random: Random) -> torch.Tensor:
        return self.bench.view(ids, random)

    def _peer(self, random: Random) -> nn.Module:
        """It differs by its head or, where the model itself is new, altogether."""
        peer = self.bench.new_model(random)
        if self.bench.recipe.learner != "gdumb":
            peer.features.load_state_dict(self.bench.model.features.state_dict())
        return peer


class MixMatch(Fit):
    """The earlier paper's Section 3.4."""

    def train(self, models: list[nn.Module], descents: list[Descent], epoch: int, random: Random) -> None:
        bench, settings, held = self.bench, self.settings, self.bench.buffer.ids
        trust = share_of_lower(bench.judge(bench.model, held)[0])
        for slots in self.batches(np.arange(len(held)), random):
            is_pure = trust[slots] >= settings.clean_threshold
            pure, unsure = slots[is_pure], slots[~is_pure]
            inputs, targets = ([bench.view(held[pure], random)], [bench.one_hot(held[pure])]) if len(pure) else ([], [])
            if len(unsure):
                views = [bench.view(held[unsure], random) for _ in range(settings.mixmatch_views or 1)]
                guess = semi.sharpen(semi.mean_prediction(bench, models, views), settings.temperature or 1)
                inputs += views
                targets += [semi.refine(bench.one_hot(held[unsure]), torch.from_numpy(trust[unsure]), guess)] * len(
                    views
                )
            mixed, mixed_targets = mixup(torch.cat(inputs), torch.cat(targets), settings.mix_alpha or 1, random)
            logits = bench.logits(bench.model, mixed)
            descents[0].step(mixmatch_loss(logits, mixed_targets, len(pure), settings.unlabelled_weight or 0))


def mixmatch_loss(logits: torch.Tensor, targets: torch.Tensor, pure: int, unsure_weight: float) -> torch.Tensor:
    """The squared error is that of the logits, as in the authors' code, whose small weight is made for that."""
    of_pure = F.cross_entropy(logits[:pure], targets[:pure], reduction="sum") / max(1, pure)
    return of_pure + unsure_weight * (logits[pure:] - targets[pure:]).square().sum() / max(1, logits[pure:].numel())


class CoTeaching(Fit):
    has_peer = True

    def train(self, models: list[nn.Module], descents: list[Descent], epoch: int, random: Random) -> None:
        bench, settings = self.bench, self.settings
        rising = max(1, round(10 * (settings.consolidation_epochs or 0) / 255))
        for ids in self.batches(bench.buffer.ids, random):
            inputs, targets = bench.view(ids, random), bench.targets(ids)
            losses = [F.cross_entropy(bench.logits(model, inputs), targets, reduction="none") for model in models]
            taught = teach_each_other(*losses, drop=(settings.coteaching_drop or 0) * min(1, epoch / rising))
            for descent, loss in zip(descents, taught, strict=True):
                descent.step(loss)


def teach_each_other(first: torch.Tensor, second: torch.Tensor, *, drop: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Each network's mean loss on the samples that the other finds easiest."""
    kept = max(1, int((1 - drop) * len(first)))
    return first[second.argsort()[:kept]].mean(), second[first.argsort()[:kept]].mean()


class DivideMix(Fit):
    has_peer = True

    def train(self, models: list[nn.Module], descents: list[Descent], epoch: int, random: Random) -> None:
        bench, settings, held = self.bench, self.settings, self.bench.buffer.ids
        weight = (settings.unlabelled_weight or 0) * semi.ramp(
            epoch + 0.5 - (settings.warmup_epochs or 0), (settings.consolidation_epochs or 0) / 255
        )
        trusts = [share_of_lower(bench.judge(model, held)[0]) for model in models]
        for pair, descent, trust in zip((models, models[::-1]), descents, trusts[::-1], strict=True):
            is_clean = trust > settings.clean_threshold
            for slots in self.batches(np.flatnonzero(is_clean), random):
                unlabelled = semi.drawn(held[~is_clean], len(slots), random)
                descent.step(semi.dividemix_loss(bench, pair, held[slots], trust[slots], unlabelled, weight, random))


class PuriDivER(Fit):
    """Small losses keep their labels. Of the others, the confident are relabelled and the rest kept consistent."""

    def train(self, models: list[nn.Module], descents: list[Descent], epoch: int, random: Random) -> None:
        bench, held = self.bench, self.bench.buffer.ids
        losses, shares = bench.judge(bench.model, held)
        trust = share_of_lower(losses)
        clean, relabelled, unlabelled = split_three_ways(trust, 1 - shares.max(1))
        if min(len(clean), len(relabelled), len(unlabelled)) <= 2:
            Fit.train(self, models, descents, epoch, random)
            return
        for slots in self.batches(clean, random):
            some = [
                semi.drawn(part, max(2, len(part) * len(slots) // len(clean)), random)
                for part in (relabelled, unlabelled)
            ]
            inputs, targets = self.labelled(held[slots], random)
            views = [view(held[part], random) for part in some for view in (bench.view, bench.strong_view)]
            logits = bench.logits(bench.model, torch.cat([inputs, *views])).split([len(slots), *map(len, views)])
            soft = semi.refine(
                bench.one_hot(held[some[0]]), torch.from_numpy(trust[some[0]]), logits[1].detach().softmax(1)
            )
            descents[0].step(three_way_loss(logits[0], targets, logits[2], soft, logits[3], logits[4]))

    def view(self, ids: np.ndarray, random: Random) -> torch.Tensor:
        return (self.bench.strong_view if self.settings.augment else self.bench.view)(ids, random)


def split_three_ways(trust: np.ndarray, uncertainty: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The places of those to keep labelled, to relabel, and to leave unlabelled."""
    doubted = np.flatnonzero(trust < 0.5)
    is_confident = share_of_lower(uncertainty[doubted]) >= 0.5
    return np.flatnonzero(trust >= 0.5), doubted[is_confident], doubted[~is_confident]


def three_way_loss(
    clean: torch.Tensor,
    targets: torch.Tensor,
    relabelled: torch.Tensor,
    soft_targets: torch.Tensor,
    weak: torch.Tensor,
    strong: torch.Tensor,
) -> torch.Tensor:
    """Each of the three parts weighs as much as it has samples."""
    supervised = F.cross_entropy(torch.cat([clean, relabelled]), torch.cat([targets, soft_targets]), reduction="sum")
    return (supervised + len(weak) * F.mse_loss(strong, weak)) / (len(clean) + len(relabelled) + len(weak))


_CONSOLIDATIONS = {
    "fit": Fit,
    "mixmatch": MixMatch,
    "coteaching": CoTeaching,
    "dividemix": DivideMix,
    "puridiver": PuriDivER,
}


def build_consolidation(bench: Bench) -> TaskPart | None:
    consolidation = _CONSOLIDATIONS.get(bench.settings.consolidation or "")
    return consolidation(bench) if consolidation else None
