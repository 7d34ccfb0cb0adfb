"""The methods, each a choice of parts for the one training loop or, where the loop really differs, a learner."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from earl_ray.spec.catalog import VIT, Kind
from earl_ray.spec.hyperparameters import DIVIDEMIX, GDUMB, Defaults, by_batch_size, has_fixed_features, scaled

_ANY_KIND: tuple[Kind, ...] = ("images", "text", "numbers", "skeletons")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    about: str = ""
    # Raise this whenever the method's numbers change: it is part of the trial id.
    revision: int = 2
    # A class, or the name of one of this package's. The parts below are those of "loop".
    learner: str | type = "loop"
    masks_stream: bool = False
    # None: there is no buffer.
    replay: Literal["labels", "logits"] | None = None
    # One mean over the stream batch and the replay batch, in place of the sum of their means.
    joins_batches: bool = False
    fills_in_first_epoch: bool = False
    merges_tasks: bool = False
    # How a pretrained network is adapted.
    adapter: Literal["l2p", "coda_prompt", "slca"] | None = None
    # The defaults of these four settings. None: the method has no such part.
    amnesia: bool | None = False
    admission: str | None = "all"
    eviction: str | None = "reservoir"
    consolidation: str | None = "none"
    # Its own hyperparameters, and the other settings in which it departs from the dataset's protocol.
    defaults: Defaults = field(default_factory=dict)
    reads: tuple[Kind, ...] = _ANY_KIND
    learns_features: bool = False
    # Parts that a user's recipe brings as functions.
    stream_loss: Callable[..., Any] | None = None
    evict: Callable[..., int] | None = None
    end_task: Callable[..., object] | None = None


def with_earl(base: Recipe, about: str) -> Recipe:
    defaults = {name: value for name, value in base.defaults.items() if name != "buffer_size"}
    return replace(base, about=about, amnesia=True, admission="alpha", eviction="bifold", defaults=defaults)


def _own_loop(learner: str, about: str, defaults: Defaults, **others: Any) -> Recipe:
    no_parts: Mapping[str, Any] = dict.fromkeys(("amnesia", "admission", "eviction", "consolidation"))
    return Recipe(about=about, learner=learner, defaults=defaults, **{"replay": "labels", **no_parts, **others})


def _adapted(adapter: Any, about: str, **defaults: Any) -> Recipe:
    reads = _ANY_KIND if adapter == "slca" else _ANY_KIND[:1]
    return replace(_ER_ACE, about=about, adapter=adapter, reads=reads, defaults={"buffer_size": 0, **defaults})


def _vit_for_images(chosen: Mapping[str, Any]) -> str:
    return VIT if chosen["kind"] == "images" else chosen["backbone"]


_MIXABLE: tuple[Kind, ...] = ("images", "numbers", "skeletons")
_ER_ACE = Recipe(
    about="replay, with absent old classes masked out of the stream loss", masks_stream=True, replay="labels"
)
_DERPP = Recipe(
    about="replay of labels and of stored logits (DER++)",
    replay="logits",
    defaults={"derpp_alpha": 0.3, "derpp_beta": 0.5},
)
_PURIDIVER = Recipe(
    about="a buffer kept pure and diverse, and trained on semi-supervised at task ends",
    replay="labels",
    joins_batches=True,
    amnesia=None,
    eviction="puridiver",
    consolidation="puridiver",
    defaults={"weight_decay": 1e-4},
)
_L2P = _adapted(
    "l2p",
    "prompts that a frozen ViT picks from a pool",
    **{"backbone": _vit_for_images, "optimizer": "adam", "lr": by_batch_size(0.03, 256)},
    **{"prompt_pool": 10, "prompt_length": 5, "l2p_top": 5, "l2p_key_weight": 0.1, "clip_norm": 1.0},
)
_CODA = _adapted(
    "coda_prompt",
    "attention-weighted prompt components for a frozen ViT",
    **{"backbone": _vit_for_images, "optimizer": "adam", "lr": 1e-3, "prompt_pool": 100, "prompt_length": 8},
)
_SLCA = _adapted(
    "slca",
    "a slowly learning pretrained backbone, with its head aligned on Gaussians",
    **{"backbone": _vit_for_images, "optimizer": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 5e-4},
    **{"slca_backbone_rate": 0.01, "slca_epochs": 5, "slca_samples": 256, "slca_temperature": 0.1},
)

RECIPES: dict[str, Recipe] = {
    "earl": with_earl(_ER_ACE, "ER-ACE with amnesic replay, alpha admission and bi-fold eviction"),
    "earl_plus": _own_loop(
        "earl_plus",
        "this project's own: clean balanced replay, under a Gaussian head that follows the features",
        {"alpha": 0.6, "shrinkage": lambda chosen: 0.03 if has_fixed_features(chosen) else 0.2, "shape_rank": 128},
        masks_stream=True,
    ),
    "er_ace": _ER_ACE,
    "er": Recipe(about="plain experience replay from a reservoir", revision=3, replay="labels", joins_batches=True),
    "derpp": _DERPP,
    "earl_derpp": with_earl(_DERPP, "DER++ with amnesic replay, alpha admission and bi-fold eviction"),
    "finetune": Recipe(about="no memory: the lower bound"),
    "joint": Recipe(about="all tasks at once: the papers' Multitask", merges_tasks=True),
    "second_split": Recipe(
        about="joint on two halves in turn, to measure when each kind of label is forgotten",
        learner="second_split",
        merges_tasks=True,
    ),
    "gdumb": _own_loop(
        "gdumb",
        "a class-balanced buffer, and a new network trained on it alone",
        GDUMB,
        consolidation="fit",
        revision=1,
    ),
    "puridiver": _PURIDIVER,
    "puridiver_me": replace(
        _PURIDIVER, about="PuriDivER that fills its buffer only in a task's first epoch", fills_in_first_epoch=True
    ),
    "idividemix": _own_loop(
        "idividemix",
        "DivideMix on the task and a reservoir (DividERMix)",
        {**DIVIDEMIX, "warmup_epochs": scaled(10)},
        reads=_MIXABLE,
    ),
    "spr": _own_loop(
        "spr",
        "self-supervised replay, with a buffer filtered by centrality",
        {
            **{"optimizer": "adam", "lr": 3e-4, "temperature": 0.5, "spr_delay_share": 0.5, "spr_graphs": 5},
            **{"spr_expert_epochs": scaled(4000), "spr_base_epochs": scaled(3000)},
            **{"finetune_epochs": 50, "finetune_lr": 2e-3},
        },
        reads=("images", "numbers"),
        learns_features=True,
        revision=1,
    ),
    "cnll": _own_loop(
        "cnll",
        "splits a delay buffer by divergence, and trains semi-supervised",
        {
            **{"optimizer": "sgd", "lr": 5e-4, "momentum": 0.9, "weight_decay": 5e-4, "warmup_epochs": 5},
            **{"finetune_epochs": 10, "finetune_lr": 0.025, "mix_alpha": 4.0, "temperature": 0.5},
            "unlabelled_weight": 3.0,
        },
        reads=_MIXABLE,
        revision=1,
    ),
    "cltr": _own_loop(
        "cltr",
        "clean and noisy weight sets under time-varying penalties (an adaptation)",
        {"optimizer": "sgd", "lr": 0.01, "momentum": 0.9, "weight_decay": 1e-3, "cltr_anchor": 0.01, "cltr_decay": 1.0},
    ),
    "co2l": _own_loop(
        "co2l",
        "asymmetric supervised contrast, with distilled relations",
        {
            **{"optimizer": "sgd", "lr": by_batch_size(0.5, 512), "momentum": 0.9, "weight_decay": 1e-4},
            **{"temperature": 0.5, "co2l_distillation": 1.0, "co2l_temperature": 0.2, "co2l_past_temperature": 0.01},
            **{"finetune_epochs": scaled(100), "finetune_lr": by_batch_size(1.0, 256)},
        },
        reads=("images", "numbers"),
        learns_features=True,
        revision=1,
    ),
    "slda": Recipe(
        about="streaming LDA: class means and one covariance, with no buffer",
        learner="slda",
        defaults={"shrinkage": 1e-4, "freeze": True},
    ),
    "l2p": _L2P,
    "coda_prompt": _CODA,
    "slca": _SLCA,
    "earl_l2p": with_earl(_L2P, "L2P with EARL's buffer"),
    "earl_coda_prompt": with_earl(_CODA, "CODA-Prompt with EARL's buffer"),
    "earl_slca": with_earl(_SLCA, "SLCA with EARL's buffer"),
}


def recipe(base: str, **changes: Any) -> Recipe:
    """A built-in method with some of its parts replaced, for `method: package.module:name`."""
    return replace(RECIPES[base], **changes)
