"""The stored form of a model's samples, with a class for each kind of sample."""

from typing import Annotated

from pydantic import Field

from earl_ray.cache.weights import Weights
from earl_ray.samples.dataset import Samples
from earl_ray.samples.formats.base import SampleFormat
from earl_ray.samples.formats.files import FileFormat, ImageFormat, SkeletonFormat
from earl_ray.samples.formats.table import TableFormat
from earl_ray.samples.formats.texts import TextFormat
from earl_ray.settings.dataset_facts import DatasetFacts, Kind
from earl_ray.settings.trial import Settings
from earl_ray.tables.schema import Schema

FILE_FORMATS: dict[Kind, type[FileFormat]] = {"images": ImageFormat, "skeletons": SkeletonFormat}
FORMATS: dict[Kind, type[SampleFormat]] = {"numbers": TableFormat, "text": TextFormat, **FILE_FORMATS}
# As a card holds it.
AnyFormat = Annotated[TableFormat | TextFormat | ImageFormat | SkeletonFormat, Field(discriminator="kind")]


def format_of(
    samples: Samples, schema: Schema, facts: DatasetFacts, settings: Settings, weights: Weights | None
) -> SampleFormat:
    """The stored form that these samples have, and that all of their model's must have."""
    shape, names = FORMATS[facts.kind].shape_and_names(samples, schema)
    # A user's images that all were squares have no such setting, and later ones need not be squares.
    fit = settings.image_fit or ("whole" if facts.is_custom else "crop")
    mean, std = weights.normalisation(facts.brightest) if weights else (facts.mean, facts.std)
    return FORMATS[facts.kind](
        kind=facts.kind,
        shape=shape,
        columns=names,
        categorical=schema.categorical,
        table=schema,
        image_size=settings.image_size,
        image_fit="whole" if fit == "whole" else "crop",
        mean=list(mean),
        std=list(std),
        brightest=facts.brightest,
        flips=facts.flips,
    )
