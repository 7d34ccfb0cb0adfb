"""Telling the user where several workers would not make a trial faster."""

from collections.abc import Sequence

from earl_ray.settings.backbones import is_user_code
from earl_ray.settings.catalog import facts_of
from earl_ray.settings.trial import Settings
from earl_ray.settings.unused import Combination
from earl_ray.trial.plan import network_milliseconds

# Each worker repeats a step's fixed work, and waits at each exchange. Its part of a batch must far outweigh that.
_LEAST_MILLISECONDS_FOR_A_WORKER = 50


def scaling_remarks(combinations: Sequence[Combination]) -> list[str]:
    """A sentence for each network that is too small for its number of workers."""
    all_settings = [settings for each in combinations for settings in each.resolved]
    return list(dict.fromkeys(_remark(settings) for settings in all_settings if _is_too_small(settings)))


def _is_too_small(settings: Settings) -> bool:
    # Nothing is known of the size of a user's network, and a method without batches makes few exchanges.
    if settings.workers == 1 or is_user_code(settings.backbone) or settings.batch_size is None:
        return False
    batch = settings.batch_size * network_milliseconds(settings, facts_of(settings.dataset).shape)
    return batch / settings.workers < _LEAST_MILLISECONDS_FOR_A_WORKER


def _remark(settings: Settings) -> str:
    network = "A head on frozen features" if settings.reads_features else f"The backbone {settings.backbone}"
    return (
        f"{network} at batch_size={settings.batch_size} is too small to gain from workers={settings.workers}. "
        "With workers=1, more trials run side by side, and the sweep ends sooner."
    )
