"""Making and teaching a `Model` from samples in memory, with the defaults that the commands have for a user's data."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from earl_ray.architecture import architecture_for
from earl_ray.architecture.base import Note, SampleSet
from earl_ray.datasets.assets import AssetLoader
from earl_ray.errors import InputError
from earl_ray.estimator.inputs import CANNOT_READ, NAME
from earl_ray.files.encoded import Encoded
from earl_ray.files.pictures import sides_of
from earl_ray.files.reading import reading
from earl_ray.learn.hardware import Hardware
from earl_ray.model.model import Model
from earl_ray.model.trainer import Trainer
from earl_ray.protocol.stream import Stream, Task
from earl_ray.samples.dataset import Extents, Samples
from earl_ray.samples.decoding import Decoding
from earl_ray.samples.formats import format_of
from earl_ray.settings.catalog import custom_facts
from earl_ray.settings.checks import check_additive
from earl_ray.settings.data_options import COLUMN_SETTINGS
from earl_ray.settings.resolve import resolve
from earl_ray.settings.search import Search, Values, parse_settings
from earl_ray.settings.trial import COMMON_SETTINGS
from earl_ray.settings.unused import Combination, idle_remarks
from earl_ray.settings.usercode import loaded_code
from earl_ray.tables.schema import Schema

# The classifier takes the tunable settings and these. The rest describe a benchmark or a cluster, which it has none of.
_ALSO_TAKEN = ("seed", *COLUMN_SETTINGS)


def checked_settings(given: Mapping[str, Any], loader: AssetLoader) -> Values:
    """The settings that are set, typed and checked as a search file's are."""
    search = Search("fit", parse_settings(given, Path.cwd()))
    values = search.checked(loader.user_folder.known_settings(search)).settings
    for name in values:
        if name in COMMON_SETTINGS and not COMMON_SETTINGS[name].tunable and name not in _ALSO_TAKEN:
            raise InputError(f"{name}: this is a setting of a trial, which earl_ray.run takes. Leave it out here.")
    return {name: value for name, value in values.items() if value is not None}


@contextmanager
def first_trainer(
    samples: Samples,
    schema: Schema,
    labels: np.ndarray,
    class_names: Sequence[str],
    given: Values,
    loader: AssetLoader,
    note: Note,
    sample_weights: np.ndarray | None = None,
) -> Iterator[Trainer]:
    """A new trainer that has learnt these samples as one task. It has them, and a user's code, only in this context."""
    is_encoded = isinstance(samples, Encoded)
    with reading(CANNOT_READ):
        sides = [sides_of(*each) for each in samples] if isinstance(samples, Encoded) else [(0, 0)]
    extents = Extents(*np.max(sides, 0).tolist())
    kind = "images" if is_encoded else schema.kind
    facts = custom_facts(kind, tuple(class_names), len(labels), extents.whole, tasks=1)
    facts = replace(facts, has_table_values=bool(schema.value_columns))
    settings = resolve({**given, "dataset": "custom"}, facts, *loader.user_folder.recipe_and_parts(given))
    for text in idle_remarks(given, [Combination(given, (settings,))], "this model"):
        # Past contextlib and the classifier, to the line that called fit.
        warnings.warn(text, stacklevel=5)
    settings, weights = loader.with_weights(settings, facts)

    side = Decoding.of(extents, settings.image_size, settings.image_fit).extent
    example = np.empty((0, side, side, 3), np.uint8) if is_encoded else samples
    sample_format = format_of(example, schema, facts, settings, weights)

    assert settings.epochs
    ids = np.arange(len(labels))
    task = Task(0, np.unique(labels), ids, settings.epochs)
    user_code = loader.user_folder.of_trial(settings).user_code
    with loaded_code(settings.method, user_code) as code, sample_format.stored(samples, source=NAME) as train:
        architecture = architecture_for(settings, code, sample_format, weights, Hardware(), note)
        stream = Stream(labels, [task]).weighted(sample_weights)
        if stream.weights is not None:
            check_additive(code.recipe, settings.method, "take sample weights")
        yield Trainer(architecture, class_names, SampleSet(train), stream, ids).learn_through()


def taught(
    model: Model,
    samples: Samples,
    labels: np.ndarray,
    class_names: Sequence[str],
    changes: Values,
    weights: np.ndarray | None,
) -> Model:
    """A copy of the model that has also learnt these samples, as one more task. An error changes nothing."""
    if weights is not None and (weights != 1).any():
        model.check_additive("take sample weights")
    with (
        Model.opened(model.saved, to_learn=True, note=model.architecture.note) as earlier,
        Trainer.resumed(
            earlier, samples, labels, class_names, [np.arange(len(labels))], changes, NAME, weights=weights
        ) as trainer,
    ):
        return trainer.learn_through().model()
