"""What an export holds of a model that is learning."""

from collections.abc import Sequence
from typing import Any

from earl_ray.learn.base import Learner
from earl_ray.model import held_samples
from earl_ray.model.architecture import Architecture
from earl_ray.model.folder import SavedModel, learnt_tensors
from earl_ray.samples.dataset import Samples, take
from earl_ray.settings.declarations import declared_settings
from earl_ray.settings.registry import parts_in_use
from earl_ray.settings.trial import PATH_SETTINGS
from earl_ray.store.card import Card


def snapshot(
    architecture: Architecture,
    learner: Learner,
    samples: Samples,
    class_names: Sequence[str],
    tasks: list[list[int]],
    **card_fields: Any,
) -> SavedModel:
    """The learner's live tensors and its buffer, whose entries are among `samples`, with a card that describes them."""
    settings, recipe, buffer = architecture.settings, architecture.code.recipe, learner.buffer
    parts = parts_in_use(recipe, settings.flat())
    of_built_in_parts = {name for part in parts for name in declared_settings(part.settings)}
    card = Card(
        class_names=list(class_names),
        tasks=tasks,
        preprocessing=architecture.sample_format,
        # Paths would name the user's folders to whoever gets the export.
        settings={**settings.flat(), **dict.fromkeys((*PATH_SETTINGS, "clip_model"))},
        own_settings=[name for name in settings.own if name not in of_built_in_parts],
        base_method=recipe.base,
        weights_revision=architecture.weights.revision if architecture.weights else None,
        feature_precision="bf16" if settings.freeze and architecture.feature_precision == "bf16" else "fp32",
        candidates_seen=buffer.candidates_seen,
        **card_fields,
    )
    tensors = learnt_tensors(architecture.preprocess, learner.predictor)
    held = held_samples.as_table(buffer, learner.bench.labels, take(samples, buffer.ids)) if buffer.size else None
    return SavedModel(card, settings, tensors, architecture.weights, held)
