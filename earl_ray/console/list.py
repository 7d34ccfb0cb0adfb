"""`earl-ray list`."""

from earl_ray.console import text
from earl_ray.settings.backbones import BACKBONES, PRETRAINED
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.trial import BUILT_IN_SETTINGS, COMMON_SETTINGS, PART_SETTINGS
from earl_ray.settings.values import expected


def main(kind: str | None) -> int:
    """Print one kind of choice, or all."""
    tables = {
        "methods": text.table(["method", "about"], [[name, recipe.about] for name, recipe in RECIPES.items()]),
        "datasets": text.table(
            ["dataset", "about", "defaults"],
            [
                [name, facts.about, text.label(facts.defaults, sorted(facts.defaults))]
                for name, facts in DATASETS.items()
            ],
        ),
        "backbones": text.table(
            ["backbone", "about"],
            [[name, facts.about] for name, facts in BACKBONES.items()]
            + [[f"{name}:NAME", facts.about] for name, facts in PRETRAINED.items()],
        ),
        "settings": text.table(
            ["setting", "default", "about"],
            [[name, _default(name), f"{each.about}; {expected(each)}"] for name, each in BUILT_IN_SETTINGS.items()],
        ),
    }
    print(tables[kind] if kind else "\n\n".join(tables.values()))
    return 0


def _default(name: str) -> object:
    if name in DATASETS["digits"].defaults:
        return "by dataset"
    return "by method" if name in PART_SETTINGS or name not in COMMON_SETTINGS else COMMON_SETTINGS[name].default
