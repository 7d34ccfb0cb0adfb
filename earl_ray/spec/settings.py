"""Every setting of a trial: its type, its range and what it means."""

from dataclasses import Field, dataclass, field, fields
from functools import cache
from typing import Any, get_args, get_type_hints

from earl_ray.spec.catalog import BACKBONES, DATASETS
from earl_ray.spec.recipes import RECIPES

LARGEST_INT = 2**63 - 1


def setting(about: str, *, default: Any = None, choices: Any = None, formerly: Any = None, **bounds: float) -> Any:
    """Declare a setting. Without a default, the dataset's protocol or the method's recipe supplies one.

    A setting added after a release gives, as `formerly`, the value that older trials ran with. Trial ids
    leave that value out, so the older trials keep theirs.
    """
    rules = {"about": about, "choices": tuple(choices or ()), "bounds": bounds, "formerly": formerly}
    return field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The resolved settings of one trial. None marks a setting that the trial does not use."""

    dataset: str = setting("what to learn; brings its protocol as defaults", default="digits", choices=DATASETS)
    data: str | None = setting("folder, file or URI that holds the dataset; unset, it is downloaded once")
    train_per_class: int | None = setting("training samples kept of each class, at random", ge=1, le=10**9)
    noise: str = setting(
        "how training labels are corrupted", default="none", choices=["none", "symmetric", "asymmetric"]
    )
    noise_rate: float | None = setting("share of each class that gets a wrong label", ge=0, lt=1)
    tasks: int = setting("number of tasks that the classes are split into", ge=1, le=10**6)
    class_order: str = setting("order in which classes arrive", default="natural", choices=["natural", "shuffled"])
    epochs: int = setting("epochs for each task", ge=1, le=10**5)
    batch_size: int = setting("samples in a stream batch and in a replay batch", default=32, ge=1, le=2**16)
    lr: float = setting("learning rate, constant", gt=0, le=10**30)
    optimizer: str = setting("optimiser", default="sgd", choices=["sgd", "adam", "adamw"])
    momentum: float | None = setting("momentum of sgd", default=0.0, ge=0, lt=1)
    weight_decay: float = setting("weight decay", default=0.0, ge=0, lt=1)
    augment: bool = setting("random crop and flip, drawn for each sample")
    backbone: str = setting("the network", choices=BACKBONES)
    method: str = setting("the continual learning method", default="earl", choices=RECIPES)
    buffer_size: int | None = setting("samples that the replay buffer holds", ge=0, le=10**9)
    alpha: float | None = setting("share of a batch refused entry to the buffer", default=0.75, ge=0, lt=1)
    amnesia: bool | None = setting("alternate forgetting and replay epochs")
    admission: str | None = setting("which samples of a batch may enter the buffer", choices=["all", "alpha"])
    eviction: str | None = setting("which entry leaves a full buffer", choices=["reservoir", "bifold"])
    derpp_alpha: float | None = setting("DER++'s weight on replayed logits", default=0.3, ge=0, le=10**6)
    derpp_beta: float | None = setting("DER++'s weight on replayed labels", default=0.5, ge=0, le=10**6)
    seed: int = setting("fixes noise, order, initial weights and every other draw", default=0, ge=0, le=LARGEST_INT)
    workers: int = setting("Ray Train workers that share each batch", default=1, ge=1, le=1024)
    precision: str = setting("arithmetic of the network", default="auto", choices=["auto", "fp32", "bf16"])


FIELDS: dict[str, Field[Any]] = {declared.name: declared for declared in fields(Settings)}
# Paths say where content is. The content, not the path, identifies a trial.
PATH_SETTINGS = ("data",)


@cache
def base_type(name: str) -> type:
    hint = get_type_hints(Settings)[name]
    return (get_args(hint) or (hint,))[0]
