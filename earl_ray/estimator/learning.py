"""Making and teaching a `Model` from samples in memory, with the defaults that the commands have for a user's data."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from earl_ray.data.assets import AssetLoader
from earl_ray.data.dataset import Samples
from earl_ray.data.files.encoded import Encoded
from earl_ray.data.files.pictures import shorter_side
from earl_ray.data.reading import reading
from earl_ray.data.stream import Stream, Task
from earl_ray.errors import InputError
from earl_ray.estimator.inputs import CANNOT_READ
from earl_ray.learn.hardware import training_threads
from earl_ray.models.features import Note, SampleSet
from earl_ray.models.model import Model
from earl_ray.models.samples import format_of, stored
from earl_ray.spec.catalog import custom_facts
from earl_ray.spec.columns import COLUMN_SETTINGS, Column, kind_of_samples, stored_values
from earl_ray.spec.resolve import resolve
from earl_ray.spec.search import Search, Values, parse_settings
from earl_ray.spec.settings import COMMON_SETTINGS
from earl_ray.spec.usercode import loaded_code

# The other settings that are not tunable describe a benchmark or a cluster, and the caller's program has that part.
_ALSO_TAKEN = ("seed", *COLUMN_SETTINGS)


def checked_settings(given: Mapping[str, Any], loader: AssetLoader) -> Values:
    """The settings that are set, typed and checked as a search file's are."""
    search = Search("fit", parse_settings(given, Path.cwd()))
    values = search.checked(loader.user_folder.known_settings(search)).settings
    for name in values:
        if name in COMMON_SETTINGS and not COMMON_SETTINGS[name].tunable and name not in _ALSO_TAKEN:
            raise InputError(f"{name}: this is a setting of a trial, which earl_ray.run takes. Leave it out here.")
    return {name: value for name, value in values.items() if value is not None}


def first_model(
    samples: Samples,
    columns: Sequence[Column],
    labels: np.ndarray,
    class_names: Sequence[str],
    given: Values,
    loader: AssetLoader,
    scratch: Path,
    note: Note,
) -> Model:
    """A new model that has learnt these samples as one task. Images are decoded into the file `scratch`."""
    is_encoded = isinstance(samples, Encoded)
    with reading(CANNOT_READ):
        side = max(shorter_side(*each) for each in samples) if isinstance(samples, Encoded) else 0
    kind = "images" if is_encoded else kind_of_samples(columns)
    facts = custom_facts(kind, tuple(class_names), len(labels), side, tasks=1)
    facts = replace(facts, has_table_values=bool(stored_values(columns)))
    settings = resolve({**given, "dataset": "custom"}, facts, *loader.user_folder.recipe_and_parts(given))
    settings, weights = loader.with_weights(settings, facts)

    side = min(side, settings.image_size or side)
    example = np.empty((0, side, side, 3), np.uint8) if is_encoded else samples
    sample_format = format_of(example, columns, facts, settings, weights)
    with reading(CANNOT_READ):
        train = SampleSet(stored([samples], sample_format, scratch) if is_encoded else samples)

    assert settings.epochs
    ids = np.arange(len(labels))
    task = Task(0, np.unique(labels), ids, settings.epochs)
    with loaded_code(settings.method, loader.user_folder.of_trial(settings).user_code) as code:
        model = Model(settings, code, sample_format, class_names, weights, note=note)
        model.start(train, Stream(labels, [task]), ids)
        _learn(model, task)
    return model


def taught(model: Model, samples: Samples, labels: np.ndarray, class_names: Sequence[str], changes: Values) -> Model:
    """A copy of the model that has also learnt these samples, as one more task. An error changes nothing."""
    note = model.architecture.note
    with Model.restored(model.saved(), to_learn=True, note=note) as copy, tempfile.TemporaryDirectory() as scratch:
        rows = [np.arange(len(labels))]
        (task,) = copy.grow(samples, labels, class_names, rows, Path(scratch, "train"), changes, "X")
        _learn(copy, task)
        copy.release_samples()
    return copy


def _learn(model: Model, task: Task) -> None:
    with training_threads(model.settings):
        for _ in model.learn(task):
            pass
        # While a user's own parts are still importable.
        model.assess()
