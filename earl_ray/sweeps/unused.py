"""Telling the user where a setting that a search gives has no effect, as alpha has none on er_ace."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from earl_ray.results.words import label
from earl_ray.settings.search import Search
from earl_ray.settings.tuning import Tuning
from earl_ray.settings.unused import Combination, idle_remarks, method_advice
from earl_ray.sweeps.planning import Plan, TunedCombination, ablation_label


def unused_remarks(search: Search, combinations: Sequence[Combination]) -> Iterator[str]:
    """A sentence for each axis that collapses, each tuned setting that some study lacks, and each idle setting."""
    fixed = dict.fromkeys(name for values in (search.settings, *search.cases, search.grid) for name in values)
    for name in search.grid:
        # A study runs all its seeds, whatever its settings.
        if name != "seed" and (collapsed := _collapsed(name, combinations)):
            del fixed[name]
            where, advice = _where(collapsed, combinations, name), method_advice(name, collapsed)
            yield f"{name} has no effect on {where}, so that axis collapses to one value there.{advice}"
    if search.tuning:
        yield from _untuned_remarks(search.tuning, combinations)
    yield from idle_remarks(fixed, combinations, "any trial that it is given for")


def idle_ablations(search: Search, plan: Plan) -> Iterator[str]:
    """A sentence for each ablation that can change no study's winner."""
    awaiting = [item for item, _ in plan.awaiting_data if isinstance(item, TunedCombination)]
    studies = [*(study.combination for study in plan.studies), *awaiting]
    for place, change in enumerate(search.tuning.ablations if search.tuning else []):
        if not any(study.tuning.ablations[place] in study.ablations for study in studies):
            yield f"The ablation {ablation_label(change)} changes no study's winner, so it does not run."


def _untuned_remarks(tuning: Tuning, combinations: Sequence[Combination]) -> Iterator[str]:
    methods = [each.resolved[0].method for each in combinations]
    for method in tuning.space_for:
        if method not in methods:
            yield f"space_for names {method}, which this search does not run."
    for name in tuning.names:
        asked = [each for each, method in zip(combinations, methods, strict=True) if name in tuning.space_of(method)]
        untuned = [each for each in asked if not each.uses(name)]
        tuned = [each for each in asked if each.uses(name)]
        if 0 < len(tuned) < len(untuned):
            yield f"{name} is tuned only on {_where(tuned, combinations, name)}. It has no effect on the others."
        elif untuned:
            where, advice = _where(untuned, combinations, name), method_advice(name, untuned)
            yield f"{name} has no effect on {where}, so it is not tuned there.{advice}"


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
