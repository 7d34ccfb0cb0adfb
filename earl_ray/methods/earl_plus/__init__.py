"""This project's own method: replay from a clean, balanced buffer, under a Gaussian head fitted to all samples.

Random wrong labels pull every class mean towards one centre, which hardly moves the boundaries between them. So the
head needs no cleaning, and is only moved along as the features drift.
"""

from dataclasses import dataclass

from earl_ray.methods.slda import GaussianSettings
from earl_ray.parts.admission import AlphaSettings
from earl_ray.settings.declarations import Context, has_fixed_features, setting
from earl_ray.settings.recipe import BATCH_REPLAY, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class ClassCovarianceSettings(GaussianSettings):
    """Of a Gaussian head in which each class also has a covariance of its own, in a few directions."""

    shape_rank: int = setting(
        "directions in which earl_plus gives each class a covariance of its own",
        default=128,
        ge=0,
        le=1024,
        only_if=has_fixed_features,
        otherwise=0,
    )


def _default_shrinkage(context: Context) -> float:
    """0.03 on fixed features, and 0.2 on a backbone that learns.

    Features that drift make the stored covariance less exact. Both values were chosen on validation data.
    """
    return 0.03 if has_fixed_features(context) else 0.2


EARL_PLUS = Recipe(
    about="this project's own: clean balanced replay, under a Gaussian head that follows the features",
    revision=2,
    learner=Part("earl_ray.methods.earl_plus.learner:EarlPlus", AlphaSettings),
    replay=BATCH_REPLAY,
    head=Part("earl_ray.methods.earl_plus.learner:with_gaussian_head", ClassCovarianceSettings),
    masks_stream=True,
    steps_on_fixed_features=False,
    needs_buffer_on_fixed_features=False,
    defaults={"alpha": 0.6, "shrinkage": _default_shrinkage},
)
