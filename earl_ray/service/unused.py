"""Telling the user where a setting that a search gives has no effect, as alpha has none on er_ace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from earl_ray.results.words import label
from earl_ray.service.planning import Combination
from earl_ray.spec.search import Search


def unused_remarks(search: Search, combinations: Sequence[Combination]) -> Iterator[str]:
    """A sentence for each axis that collapses, each tuned setting that some study lacks, and each idle setting."""
    for name in search.grid:
        # A study runs all its seeds, whatever its settings.
        if name != "seed" and (collapsed := _collapsed(name, combinations)):
            where = _where(collapsed, combinations, name)
            yield f"{name} has no effect on {where}, so that axis collapses to one value there."
    for name in search.tuning.space if search.tuning else ():
        if untuned := [each for each in combinations if not _uses(each, name)]:
            yield f"{name} has no effect on {_where(untuned, combinations, name)}, so it is not tuned there."
    for name in dict.fromkeys(name for values in (search.settings, *search.cases) for name in values):
        giving = [each for each in combinations if each.given.get(name) is not None]
        if giving and not any(_uses(each, name) for each in giving):
            yield f"{name} has no effect on any trial that it is given for."


def _uses(combination: Combination, name: str) -> bool:
    if name == "epochs" and not any(settings.takes_gradient_steps for settings in combination.resolved):
        # Such a method always makes one pass.
        return False
    # `alpha: auto` is stored as auto_alpha.
    names = (name, f"auto_{name}")
    return any(settings.flat().get(each) is not None for settings in combination.resolved for each in names)


def _collapsed(axis: str, combinations: Sequence[Combination]) -> list[Combination]:
    """The combinations that have the same settings at every value of the axis."""
    along_axis = defaultdict(list)
    for each in combinations:
        along_axis[tuple((name, value) for name, value in each.given.items() if name != axis)].append(each)
    lines = [line for line in along_axis.values() if len({each.given[axis] for each in line}) > 1]
    return [each for line in lines if len({each.resolved for each in line}) == 1 for each in line]


def _where(affected: list[Combination], combinations: Sequence[Combination], unused: str) -> str:
    """The affected combinations in words: by the one setting that singles them out, if there is one."""
    if len(affected) == len(combinations):
        return "any trial"
    given = dict.fromkeys(name for each in combinations for name in each.given if name != unused)
    varying = [name for name in given if len({each.given.get(name) for each in combinations}) > 1]
    for name in sorted(varying, key=lambda name: name != "method"):
        values = dict.fromkeys(each.given.get(name) for each in affected)
        if None not in values and sum(each.given.get(name) in values for each in combinations) == len(affected):
            return " or ".join(label([name], [value]) for value in values)
    return f"some trials, such as those with {label(varying, map(affected[0].given.get, varying))}"
