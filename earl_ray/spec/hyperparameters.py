"""The hyperparameters that a method's parts bring with them, and defaults that follow from other settings."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from earl_ray.spec.backbones import is_pretrained

# A value, or a function of the settings chosen so far. Those also hold the data's `kind` and `paper_epochs`.
Defaults = Mapping[str, Any]
Chosen = Mapping[str, Any]


def scaled(in_paper: int) -> Callable[[Chosen], int]:
    """The length of an inner schedule, which shrinks with `epochs`."""
    return lambda chosen: max(1, round(in_paper * min(1, (chosen.get("epochs") or 3) / chosen["paper_epochs"])))


def by_batch_size(lr: float, at_batch_size: int) -> Callable[[Chosen], float]:
    return lambda chosen: lr * chosen["batch_size"] / at_batch_size


def has_fixed_features(chosen: Chosen) -> bool:
    return chosen["backbone"] == "linear" or (is_pretrained(chosen["backbone"]) and bool(chosen.get("freeze")))


def _buffer_lr(momentum: str) -> Callable[[Chosen], float]:
    """0.05 is made for SGD on a network with batch norm that starts from scratch. `momentum` names a setting."""

    def default(chosen: Chosen) -> float:
        if chosen["optimizer"] != "sgd" or (is_pretrained(chosen["backbone"]) and not chosen.get("freeze")):
            return chosen["lr"]
        # Without batch norm, the tenfold step that momentum makes of it kills the units.
        lacks_norm = chosen["backbone"] == "mlp" or has_fixed_features(chosen)
        return round(0.05 * (1 - chosen[momentum]), 10) if lacks_norm else 0.05

    return default


def _warm_up(chosen: Chosen) -> int:
    epochs = chosen["consolidation_epochs"]
    return min(max(0, epochs - 1), max(2, round(epochs * (30 if chosen["dataset"] == "cifar100" else 10) / 255)))


def _told_noise_rate(chosen: Chosen) -> float:
    """The rate that was set or, failing that, about the published one."""
    if chosen["noise"] in ("none", "human", "clip", "file"):
        return {"none": 0.0 if chosen["labels_are_true"] else 0.2, "file": 0.2}.get(chosen["noise"], 0.4)
    return chosen.get("noise_rate", 0.0)


_FIT: Defaults = {
    "consolidation_epochs": scaled(255),
    "consolidation_momentum": 0.0,
    "consolidation_lr": _buffer_lr("consolidation_momentum"),
    "consolidation_batch_size": lambda chosen: chosen["batch_size"],
}
# How PuriDivER trains on a buffer, under any of its consolidations.
_ON_BUFFER: Defaults = {**_FIT, "consolidation_momentum": 0.9, "consolidation_batch_size": 16}
# It trains on nothing but its buffer, so the trial's own optimiser is that of its consolidation.
GDUMB: Defaults = {
    **{"momentum": 0.9, "lr": _buffer_lr("momentum"), "batch_size": 16, "weight_decay": 1e-6, "cutmix": 0.5},
    **{f"consolidation_{name}": itemgetter(name) for name in ("lr", "momentum", "batch_size")},
}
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
    ("consolidation", "coteaching"): {**_ON_BUFFER, "coteaching_drop": _told_noise_rate},
    ("consolidation", "dividemix"): {**_ON_BUFFER, **DIVIDEMIX, "warmup_epochs": _warm_up},
    ("consolidation", "puridiver"): {**_ON_BUFFER, "warmup_epochs": _warm_up, "cutmix": 0.5},
}
