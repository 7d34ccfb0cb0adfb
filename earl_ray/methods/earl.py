"""EARL (Millunzi et al., 2026) and its base, ER-ACE (Caccia et al., 2022).

`learn/loop.py` runs both recipes, and `learn/step.py` holds their losses.
"""

from dataclasses import replace

from earl_ray.settings.recipe import BATCH_REPLAY, Recipe

ER_ACE = Recipe(
    about="replay, with absent old classes masked out of the stream loss",
    revision=2,
    replay=BATCH_REPLAY,
    masks_stream=True,
    amnesia=False,
    admission="all",
    eviction="reservoir",
    consolidation="none",
)


def with_earl(base: Recipe, about: str) -> Recipe:
    """A replay method with EARL's three parts. It needs a buffer, of the dataset's size by default."""
    return replace(
        base,
        about=about,
        amnesia=True,
        admission="alpha",
        eviction="bifold",
        least_buffer=1,
        defaults={name: value for name, value in base.defaults.items() if name != "buffer_size"},
    )


EARL = with_earl(ER_ACE, "ER-ACE with amnesic replay, alpha admission and bi-fold eviction")
