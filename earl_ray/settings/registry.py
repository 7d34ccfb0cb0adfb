"""The built-in methods and parts, by the names that settings use. Loading them imports no torch."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from earl_ray.settings.recipe import Part, Recipe

# Tables list the methods in this order.
_METHODS = {
    "earl": "earl_ray.methods.earl:EARL",
    "earl_plus": "earl_ray.methods.earl_plus:EARL_PLUS",
    "er_ace": "earl_ray.methods.earl:ER_ACE",
    "er": "earl_ray.methods.baselines:ER",
    "derpp": "earl_ray.methods.derpp:DERPP",
    "der": "earl_ray.methods.derpp:DER",
    "earl_derpp": "earl_ray.methods.derpp:EARL_DERPP",
    "icarl": "earl_ray.methods.icarl:ICARL",
    "bic": "earl_ray.methods.bic:BIC",
    "gem": "earl_ray.methods.gem:GEM",
    "agem": "earl_ray.methods.gem:AGEM",
    "lwf": "earl_ray.methods.lwf:LWF",
    "ewc": "earl_ray.methods.anchored:EWC",
    "si": "earl_ray.methods.anchored:SI",
    "finetune": "earl_ray.methods.baselines:FINETUNE",
    "joint": "earl_ray.methods.baselines:JOINT",
    "second_split": "earl_ray.methods.second_split:SECOND_SPLIT",
    "gdumb": "earl_ray.methods.gdumb:GDUMB",
    "puridiver": "earl_ray.methods.puridiver:PURIDIVER",
    "puridiver_me": "earl_ray.methods.puridiver:PURIDIVER_ME",
    "idividemix": "earl_ray.methods.idividemix:IDIVIDEMIX",
    "spr": "earl_ray.methods.spr:SPR",
    "cnll": "earl_ray.methods.cnll:CNLL",
    "cltr": "earl_ray.methods.cltr:CLTR",
    "co2l": "earl_ray.methods.co2l:CO2L",
    "ncm": "earl_ray.methods.ncm:NCM",
    "slda": "earl_ray.methods.slda:SLDA",
    "ridge": "earl_ray.methods.ridge:RIDGE",
    "l2p": "earl_ray.methods.l2p:L2P",
    "coda_prompt": "earl_ray.methods.coda_prompt:CODA_PROMPT",
    "slca": "earl_ray.methods.slca:SLCA",
    "earl_l2p": "earl_ray.methods.l2p:EARL_L2P",
    "earl_coda_prompt": "earl_ray.methods.coda_prompt:EARL_CODA_PROMPT",
    "earl_slca": "earl_ray.methods.slca:EARL_SLCA",
}
RECIPES: dict[str, Recipe] = {name: resolve_name(address) for name, address in _METHODS.items()}
# For each method that is another with EARL's parts, that other.
EARL_BASES = {
    "earl": "er_ace",
    "earl_derpp": "derpp",
    "earl_l2p": "l2p",
    "earl_coda_prompt": "coda_prompt",
    "earl_slca": "slca",
}

# By the setting that chooses among them, and then by its value.
PARTS: dict[str, dict[str, Part]] = {
    "admission": resolve_name("earl_ray.parts.admission:ADMISSIONS"),
    "eviction": resolve_name("earl_ray.parts.eviction:EVICTIONS"),
    "consolidation": resolve_name("earl_ray.parts.consolidation:CONSOLIDATIONS"),
}


def chosen_parts(values: Mapping[str, Any]) -> dict[str, Part]:
    """The parts that these settings choose, by the setting that chooses each."""
    return {name: choices[values[name]] for name, choices in PARTS.items() if values.get(name) in choices}


def parts_in_use(recipe: Recipe, values: Mapping[str, Any]) -> list[Part]:
    """All the built-in parts of a trial with these settings."""
    return [*recipe.fixed_parts, *chosen_parts(values).values()]
