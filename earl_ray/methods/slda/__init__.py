"""Streaming LDA (Hayes and Kanan, 2020): class means and one covariance, on features that no longer change."""

from dataclasses import dataclass

from earl_ray.settings.declarations import setting
from earl_ray.settings.recipe import OwnSettings, Part, Recipe


@dataclass(frozen=True, kw_only=True)
class GaussianSettings(OwnSettings):
    """Of a Gaussian head."""

    shrinkage: float = setting(
        "share of a Gaussian head's covariance that is a multiple of the identity", default=1e-4, gt=0, lt=1
    )


SLDA = Recipe(
    about="streaming LDA: class means and one covariance, with no buffer",
    revision=2,
    learner=Part("earl_ray.methods.slda.learner:Slda"),
    head=Part("earl_ray.methods.slda.learner:with_lda_head", GaussianSettings),
    steps_on_fixed_features=False,
    defaults={"freeze": True},
)
