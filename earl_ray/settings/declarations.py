"""How a setting is declared: its type, its default, its range and what it means."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cache
from typing import Any, get_args, get_type_hints

from earl_ray.settings.backbones import PATCHES, is_pretrained
from earl_ray.settings.dataset_facts import DatasetFacts

Scalar = bool | int | float | str

# Ranges that many settings share. Their upper ends only keep out values that would overflow or never end.
COUNT: dict[str, Any] = {"ge": 0, "le": 10**6}
WEIGHT: dict[str, Any] = {"ge": 0, "le": 10**6}
POSITIVE: dict[str, Any] = {"gt": 0, "le": 10**30}
BATCH_SIZE: dict[str, Any] = {"ge": 1, "le": 2**16}


@dataclass(frozen=True)
class Context:
    """What a default or a check may depend on: the dataset, and the settings chosen so far, by name."""

    values: Mapping[str, Any]
    facts: DatasetFacts

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)


@dataclass(frozen=True, eq=False)
class Setting:
    """One setting. `setting` explains the fields."""

    about: str
    default: Any = None
    bounds: Mapping[str, float] = field(default_factory=dict)
    choices: tuple[str, ...] = ()
    form: str = ""
    only_if: Callable[[Context], bool] | None = None
    otherwise: Scalar | None = None
    formerly: Scalar | None = None
    tunable: bool = True
    # These two are read from the class or the signature that declares it.
    name: str = ""
    type: Any = str


def setting(
    about: str,
    *,
    default: Scalar | Callable[[Context], Scalar] | None = None,
    choices: Iterable[str] = (),
    form: str = "",
    only_if: Callable[[Context], bool] | None = None,
    otherwise: Scalar | None = None,
    formerly: Scalar | None = None,
    tunable: bool = True,
    **bounds: float,
) -> Any:
    """Declare a field of a dataclass to be a setting.

    Args:
        about: What it means, for `earl-ray list settings`.
        default: A value, or a function of the settings chosen before it. That function's docstring states its rule,
            for the reference.
        choices: The words that it takes. A number may take words too, as `alpha` takes `auto`.
        form: Describes any other text that it takes, such as a path.
        only_if: Where this is false, the trial does not use the setting. Its column is then null.
        otherwise: What a part sees in that case.
        formerly: For a setting added after a release, the value that older trials ran with. Trial ids leave
            that value out, so the older trials keep theirs.
        tunable: False if it defines the problem or the machine. Tuning it would only pick an easier problem.
        bounds: The range of a number, as pydantic's `gt`, `ge`, `lt` and `le`.
    """
    declared = Setting(about, default, bounds, tuple(choices), form, only_if, otherwise, formerly, tunable)
    return field(metadata={"setting": declared})


def declared_settings(holder: type) -> dict[str, Setting]:
    """The settings that a dataclass declares, by name and in order."""
    return _read_declarations(holder)


@cache
def _read_declarations(holder: type) -> dict[str, Setting]:
    annotations = get_type_hints(holder)
    return {
        each.name: replace(each.metadata["setting"], name=each.name, type=_without_none(annotations[each.name]))
        for each in fields(holder)
        if "setting" in each.metadata
    }


def _without_none(annotation: Any) -> type:
    return (get_args(annotation) or (annotation,))[0]


def uses_sgd(context: Context) -> bool:
    """Whether the optimizer is SGD, which alone takes a momentum."""
    return context["optimizer"] == "sgd"


def has_fixed_features(context: Context) -> bool:
    """Whether nothing below the head learns."""
    backbone = context["backbone"]
    return backbone in ("linear", PATCHES) or (is_pretrained(backbone) and bool(context["freeze"]))


def scaled_epochs(in_paper: int) -> Callable[[Context], int]:
    """A default for the length of a method's inner schedule. It shrinks when `epochs` is below the paper's."""

    def default(context: Context) -> int:
        epochs = context["epochs"] or min(context.facts.task_epochs)
        return max(1, round(in_paper * min(1, epochs / context.facts.paper_epochs)))

    default.__doc__ = f"{in_paper}, and less in proportion if `epochs` is below the paper's."
    return default


def scaled_lr(lr: float, at_batch_size: int) -> Callable[[Context], float]:
    """A default for a learning rate that grows in proportion to the batch size."""

    def default(context: Context) -> float:
        return lr * context["batch_size"] / at_batch_size

    default.__doc__ = f"{lr} at a `batch_size` of {at_batch_size}, and in proportion to it."
    return default


def same_as(name: str) -> Callable[[Context], Scalar]:
    """A default that follows another setting."""

    def default(context: Context) -> Scalar:
        return context[name]

    default.__doc__ = f"The same as `{name}`."
    return default
