"""Every setting of a trial: its type, its range and what it means."""

from dataclasses import Field, dataclass, field, fields
from functools import cache
from typing import Any, get_args, get_type_hints

from earl_ray.spec.backbones import BACKBONES
from earl_ray.spec.catalog import DATASETS
from earl_ray.spec.class_order import NAMED_ORDERS
from earl_ray.spec.recipes import RECIPES

LARGEST_INT = 2**63 - 1
NOISE_BY_RATE = ("symmetric", "asymmetric", "systematic")
NOISE_BY_LIST = ("human", "file")
PART_SETTINGS = ("amnesia", "admission", "eviction", "consolidation")
# The revision that adds safetensors to OpenAI's own repository.
_CLIP = "hf:openai/clip-vit-base-patch32@c237dc49a33fc61debc9276459120b7eac67e7ef"
_COUNT, _RATE, _WEIGHT = {"ge": 0, "le": 10**6}, {"gt": 0, "le": 10**30}, {"ge": 0, "le": 10**6}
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


def hyperparameter(about: str, **bounds: float) -> Any:
    """A setting that is null unless the method, or one of its parts, gives it a default."""
    return field(default=None, metadata={**setting(about, **bounds).metadata, "is_hyperparameter": True})  # type: ignore[arg-type]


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
    clip_model: str | None = setting("the model that labels for noise: clip", default=_CLIP, form="hf:NAME")
    tasks: int = setting("number of tasks that the classes are split into", ge=1, le=10**6)
    class_order: str = setting(
        "order in which classes arrive", default="natural", choices=NAMED_ORDERS, form="the classes joined by +"
    )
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
    method: str = setting("the continual learning method", default="earl", choices=RECIPES, form="package.module:name")
    buffer_size: int | None = setting("samples that the method holds", ge=0, le=10**9)
    alpha: float | None = hyperparameter("share of a batch refused entry to the buffer", ge=0, lt=1)
    amnesia: bool | None = setting("alternate forgetting and replay epochs")
    admission: str | None = setting("which samples of a batch may enter the buffer", choices=["all", "alpha", "gmm"])
    eviction: str | None = setting(
        "which entry leaves a full buffer",
        choices=["reservoir", "bifold", "lass", "balanced", "herding", "rainbow", "puridiver"],
    )
    consolidation: str | None = setting(
        "training on the buffer at task ends",
        choices=["none", "fit", "mixmatch", "coteaching", "dividemix", "puridiver"],
        formerly="none",
    )

    auto_alpha: bool | None = hyperparameter("set alpha from the losses; alpha: auto says the same")
    clean_threshold: float | None = hyperparameter("posterior from which a mixture takes a label for clean", ge=0, lt=1)
    rainbow_views: int | None = hyperparameter("distorted views that vote on a sample", ge=1, le=1000)
    puridiver_diversity: float | None = hyperparameter("most weight on diversity against purity", ge=0, le=1)
    consolidation_epochs: int | None = hyperparameter("epochs on the buffer at a task's end", **_COUNT)
    consolidation_lr: float | None = hyperparameter("their highest learning rate", **_RATE)
    consolidation_momentum: float | None = hyperparameter("their momentum, under sgd", ge=0, lt=1)
    consolidation_batch_size: int | None = hyperparameter("their batch size", ge=1, le=2**16)
    cutmix: float | None = hyperparameter("share of their batches that get CutMix, with augment", ge=0, le=1)
    coteaching_drop: float | None = hyperparameter("share of a batch that Co-teaching drops", ge=0, lt=1)
    mixmatch_views: int | None = hyperparameter("views from which MixMatch guesses a label", ge=1, le=100)
    warmup_epochs: int | None = hyperparameter("epochs of plain cross-entropy before labels are judged", **_COUNT)
    mix_alpha: float | None = hyperparameter("parameter of the Beta distribution that mixes samples", **_RATE)
    unlabelled_weight: float | None = hyperparameter("weight on the loss of unlabelled samples", **_WEIGHT)
    temperature: float | None = hyperparameter("of sharpening, or of contrast", **_RATE)
    finetune_epochs: int | None = hyperparameter("epochs of the supervised stage of spr, cnll and co2l", **_COUNT)
    finetune_lr: float | None = hyperparameter("its learning rate", **_RATE)
    derpp_alpha: float | None = hyperparameter("DER++'s weight on replayed logits", **_WEIGHT)
    derpp_beta: float | None = hyperparameter("DER++'s weight on replayed labels", **_WEIGHT)
    spr_delay_share: float | None = hyperparameter("share of buffer_size that SPR delays", gt=0, lt=1)
    spr_expert_epochs: int | None = hyperparameter("epochs of SPR's expert on a sample, over its task", **_COUNT)
    spr_base_epochs: int | None = hyperparameter("epochs of SPR's base network on a sample, over its task", **_COUNT)
    spr_graphs: int | None = hyperparameter("graphs that SPR draws for each class", ge=1, le=1000)
    cltr_anchor: float | None = hyperparameter("CLTR's weight on moving the clean weights", **_WEIGHT)
    cltr_decay: float | None = hyperparameter("CLTR's weight on the size of the noisy weights", **_WEIGHT)
    co2l_distillation: float | None = hyperparameter("Co2L's weight on distilled relations", **_WEIGHT)
    co2l_temperature: float | None = hyperparameter("temperature of the current model's relations", **_RATE)
    co2l_past_temperature: float | None = hyperparameter("temperature of the past model's relations", **_RATE)
    shrinkage: float | None = hyperparameter("share of a Gaussian head's covariance that is a sphere", gt=0, lt=1)
    shape_rank: int | None = hyperparameter(
        "directions in which earl_plus gives each class its own shape", ge=0, le=1024
    )
    prompt_pool: int | None = hyperparameter("L2P's prompts, or CODA-Prompt's components", ge=1, le=10**4)
    prompt_length: int | None = hyperparameter("tokens in each", ge=1, le=1000)
    l2p_top: int | None = hyperparameter("prompts that an image takes", ge=1, le=10**4)
    l2p_key_weight: float | None = hyperparameter("weight on pulling keys towards their images", **_WEIGHT)
    clip_norm: float | None = hyperparameter("largest norm of L2P's gradient", **_RATE)
    slca_backbone_rate: float | None = hyperparameter("the backbone's learning rate as a share of lr", **_WEIGHT)
    slca_epochs: int | None = hyperparameter("epochs of SLCA's alignment", **_COUNT)
    slca_temperature: float | None = hyperparameter("what its normalised logits are divided by", **_RATE)
    slca_samples: int | None = hyperparameter("features drawn for each class in each of them", ge=1, le=10**5)

    seed: int = setting("fixes noise, order, initial weights and every other draw", default=0, ge=0, le=LARGEST_INT)
    workers: int = setting("Ray Train workers that share each batch", default=1, ge=1, le=1024)
    precision: str = setting("arithmetic of the network", default="auto", choices=["auto", "fp32", "bf16"])
    diagnostics: bool = setting(
        "also measure the buffer's losses and the Lipschitz estimate", default=False, formerly=False
    )
    save_model: bool = setting("keep the final model, its buffer's samples and its audit in the store", default=False)

    @property
    def reads_features(self) -> bool:
        """Whether the backbone's output never changes, so that it can be computed once."""
        return bool(self.freeze) and not self.augment

    @property
    def is_dense(self) -> bool:
        """Whether all that runs in a step is a few linear layers."""
        return self.reads_features or self.backbone in ("mlp", "linear")


FIELDS: dict[str, Field[Any]] = {declared.name: declared for declared in fields(Settings)}
HYPERPARAMETERS = {name for name, declared in FIELDS.items() if declared.metadata.get("is_hyperparameter")}
# Paths say where content is. The content, not the path, identifies a trial.
PATH_SETTINGS = ("data", "noise_file")
MODEL_SETTINGS = ("backbone", "clip_model")


@cache
def base_type(name: str) -> type:
    hint = get_type_hints(Settings)[name]
    return (get_args(hint) or (hint,))[0]
