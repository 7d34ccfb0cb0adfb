"""The hyperparameters that a method's parts bring with them, and defaults that follow from other settings."""

from collections.abc import Callable, Mapping
from typing import Any

# A value, or a function of the settings chosen so far. Those also hold the data's `kind` and `paper_epochs`.
Defaults = Mapping[str, Any]
Chosen = Mapping[str, Any]


def scaled(in_paper: int) -> Callable[[Chosen], int]:
    """The length of an inner schedule, which shrinks with `epochs`."""
    return lambda chosen: max(1, round(in_paper * min(1, (chosen.get("epochs") or 3) / chosen["paper_epochs"])))


def by_batch_size(lr: float, at_batch_size: int) -> Callable[[Chosen], float]:
    return lambda chosen: lr * chosen["batch_size"] / at_batch_size


def _consolidation_lr(chosen: Chosen) -> float:
    # 0.05 would wreck pretrained weights, and is far too large for Adam.
    tunes_pretrained = ":" in chosen["backbone"] and not chosen.get("freeze")
    return chosen["lr"] if tunes_pretrained or chosen["optimizer"] != "sgd" else 0.05


def _warm_up(chosen: Chosen) -> int:
    return round(chosen["consolidation_epochs"] * (30 if chosen["dataset"] == "cifar100" else 10) / 255)


def _told_noise_rate(chosen: Chosen) -> float:
    return chosen.get("noise_rate", 0.2) if chosen["noise"] != "none" or not chosen["labels_are_true"] else 0.0


_FIT: Defaults = {
    "consolidation_epochs": scaled(255),
    "consolidation_lr": _consolidation_lr,
    "consolidation_momentum": 0.0,
    "consolidation_batch_size": lambda chosen: chosen["batch_size"],
}
# How GDumb and PuriDivER train on a buffer.
BUFFER_TRAINING: Defaults = {"consolidation_momentum": 0.9, "consolidation_batch_size": 16}
DIVIDEMIX: Defaults = {"clean_threshold": 0.5, "mix_alpha": 4.0, "temperature": 0.5, "unlabelled_weight": 25.0}

# By setting and choice.
PARTS: dict[tuple[str, str], Defaults] = {
    ("admission", "alpha"): {"alpha": 0.75},
    ("admission", "gmm"): {"clean_threshold": 0.5},
    ("eviction", "puridiver"): {"puridiver_diversity": 0.5},
    ("eviction", "rainbow"): {"rainbow_views": 12},
    ("consolidation", "fit"): {**_FIT, "cutmix": 0.0},
    ("consolidation", "mixmatch"): {
        **_FIT,
        **{
            "clean_threshold": 0.5,
            "mix_alpha": 0.5,
            "temperature": 0.5,
            "unlabelled_weight": 0.01,
            "mixmatch_views": 3,
        },
    },
    ("consolidation", "coteaching"): {**_FIT, **BUFFER_TRAINING, "coteaching_drop": _told_noise_rate},
    ("consolidation", "dividemix"): {**_FIT, **BUFFER_TRAINING, **DIVIDEMIX, "warmup_epochs": _warm_up},
    ("consolidation", "puridiver"): {**_FIT, **BUFFER_TRAINING, "warmup_epochs": _warm_up, "cutmix": 0.5},
}
