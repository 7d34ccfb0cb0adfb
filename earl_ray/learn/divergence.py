"""Noticing that training has blown up."""

import numpy as np


class Diverged(ArithmeticError):
    """The network's outputs are no longer finite."""


def finite(values: np.ndarray) -> np.ndarray:
    """The values, if all are finite. Otherwise the trial ends as diverged."""
    if not np.isfinite(values).all():
        raise Diverged("the loss is no longer finite. Lower lr.")
    return values
