"""The settings of the ridge model that judges the labels for a method without leave-one-out predictions."""

from dataclasses import replace

from earl_ray.spec.backbones import PATCH_SIDE, PATCHES, is_pretrained, patch_filters_for
from earl_ray.spec.catalog import Kind
from earl_ray.spec.settings import OPTIMIZER_SETTINGS, PART_SETTINGS, Settings

# A ranking gains next to nothing from more of either, and its time grows with their square.
_MOST_RANDOM_FEATURES = 1024
_MOST_PATCH_FILTERS = 256
# A small dataset gets fewer random features, in proportion to its size.
_RANDOM_FEATURES_FOR_A_SAMPLE = 4


def judge_settings(settings: Settings, kind: Kind, samples: int) -> Settings:
    """The trial's settings, with features that no label has changed.

    Those are a pretrained backbone's as it was published, `patches` in place of a deep network for images, and
    otherwise the stored values themselves.
    """
    own: dict[str, bool | int] = {"follow_drift": False}
    if is_pretrained(settings.backbone) or settings.backbone == PATCHES:
        features = replace(settings, freeze=True)
    elif kind == "images" and not settings.is_dense:
        filters = min(_MOST_PATCH_FILTERS, patch_filters_for(samples))
        features = replace(settings, backbone=PATCHES, freeze=True, image_size=PATCH_SIDE, patch_filters=filters)
    else:
        features = replace(settings, backbone="linear")
    if features.backbone != PATCHES:
        own["random_features"] = min(_MOST_RANDOM_FEATURES, _RANDOM_FEATURES_FOR_A_SAMPLE * samples)
    unused = dict.fromkeys((*OPTIMIZER_SETTINGS, *PART_SETTINGS, "buffer_size"))
    return Settings.from_flat({**features.flat(), **unused, **own, "method": "ridge", "epochs": 1, "augment": False})
