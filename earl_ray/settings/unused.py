"""Which of the settings that a user gave have no effect, and what to say of them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from earl_ray.settings.catalog import facts_of
from earl_ray.settings.declarations import declared_settings
from earl_ray.settings.registry import PARTS, RECIPES, chosen_parts
from earl_ray.settings.search import Values
from earl_ray.settings.trial import PART_SETTINGS, Settings


class Combination(NamedTuple):
    """What is given for one case and grid point, and the settings that follow: a trial's, or a study's corners."""

    given: Values
    resolved: tuple[Settings, ...]

    def uses(self, name: str) -> bool:
        """Whether the setting has an effect on any of its trials."""
        if name == "epochs":
            # A method without gradient steps always makes one pass.
            return any(settings.takes_gradient_steps for settings in self.resolved)
        if name == "freeze" and self.given.get(name) is False:
            # The backbone patches is frozen whatever is given.
            return any(settings.freeze is False for settings in self.resolved)
        shape = facts_of(self.resolved[0].dataset).shape
        if name == "image_size" and shape and self.given.get(name) == shape[0]:
            # The images' own size is stored as null.
            return True
        # `alpha: auto` is stored as auto_alpha.
        names = (name, f"auto_{name}")
        return any(settings.flat().get(each) is not None for settings in self.resolved for each in names)


def idle_remarks(names: Iterable[str], combinations: Sequence[Combination], where: str) -> Iterator[str]:
    """A remark for each of these settings that has no effect wherever it is given. `where` says that in words."""
    for name in names:
        giving = [each for each in combinations if each.given.get(name) is not None]
        if giving and not any(each.uses(name) for each in giving):
            yield f"{name} has no effect on {where}.{method_advice(name, giving)}"


def method_advice(name: str, affected: Sequence[Combination]) -> str:
    """What to add to a remark if no method is named, and earl has the setting that the default method lacks."""
    for given, (settings, *_) in affected:
        if not given.get("method") and settings.method != "earl" and _is_of_earl(name, given):
            return f" The default method here is {settings.method}. To use {name}, name a method such as earl."
    return ""


def _is_of_earl(name: str, given: Values) -> bool:
    parts = chosen_parts({choice: given.get(choice) or getattr(RECIPES["earl"], choice) for choice in PARTS})
    return name in PART_SETTINGS or any(name in declared_settings(part.settings) for part in parts.values())
