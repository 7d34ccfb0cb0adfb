"""The nearest class mean (Mensink et al., 2013), by cosine, on features that no longer change."""

from earl_ray.settings.recipe import NEAREST_MEAN, Part, Recipe

NCM = Recipe(
    about="the nearest class mean by cosine, with no buffer",
    revision=1,
    learner=Part("earl_ray.methods.ncm.learner:NearestClassMean"),
    head=NEAREST_MEAN,
    steps_on_fixed_features=False,
    defaults={"freeze": True},
)
