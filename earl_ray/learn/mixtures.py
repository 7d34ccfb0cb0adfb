"""Telling two populations apart in one list of values."""

import warnings

import numpy as np


def share_of_lower(values: np.ndarray) -> np.ndarray:
    """Each value's posterior for the lower of two Gaussians, fitted as in DivideMix. All 1 if the values are alike."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    if len(values) < 2 or np.ptp(values) == 0:
        return np.ones(len(values))
    scaled = ((values - values.min()) / np.ptp(values)).astype(np.float64)[:, None]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    return mixture.predict_proba(scaled)[:, mixture.means_.argmin()]


def share_of_upper_beta(values: np.ndarray) -> np.ndarray:
    """Each value's posterior for the upper of two Beta distributions, fitted by their moments as in SPR."""
    from scipy.special import betaln, softmax

    low, high = np.percentile(values, [5, 95])
    if high - low < 1e-9:
        return np.ones(len(values))
    scaled = ((values - low) / (high - low)).clip(1e-3, 1 - 1e-3)
    fitted = scaled[(low <= values) & (values <= high)] if len(values) > 20 else scaled
    a, b, weights = np.array([[1.0], [2.0]]), np.array([[2.0], [1.0]]), np.full((2, 1), 0.5)

    def posterior(points: np.ndarray) -> np.ndarray:
        return softmax(np.log(weights) + (a - 1) * np.log(points) + (b - 1) * np.log1p(-points) - betaln(a, b), 0)

    for _ in range(10):
        shares = posterior(fitted) + 1e-12
        total = shares.sum(1, keepdims=True)
        mean = (shares * fitted).sum(1, keepdims=True) / total
        variance = (shares * (fitted - mean) ** 2).sum(1, keepdims=True) / total
        strength = np.maximum(mean * (1 - mean) / (variance + 1e-9) - 1, 1e-3)
        a, b, weights = mean * strength, (1 - mean) * strength, total / total.sum()
    upper = posterior(scaled)[(a / (a + b)).argmax()]
    # The other distribution's tail must not claim the very highest values.
    return np.where(scaled >= scaled[upper.argmax()], upper.max(), upper)
