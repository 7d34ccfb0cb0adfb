"""Two-component mixtures of one-dimensional values. scikit-learn and SciPy are slow to import, so they load on use."""

import warnings

import numpy as np

# SPR's settings: its iterations, and the percentiles beyond which values are left out of the fit.
_BETA_ITERATIONS = 10
_BETA_PERCENTILES = (5, 95)
# With no more values than this, the fit uses them all.
_TOO_FEW_TO_TRIM = 20
# A Beta density may be infinite at 0 and at 1, so values keep this far from them.
_BETA_MARGIN = 1e-3
# Values within a smaller range differ only by rounding.
_LEAST_RANGE = 1e-9


def posterior_of_lower(values: np.ndarray) -> np.ndarray:
    """Each value's posterior for the lower of two Gaussians. All are 1 if the values are alike."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture

    if len(values) < 2 or np.ptp(values) == 0:
        return np.ones(len(values))
    scaled = ((values - values.min()) / np.ptp(values)).astype(np.float64)[:, None]
    with warnings.catch_warnings():
        # These are DivideMix's options, which stop early on purpose.
        warnings.simplefilter("ignore", ConvergenceWarning)
        mixture = GaussianMixture(2, max_iter=10, tol=1e-2, reg_covar=5e-4, random_state=0).fit(scaled)
    return mixture.predict_proba(scaled)[:, mixture.means_.argmin()]


def posterior_of_upper_beta(values: np.ndarray) -> np.ndarray:
    """Each value's posterior for the upper of two Beta distributions, fitted by their moments as in SPR."""
    from scipy.special import betaln, softmax

    low, high = np.percentile(values, _BETA_PERCENTILES)
    if high - low < _LEAST_RANGE:
        return np.ones(len(values))
    scaled = ((values - low) / (high - low)).clip(_BETA_MARGIN, 1 - _BETA_MARGIN)
    fitted = scaled[(low <= values) & (values <= high)] if len(values) > _TOO_FEW_TO_TRIM else scaled

    # A row for each distribution. At first one leans to 0 and the other to 1.
    a = np.array([[1.0], [2.0]])
    b = np.array([[2.0], [1.0]])
    weights = np.full((2, 1), 0.5)

    def posterior(points: np.ndarray) -> np.ndarray:
        return softmax(np.log(weights) + (a - 1) * np.log(points) + (b - 1) * np.log1p(-points) - betaln(a, b), 0)

    # The small constants keep a distribution that has lost all its values from dividing by 0.
    for _ in range(_BETA_ITERATIONS):
        memberships = posterior(fitted) + 1e-12
        total = memberships.sum(1, keepdims=True)
        mean = (memberships * fitted).sum(1, keepdims=True) / total
        variance = (memberships * (fitted - mean) ** 2).sum(1, keepdims=True) / total
        concentration = np.maximum(mean * (1 - mean) / (variance + 1e-9) - 1, 1e-3)
        a = mean * concentration
        b = (1 - mean) * concentration
        weights = total / total.sum()
    upper = posterior(scaled)[(a / (a + b)).argmax()]
    # The other distribution's tail must not claim the very highest values.
    return np.where(scaled >= scaled[upper.argmax()], upper.max(), upper)
