"""Every setting of a trial: its type, its range and what it means."""

from dataclasses import Field, dataclass, field, fields
from functools import cache
from typing import Any, get_args, get_type_hints

from earl_ray.spec.backbones import BACKBONES
from earl_ray.spec.catalog import DATASETS
from earl_ray.spec.recipes import RECIPES

LARGEST_INT = 2**63 - 1
NOISE_BY_RATE = ("symmetric", "asymmetric", "systematic")
NOISE_BY_LIST = ("human", "file")
_LOCATION, _COLUMN = "a path or URI", "a column's name"


def setting(
    about: str, *, default: Any = None, choices: Any = None, form: str = "", formerly: Any = None, **bounds: float
) -> Any:
    """Declare a setting. Without a default, the dataset's protocol or the method's recipe supplies one.

    `form` describes the text that it takes in place of, or beside, its choices.

    A setting added after a release gives, as `formerly`, the value that older trials ran with. Trial ids
    leave that value out, so the older trials keep theirs.
    """
    rules = {"about": about, "choices": tuple(choices or ()), "form": form, "bounds": bounds, "formerly": formerly}
    return field(default=default, metadata=rules)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The resolved settings of one trial. None marks a setting that the trial does not use."""

    dataset: str = setting("what to learn; brings its protocol as defaults", default="digits", choices=DATASETS)
    data: str | None = setting("where the dataset is; unset, it is downloaded once", form=_LOCATION)
    label_column: str | None = setting("the column of a custom table that holds the labels", form=_COLUMN)
    train_per_class: int | None = setting("training samples kept of each class, at random", ge=1, le=10**9)
    noise: str = setting(
        "how training labels are corrupted", default="none", choices=["none", *NOISE_BY_RATE, *NOISE_BY_LIST, "clip"]
    )
    noise_rate: float | None = setting("share of each class that gets a wrong label", ge=0, lt=1)
    noise_file: str | None = setting("the labels of noise: file or human", form=_LOCATION)
    noise_column: str | None = setting("which of that file's columns to take", form=_COLUMN)
    clip_model: str | None = setting(
        "the model that labels for noise: clip", default="hf:openai/clip-vit-base-patch32", form="hf:NAME"
    )
    tasks: int = setting("number of tasks that the classes are split into", ge=1, le=10**6)
    class_order: str = setting("order in which classes arrive", default="natural", choices=["natural", "shuffled"])
    epochs: int | None = setting("epochs for each task", ge=1, le=10**5)
    batch_size: int = setting("samples in a stream batch and in a replay batch", default=32, ge=1, le=2**16)
    lr: float = setting("learning rate, constant", gt=0, le=10**30)
    optimizer: str = setting("optimiser", default="sgd", choices=["sgd", "adam", "adamw"])
    momentum: float | None = setting("momentum of sgd", default=0.0, ge=0, lt=1)
    weight_decay: float = setting("weight decay", default=0.0, ge=0, lt=1)
    augment: bool = setting("random crop and flip, drawn for each sample")
    backbone: str = setting("the network", choices=BACKBONES, form="timm:NAME or hf:NAME")
    freeze: bool | None = setting("train only a linear head on a pretrained backbone", default=False)
    image_size: int | None = setting("side of the square image that the network sees", ge=8, le=1024)
    max_tokens: int | None = setting("tokens kept of a text or a pair", default=128, ge=8, le=2**15)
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

    @property
    def reads_features(self) -> bool:
        """Whether the backbone's output never changes, so that it can be computed once."""
        return bool(self.freeze) and not self.augment

    @property
    def is_dense(self) -> bool:
        """Whether all that runs in a step is a few linear layers."""
        return self.reads_features or self.backbone in ("mlp", "linear")


FIELDS: dict[str, Field[Any]] = {declared.name: declared for declared in fields(Settings)}
# Paths say where content is. The content, not the path, identifies a trial.
PATH_SETTINGS = ("data", "noise_file")
MODEL_SETTINGS = ("backbone", "clip_model")


@cache
def base_type(name: str) -> type:
    hint = get_type_hints(Settings)[name]
    return (get_args(hint) or (hint,))[0]
