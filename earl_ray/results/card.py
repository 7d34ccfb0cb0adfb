"""`model.json`: all that must be known of a kept or exported model beside its weights."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from earl_ray.errors import InputError
from earl_ray.spec.catalog import Kind
from earl_ray.spec.settings import FIELDS, Settings
from earl_ray.spec.values import parse_value

MODEL_FORMAT = 1
CARD, TENSORS, BUFFER, PROGRAM, PRETRAINED = (
    "model.json",
    "model.safetensors",
    "buffer.parquet",
    "model.pt2",
    "pretrained",
)
AUDIT, SUSPECTS = "audit.parquet", "suspects.parquet"


class Preprocessing(BaseModel):
    kind: Kind
    # Of one stored sample. Empty for text.
    shape: list[int]
    # A table's, in the order of a sample's values.
    columns: list[str]
    # For images: the network sees (pixel - mean) / std, at this side.
    image_size: int | None
    mean: list[float]
    std: list[float]
    # The value of a white pixel.
    brightest: int = 255
    flips: bool


class Card(BaseModel):
    format: int = MODEL_FORMAT
    class_names: list[str] = Field(min_length=1)
    # The classes of each task that it has learnt, by their places in `class_names`.
    tasks: list[list[int]] = Field(min_length=1)
    preprocessing: Preprocessing
    # The architecture follows from these.
    settings: dict[str, Any]
    weights_revision: str | None
    # How many candidates the buffer's reservoir has seen.
    candidates_seen: int
    trial_id: str | None = None
    faa: float | None = None

    @property
    def seen(self) -> list[int]:
        return sorted({label for task in self.tasks for label in task})

    def as_settings(self, folder: Path) -> Settings:
        given = {name: self.settings.get(name, field.metadata["formerly"]) for name, field in FIELDS.items()}
        return Settings(**{name: parse_value(name, value, folder) for name, value in given.items()})

    def as_bytes(self) -> bytes:
        return self.model_dump_json(indent=2).encode()


def read_card(content: bytes, where: str) -> Card:
    try:
        if (version := _Format.model_validate_json(content).format) > MODEL_FORMAT:
            raise InputError(
                f"{where} has format {version}, and this release reads up to {MODEL_FORMAT}. Upgrade earl_ray."
            )
        card = Card.model_validate_json(content)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{where} is damaged: {'.'.join(map(str, first['loc']))} {first['msg']}.") from None
    if unknown := [name for name, value in card.settings.items() if name not in FIELDS and value is not None]:
        raise InputError(f"{where} has the setting {unknown[0]}, which this release lacks. Upgrade earl_ray.")
    if not set(card.seen) <= set(range(len(card.class_names))):
        raise InputError(f"{where} is damaged: its tasks name a class that it lacks.")
    return card


class _Format(BaseModel):
    format: int
