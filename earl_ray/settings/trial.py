"""The settings that every trial has, and the table of all built-in settings."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from earl_ray.settings.backbones import BACKBONES, MOST_INNER_LAYERS, PATCH_FILTERS, PATCHES, backbone_facts
from earl_ray.settings.catalog import DATASETS, OWN_TEXT_WINDOW, OWN_TOKENS, OWN_TOKENS_TO_TRAIN, facts_of
from earl_ray.settings.class_order import NAMED_ORDERS
from earl_ray.settings.declarations import (
    BATCH_SIZE,
    POSITIVE,
    Context,
    Scalar,
    Setting,
    declared_settings,
    setting,
    uses_sgd,
)
from earl_ray.settings.recipe import OwnSettings, Recipe
from earl_ray.settings.registry import PARTS, RECIPES, parts_in_use

LARGEST_INT = 2**63 - 1
NOISE_BY_RATE = ("symmetric", "asymmetric", "systematic", "instance", "open_set")
NOISE_BY_LIST = ("human", "file")
# In these scenarios a sample belongs to one task. In any other, each task has all samples under a transform of its own.
DIVIDING_SCENARIOS = ("classes", "instances")
PIXEL_SCENARIOS = ("permuted", "rotated")
# The settings whose defaults a recipe holds as fields.
PART_SETTINGS = ("amnesia", *PARTS)
# A method that takes no gradient steps uses none of these.
OPTIMIZER_SETTINGS = ("batch_size", "lr", "lr_schedule", "optimizer", "momentum", "weight_decay")
# Paths say where content is. The content, not the path, identifies a trial.
PATH_SETTINGS = ("data", "noise_file", "corrections")
# These may name a user's code.
CODE_SETTINGS = ("method", "backbone", "noise", "scenario", "dataset")
USER_CODE = "package.module:name"

# The revision that adds safetensors to OpenAI's own repository.
_CLIP = "hf:openai/clip-vit-base-patch32@c237dc49a33fc61debc9276459120b7eac67e7ef"
_LOCATION = "a path or URI"
_COLUMN = "a column's name"
_COLUMNS = "columns joined by +"

SomeSettings = TypeVar("SomeSettings", bound=OwnSettings)


def _has_custom_data(context: Context) -> bool:
    return context.facts.is_custom


def _has_table_values(context: Context) -> bool:
    return context.facts.has_table_values


def _has_noise_by_rate(context: Context) -> bool:
    return context["noise"] in NOISE_BY_RATE


def _has_open_set_noise(context: Context) -> bool:
    return context["noise"] == "open_set"


def _has_listed_noise(context: Context) -> bool:
    return context["noise"] in NOISE_BY_LIST


def _has_clip_noise(context: Context) -> bool:
    return context["noise"] == "clip"


def _resizes_images(context: Context) -> bool:
    facts = context.facts
    if facts.kind != "images":
        return False
    is_pretrained = backbone_facts(context["backbone"]).is_pretrained
    return is_pretrained or facts.shape is None or context["image_size"] != facts.shape[0]


def _has_images_of_any_shape(context: Context) -> bool:
    return context.facts.kind == "images" and context.facts.shape is None


def _has_pretrained_image_model(context: Context) -> bool:
    return context.facts.kind == "images" and backbone_facts(context["backbone"]).is_pretrained


def _has_patches(context: Context) -> bool:
    return context["backbone"] == PATCHES


def _has_frozen_image_model(context: Context) -> bool:
    return _has_pretrained_image_model(context) and bool(context["freeze"]) and not context["augment"]


def _has_buffer(context: Context) -> bool:
    return bool(context["buffer_size"])


def _has_text(context: Context) -> bool:
    return context.facts.kind == "text"


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The resolved settings of one trial. None marks one that the trial does not use.

    The fields are the settings that no part owns. Those without a default get one from the dataset's protocol or the
    method's recipe. A part reads its own through `of`.
    """

    dataset: str = setting(
        "what to learn; brings its protocol as defaults",
        default="digits",
        choices=DATASETS,
        form=USER_CODE,
        tunable=False,
    )
    data: str | None = setting(
        "where the dataset is; without dataset, your own data; unset, it is downloaded once",
        form=_LOCATION,
        tunable=False,
    )
    label_column: str | None = setting(
        "the column of a custom table that holds the labels", form=_COLUMN, only_if=_has_custom_data, tunable=False
    )
    text_column: str | None = setting(
        "the columns of a custom table to read as text; unset, those with sentences",
        form=_COLUMNS,
        only_if=_has_custom_data,
        tunable=False,
    )
    image_column: str | None = setting(
        "the column of a custom table that holds images or their paths; unset, the one that looks like it",
        form=_COLUMN,
        only_if=_has_custom_data,
        tunable=False,
    )
    categorical: str | None = setting(
        "columns of a custom table to read as categories, whatever they look like",
        form=_COLUMNS,
        only_if=_has_custom_data,
        tunable=False,
    )
    ignore: str | None = setting(
        "columns of a custom table to leave out", form=_COLUMNS, only_if=_has_custom_data, tunable=False
    )
    corrections: str | None = setting(
        "a table of sample_id or id, and verified_label, whose labels replace those of your data",
        form=_LOCATION,
        only_if=_has_custom_data,
        tunable=False,
    )
    test_share: float | None = setting(
        "share of your data to test on if it has no split; unset, a fifth; 0 trains on every row",
        ge=0,
        lt=1,
        only_if=_has_custom_data,
        tunable=False,
    )
    train_per_class: int | None = setting(
        "training samples kept of each class, at random", ge=1, le=10**9, tunable=False
    )
    imbalance: float | None = setting(
        "cut the training classes to a long tail, with this ratio of the largest to the smallest",
        ge=1,
        le=10**6,
        tunable=False,
    )
    noise: str = setting(
        "how training labels are corrupted",
        default="none",
        choices=["none", *NOISE_BY_RATE, *NOISE_BY_LIST, "clip"],
        form=USER_CODE,
        tunable=False,
    )
    noise_rate: float | None = setting(
        "share of each class that gets a wrong label", ge=0, lt=1, only_if=_has_noise_by_rate, tunable=False
    )
    open_set_share: float | None = setting(
        "share of the classes that are never learnt, and whose samples all get wrong labels",
        default=0.2,
        gt=0,
        lt=1,
        only_if=_has_open_set_noise,
        tunable=False,
    )
    noise_file: str | None = setting(
        "the labels of noise: file or human", form=_LOCATION, only_if=_has_listed_noise, tunable=False
    )
    noise_column: str | None = setting(
        "which of that file's columns to take", form=_COLUMN, only_if=_has_listed_noise, tunable=False
    )
    clip_model: str | None = setting(
        "the model that labels for noise: clip", default=_CLIP, form="hf:NAME", only_if=_has_clip_noise, tunable=False
    )
    scenario: str = setting(
        "what changes from task to task: the classes, only the samples, or how all samples look",
        default="classes",
        formerly="classes",
        choices=[*DIVIDING_SCENARIOS, *PIXEL_SCENARIOS],
        form=USER_CODE,
        tunable=False,
    )
    tasks: int = setting("number of tasks", ge=1, le=10**6, tunable=False)
    first_task_classes: int | None = setting(
        "classes of the first task, as 50 in B50; the others are split over the remaining tasks",
        ge=1,
        le=10**6,
        tunable=False,
    )
    class_order: str = setting(
        "order in which classes arrive",
        default="natural",
        choices=NAMED_ORDERS,
        form="the classes joined by +",
        tunable=False,
    )
    blur: float = setting(
        "share of each class that arrives in other tasks than its own",
        default=0.0,
        formerly=0.0,
        ge=0,
        lt=1,
        tunable=False,
    )

    epochs: int | None = setting("epochs for each task", ge=1, le=10**5)
    batch_size: int = setting("samples in a stream batch, and by default in a replay batch", default=32, **BATCH_SIZE)
    lr: float = setting("learning rate", **POSITIVE)
    lr_schedule: str = setting(
        "how the learning rate falls over each task's epochs",
        default="constant",
        formerly="constant",
        choices=["constant", "cosine", "steps"],
    )
    optimizer: str = setting("the update rule", default="sgd", choices=["sgd", "adam", "adamw"])
    momentum: float | None = setting("momentum of sgd", default=0.0, ge=0, lt=1, only_if=uses_sgd)
    weight_decay: float = setting("weight decay", default=0.0, ge=0, lt=1)
    augment: bool = setting("random crop and flip, drawn for each sample")

    backbone: str = setting("the network", choices=BACKBONES, form=f"timm:NAME or hf:NAME or {USER_CODE}")
    freeze: bool | None = setting("train only a linear head on a pretrained backbone", default=False)
    inner_layers: int | None = setting(
        "earlier stages of a frozen hf: or convolutional timm: image model, whose features join those of its last",
        ge=0,
        le=MOST_INNER_LAYERS,
        only_if=_has_frozen_image_model,
    )
    patch_filters: int | None = setting(
        "filters in the second layer of backbone: patches; each gives eight features",
        default=PATCH_FILTERS,
        ge=1,
        le=2048,
        only_if=_has_patches,
    )
    image_size: int | None = setting(
        "side of the square image that the network sees", ge=8, le=1024, only_if=_resizes_images
    )
    image_fit: str | None = setting(
        "how an image becomes a square: its centre is cropped, or the whole is squeezed; whole for your own data",
        default="crop",
        choices=["crop", "whole"],
        only_if=_has_images_of_any_shape,
        formerly="crop",
    )
    interpolation: str | None = setting(
        "how images are scaled to a pretrained backbone's image_size; unset, as its config says",
        choices=["bicubic", "bilinear", "nearest"],
        only_if=_has_pretrained_image_model,
        formerly="bilinear",
    )
    find_categories: bool | None = setting(
        "take a table's whole numbers as categories where the first task shows that their order means nothing",
        default=True,
        only_if=_has_table_values,
        formerly=False,
    )
    find_placeholders: bool | None = setting(
        "take a table's numbers such as 999999, which lie alone far from all others, as missing",
        default=True,
        only_if=_has_table_values,
        formerly=False,
    )
    max_tokens: int | None = setting(
        f"tokens kept of a text or a pair; for your own data {OWN_TOKENS}, or {OWN_TOKENS_TO_TRAIN} unless frozen",
        default=128,
        ge=8,
        le=2**15,
        only_if=_has_text,
    )
    text_window: int | None = setting(
        f"tokens that the encoder reads at a time, or 0 for all; for your own data {OWN_TEXT_WINDOW}",
        default=0,
        ge=0,
        le=2**15,
        only_if=_has_text,
        formerly=0,
    )
    char_ngrams: bool | None = setting(
        "also count emoji and scripts other than Latin by hashed character n-grams; on for your own data",
        default=False,
        only_if=_has_text,
        formerly=False,
    )

    method: str = setting("the continual learning method", default="earl", choices=RECIPES, form=USER_CODE)
    buffer_size: int | None = setting("samples that the method holds", ge=0, le=10**9)
    amnesia: bool | None = setting("alternate forgetting and replay epochs")
    admission: str | None = setting("which samples of a batch may enter the buffer", choices=PARTS["admission"])
    eviction: str | None = setting("which entry leaves a full buffer", choices=PARTS["eviction"])
    consolidation: str | None = setting(
        "training on the buffer at task ends", choices=["none", *PARTS["consolidation"]], formerly="none"
    )
    predict_by: str | None = setting(
        "what predicts: the method's head, or the nearest class mean of the buffer's features",
        default="head",
        formerly="head",
        choices=["head", "buffer_means"],
        only_if=_has_buffer,
    )

    seed: int = setting(
        "fixes noise, order, initial weights and every other draw", default=0, ge=0, le=LARGEST_INT, tunable=False
    )
    workers: int = setting("Ray Train workers that share each batch", default=1, ge=1, le=1024, tunable=False)
    precision: str = setting(
        "arithmetic of the network. auto is bf16 where the device has it natively, except in an MLP or a linear head",
        default="auto",
        choices=["auto", "fp32", "bf16"],
    )
    diagnostics: bool = setting(
        "also measure the buffer's losses and the Lipschitz estimate", default=False, formerly=False, tunable=False
    )
    anytime_every: int | None = setting(
        "also test the model after every so many stream samples, for anytime accuracy", ge=1, le=10**9, tunable=False
    )
    save_model: bool = setting(
        "keep the final model, its buffer's samples and its audit in the store", default=False, tunable=False
    )

    # The settings of the trial's parts, built-in and the user's, as pairs of a name and a value in order of name.
    own_pairs: tuple[tuple[str, Scalar], ...] = field(default=())

    @classmethod
    def from_flat(cls, values: Mapping[str, Any]) -> "Settings":
        """The settings with these names and values. One that an earlier release lacked has its former value."""
        common = {name: values.get(name, declared.formerly) for name, declared in COMMON_SETTINGS.items()}
        own = {name: value for name, value in values.items() if name not in common and value is not None}
        return cls(**common, own_pairs=tuple(sorted(own.items())))

    def flat(self) -> dict[str, Any]:
        """Every setting under its one name, as in a search file or a row. Parts not in use add nothing."""
        return {**{name: getattr(self, name) for name in COMMON_SETTINGS}, **self.own}

    @cached_property
    def own(self) -> dict[str, Scalar]:
        """The settings of the trial's parts, by name."""
        return dict(self.own_pairs)

    def of(self, holder: type[SomeSettings]) -> SomeSettings:
        """The typed settings of one of the trial's parts."""
        values = {
            name: self.own.get(name, declared.otherwise if declared.only_if else declared.formerly)
            for name, declared in declared_settings(holder).items()
        }
        return holder(**values)

    def of_each_part(self, recipe: Recipe) -> list[OwnSettings]:
        """The typed settings of all the trial's built-in parts."""
        return [self.of(part.settings) for part in parts_in_use(recipe, self.flat())]

    def known_classes(self, classes: int) -> int:
        """How many of a dataset's classes are learnt and tested. Open-set noise takes away the last ones."""
        return classes - round((self.open_set_share or 0) * classes)

    @property
    def has_own_data(self) -> bool:
        """Whether the data is the user's, from files or from a function."""
        return facts_of(self.dataset).is_custom

    @property
    def has_new_classes(self) -> bool:
        """Whether the scenario brings new classes with each task. Otherwise all tasks share theirs."""
        return self.scenario == "classes"

    @property
    def transforms_tasks(self) -> bool:
        """Whether each task has all samples, under a transform of its own."""
        return self.scenario not in DIVIDING_SCENARIOS

    @property
    def reads_features(self) -> bool:
        """Whether the backbone's output never changes, so that it can be computed once."""
        return bool(self.freeze) and not self.augment

    @property
    def has_fixed_features(self) -> bool:
        """Whether nothing below the head learns."""
        return bool(self.freeze) or self.backbone == "linear"

    @property
    def takes_gradient_steps(self) -> bool:
        """Whether it trains with an optimizer. If not, the `OPTIMIZER_SETTINGS` are None."""
        return self.optimizer is not None

    @property
    def has_lr_schedule(self) -> bool:
        """Whether the learning rate changes from epoch to epoch."""
        return self.takes_gradient_steps and self.lr_schedule != "constant"

    @property
    def is_dense(self) -> bool:
        """Whether all that runs in a step is a few linear layers."""
        return self.reads_features or backbone_facts(self.backbone).is_dense


def _all_built_in() -> dict[str, Setting]:
    """Several parts may declare one name, with one type and range. The first declaration describes it."""
    parts = [part for choices in PARTS.values() for part in choices.values()]
    parts += [part for recipe in RECIPES.values() for part in recipe.fixed_parts]
    found = dict(COMMON_SETTINGS)
    for part in parts:
        for name, declared in declared_settings(part.settings).items():
            found.setdefault(name, declared)
    # Tables show their axes in this order. alpha is swept far more often than the choice of parts.
    names = [name for name in found if name != "alpha"]
    names.insert(names.index("amnesia"), "alpha")
    return {name: found[name] for name in names}


COMMON_SETTINGS = declared_settings(Settings)
# Each of these has a column in every store.
BUILT_IN_SETTINGS = _all_built_in()
