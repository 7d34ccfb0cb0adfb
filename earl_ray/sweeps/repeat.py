"""From a stored row back to the settings that run its trial again."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from earl_ray.datasets.assets import AssetLoader
from earl_ray.errors import InputError
from earl_ray.results.columns import own_settings, stored_value
from earl_ray.settings.data_options import DATA_OPTIONS
from earl_ray.settings.search import Values, parse_settings
from earl_ray.settings.trial import BUILT_IN_SETTINGS, PATH_SETTINGS
from earl_ray.store.schema import Row

# Each column that identifies content: what to call it, and the settings that choose it.
_CONTENT = {
    "data_fingerprint": ("the data", ("dataset", *DATA_OPTIONS, "image_size", "backbone")),
    "noise_fingerprint": ("the noisy labels", ("noise", "noise_column", "clip_model")),
    "scenario_fingerprint": ("the scenario's code", ("scenario",)),
    "weights_revision": ("the pretrained weights", ("backbone", "method")),
    "method_revision": ("the method's code", ("method",)),
}


def settings_to_repeat(row: Row, changes: Values) -> Values:
    """The fewest settings that resolve to the row's, with the changes on top.

    The row also holds every default. Kept, they would defeat a change: `method=er_ace` would keep EARL's parts.
    """
    stored = {name: stored_value(row, name) for name in BUILT_IN_SETTINGS}
    # Only the names that the row lists. Its other columns may be derived, as `tuned` is.
    stored |= {name: _whole_if_possible(row.get(name)) for name in own_settings([row])}
    if stored.pop("auto_alpha"):
        stored["alpha"] = "auto"
    # Files may have moved since, and the defaults cannot be found without them.
    stored |= {name: changes[name] for name in PATH_SETTINGS if stored[name] and changes.get(name)}
    given = parse_settings({name: value for name, value in stored.items() if value is not None}, Path.cwd())
    loader = AssetLoader()
    resolved = loader.settings(given)
    # From the last back, because later settings take their defaults from earlier ones.
    for name in [name for name in reversed(given) if name not in ("dataset", "method")]:
        without = {other: value for other, value in given.items() if other != name}
        with suppress(InputError):
            if loader.settings(without) == resolved:
                given = without
    return given | changes


def changed_content(stored: Row, repeated: Row, changes: Values) -> list[str]:
    """A sentence for each thing that the repeat ran with that differs from the stored trial's, unasked."""
    return [
        f"This is no exact repeat: {what} changed since trial {stored['trial_id']} ran."
        for column, (what, settings) in _CONTENT.items()
        if stored.get(column) != repeated.get(column) and changes.keys().isdisjoint(settings)
    ]


def _whole_if_possible(value: Any) -> Any:
    """The store keeps an own setting's integer as a float."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
