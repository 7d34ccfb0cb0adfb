"""Small fixed sections of a search file, checked by pydantic and reported in this project's words."""

from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from earl_ray.errors import InputError, suggestion
from earl_ray.settings.values import plain_key


class SearchSection(BaseModel):
    """A section of a search file with a fixed set of keys."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Resources(SearchSection):
    """What each worker reserves, how many trials run at once and for how long. Unset, the cluster decides."""

    cpus: float | None = Field(default=None, ge=0.01)
    gpus: float | None = Field(default=None, ge=0)
    minutes: float | None = Field(default=None, gt=0)
    concurrent: int | None = Field(default=None, ge=1)

    @field_validator("minutes", "concurrent", mode="before")
    @classmethod
    def _not_a_truth_value(cls, value: Any) -> Any:
        # pydantic would read `minutes: true` as one minute.
        if isinstance(value, bool):
            raise ValueError("it must be a number")
        return value

    @field_validator("cpus")
    @classmethod
    def _whole_above_one(cls, cpus: float | None) -> float | None:
        if cpus is not None and cpus > 1 and cpus % 1:
            raise ValueError("above 1 it must be a whole number")
        return cpus

    @field_validator("gpus")
    @classmethod
    def _share_of_one(cls, gpus: float | None) -> float | None:
        if gpus is not None and not (gpus == 0 or 0.01 <= gpus <= 1):
            raise ValueError("a worker takes 0, or 0.01 to 1. To train a trial on several GPUs, set workers")
        return gpus


SomeSection = TypeVar("SomeSection", bound=SearchSection)


def mapping(where: str, raw: Any) -> dict[Any, Any]:
    """A section's keys and values. `where` names the section in an error."""
    if raw is not None and not isinstance(raw, dict):
        raise InputError(f"{where} must hold lines of KEY: VALUE, with a space after the colon.")
    return raw or {}


def parse_section(model: type[SomeSection], where: str, raw: Any, also: Sequence[str] = ()) -> SomeSection:
    """Check a section against its model. `also` names keys that the caller has taken out, for suggestions."""
    values = {plain_key(key): value for key, value in mapping(where, raw).items()}
    for key in values:
        if key not in model.model_fields:
            raise InputError(f"{where}: {key[:100]} is not known. {suggestion(key, [*model.model_fields, *also])}")
    try:
        return model(**values)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{where}: {first['loc'][0]}: {first['msg'].removeprefix('Value error, ')}.") from None
