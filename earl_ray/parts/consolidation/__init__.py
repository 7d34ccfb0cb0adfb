"""Consolidation: training on the buffer alone where a task ends."""

from dataclasses import dataclass
from typing import Any

from earl_ray.parts.admission import CleanThresholdSettings
from earl_ray.settings.backbones import backbone_facts, is_pretrained
from earl_ray.settings.declarations import (
    BATCH_SIZE,
    COUNT,
    POSITIVE,
    WEIGHT,
    Context,
    has_fixed_features,
    same_as,
    scaled_epochs,
    setting,
    uses_sgd,
)
from earl_ray.settings.recipe import OwnSettings, Part

# GDumb and PuriDivER train on their buffers for so many epochs, from this learning rate.
PAPER_EPOCHS = 255
_PAPER_LR = 0.05
# About the share of wrong labels in CIFAR-N's noisiest sets and in CLIP's, and a guess where nothing is known.
_KNOWN_NOISE_RATES = {"human": 0.4, "clip": 0.4}
_GUESSED_NOISE_RATE = 0.2


def buffer_lr(context: Context, momentum: float) -> float:
    """The papers' rate, where it suits. It is made for SGD on a network with batch norm that starts from scratch."""
    if not uses_sgd(context) or (is_pretrained(context["backbone"]) and not context["freeze"]):
        return context["lr"]
    if backbone_facts(context["backbone"]).is_dense or has_fixed_features(context):
        # A momentum of 0.9 makes the step ten times as long, which kills the ReLUs of a network without batch norm.
        return round(_PAPER_LR * (1 - momentum), 10)
    return _PAPER_LR


def _default_lr(context: Context) -> float:
    """0.05, times (1 - momentum) on `mlp` or fixed features. It is `lr` under Adam or if pretrained weights learn."""
    return buffer_lr(context, context["consolidation_momentum"])


def _default_warmup(context: Context) -> int:
    """10 of every 255 `consolidation_epochs`, or 30 on CIFAR-100. It is at least two epochs, but never all of them."""
    epochs = context["consolidation_epochs"]
    in_proportion = round(epochs * context.facts.paper_warmup_epochs / PAPER_EPOCHS)
    return min(max(0, epochs - 1), max(2, in_proportion))


def _assumed_noise_rate(context: Context) -> float:
    """The share of wrong labels that the settings ask for. It is 0.4 for `human` and `clip` noise, and else 0.2."""
    if context["noise"] == "open_set":
        return 1 - (1 - context["open_set_share"]) * (1 - (context["noise_rate"] or 0.0))
    if context["noise"] in ("symmetric", "asymmetric", "systematic", "instance"):
        return context["noise_rate"] or 0.0
    if context["noise"] == "none" and context.facts.labels_are_true:
        return 0.0
    return _KNOWN_NOISE_RATES.get(context["noise"], _GUESSED_NOISE_RATE)


def _augments(context: Context) -> bool:
    return context["augment"]


def _momentum(default: float) -> Any:
    about = "momentum of sgd on the buffer"
    return setting(about, default=default, ge=0, lt=1, only_if=uses_sgd, otherwise=0.0)


def _batch_size(default: Any) -> Any:
    return setting("batch size on the buffer", default=default, **BATCH_SIZE)


def _cutmix(default: float) -> Any:
    about = "share of the batches on the buffer that get CutMix, with augment"
    return setting(about, default=default, ge=0, le=1, only_if=_augments, otherwise=0.0)


def warmup_epochs(default: Any) -> Any:
    """Declares this setting, which several parts have."""
    return setting("epochs of plain cross-entropy before labels are judged", default=default, **COUNT)


def temperature(default: float) -> Any:
    """Declares this setting, which several parts have."""
    return setting("temperature of sharpening, or of a contrastive loss", default=default, **POSITIVE)


@dataclass(frozen=True, kw_only=True)
class MixingSettings(OwnSettings):
    """Of MixMatch's loss. The defaults are DivideMix's."""

    mix_alpha: float = setting("parameter of the Beta distribution that mixes samples", default=4.0, **POSITIVE)
    temperature: float = temperature(0.5)
    unlabelled_weight: float = setting("weight on the loss of unlabelled samples", default=25.0, **WEIGHT)


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings(OwnSettings):
    """What every consolidation has."""

    consolidation_epochs: int = setting(
        "epochs on the buffer at a task's end", default=scaled_epochs(PAPER_EPOCHS), **COUNT
    )
    consolidation_momentum: float = _momentum(0.0)
    consolidation_lr: float = setting("highest learning rate on the buffer", default=_default_lr, **POSITIVE)
    consolidation_batch_size: int = _batch_size(same_as("batch_size"))

    def extra_work(self, context: Context, samples: int) -> float:
        return self.consolidation_epochs * min(samples, context["buffer_size"]) * context["tasks"]


@dataclass(frozen=True, kw_only=True)
class _PuriDivERSchedule(ScheduleSettings):
    """How PuriDivER trains on a buffer, under any of the consolidations that it compares."""

    consolidation_momentum: float = _momentum(0.9)
    consolidation_batch_size: int = _batch_size(16)


@dataclass(frozen=True, kw_only=True)
class FitSettings(ScheduleSettings):
    """Of `consolidation: fit`."""

    cutmix: float = _cutmix(0.0)


@dataclass(frozen=True, kw_only=True)
class MixMatchSettings(ScheduleSettings, CleanThresholdSettings, MixingSettings):
    """Of `consolidation: mixmatch`, with the values of the earlier EARL paper."""

    mix_alpha: float = setting("parameter of the Beta distribution that mixes samples", default=0.5, **POSITIVE)
    unlabelled_weight: float = setting("weight on the loss of unlabelled samples", default=0.01, **WEIGHT)
    mixmatch_views: int = setting("views from which MixMatch guesses a label", default=3, ge=1, le=100)


@dataclass(frozen=True, kw_only=True)
class CoTeachingSettings(_PuriDivERSchedule):
    """Of `consolidation: coteaching`."""

    coteaching_drop: float = setting("share of a batch that Co-teaching drops", default=_assumed_noise_rate, ge=0, lt=1)


@dataclass(frozen=True, kw_only=True)
class DivideMixSettings(_PuriDivERSchedule, CleanThresholdSettings, MixingSettings):
    """Of `consolidation: dividemix`."""

    warmup_epochs: int = warmup_epochs(_default_warmup)


@dataclass(frozen=True, kw_only=True)
class RelabellingSettings(_PuriDivERSchedule):
    """Of `consolidation: puridiver`."""

    warmup_epochs: int = warmup_epochs(_default_warmup)
    cutmix: float = _cutmix(0.5)


# Each builds a `TaskPart` from the bench.
CONSOLIDATIONS = {
    "fit": Part("earl_ray.parts.consolidation.supervised:Fit", FitSettings),
    "mixmatch": Part("earl_ray.parts.consolidation.mixing:MixMatch", MixMatchSettings, alters_inputs=True),
    "coteaching": Part("earl_ray.parts.consolidation.supervised:CoTeaching", CoTeachingSettings),
    "dividemix": Part("earl_ray.parts.consolidation.mixing:DivideMix", DivideMixSettings, alters_inputs=True),
    "puridiver": Part("earl_ray.parts.consolidation.relabelling:Relabelling", RelabellingSettings, alters_inputs=True),
}
