"""Bringing the tensors of a model of an earlier format up to the present one. Its predictions stay the same."""

import torch

from earl_ray.model.belonging import CLASS_COUNTS
from earl_ray.trust.learnt_samples import LEARNT_PREFIX

# Only the features of a ridge model's table have this.
_INDICATORS = "indicator_is_step"


def upgraded(tensors: dict[str, torch.Tensor], model_format: int) -> dict[str, torch.Tensor]:
    """Format 3 gave ridge weights for its samples, and rules for tables."""
    if model_format >= 3 or CLASS_COUNTS not in tensors:
        return tensors
    added = {
        "classifier.head.squared_weights": tensors[CLASS_COUNTS].clone(),
        "classifier.forecasts.latest_size": torch.tensor(0),
    }
    if (labels := tensors.get(LEARNT_PREFIX + "labels")) is not None:
        added[LEARNT_PREFIX + "weights"] = torch.ones(len(labels), dtype=torch.float32)
    for table in (name.removesuffix(_INDICATORS) for name in tensors if name.endswith(_INDICATORS)):
        added |= {f"{table}rules.{name}": torch.zeros(0) for name in ("columns", "values", "is_threshold")}
        added[f"{table}rules.signs"] = torch.zeros(0, 0)
    return tensors | added
