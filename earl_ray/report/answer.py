"""The sentences that open a report: what is best where, which axes matter, and what is uncertain."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from typing import Any

from earl_ray.plurals import counted
from earl_ray.report.captions import listed, signed
from earl_ray.report.differences import records, together_with
from earl_ray.report.leaders import MOST_NAMED, Leaders
from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Table
from earl_ray.report.tuning import named_studies, winner
from earl_ray.results.grid import Grid
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import FEWEST_SEEDS, HIGHER, LOWER, MOST_SEEDS, TOO_FEW_SEEDS, UNCLEAR

# Rows of `Verdicts.comparisons`.
_Comparisons = list[dict[Hashable, Any]]
_SIGNIFICANCE = {
    HIGHER: ", which is significant",
    LOWER: ", which is significant",
    UNCLEAR: ", which is not significant",
}


def answer(grid: Grid, names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[str | Table]:
    """A few short paragraphs, and a table of the best cell on each problem and budget."""
    leaders = Leaders(grid, names, measure)
    paragraphs = [
        [leaders.sentence(), *_against_baseline(names, measure, verdicts)],
        list(_uncertain(verdicts)),
        list(_winners(grid, names)),
        list(_axes_that_matter(names, measure, verdicts)),
    ]
    yield from filter(None, (" ".join(sentences).strip() for sentences in paragraphs))
    if table := leaders.table():
        yield table


def _against_baseline(names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[str]:
    """For each rival: first how the means lie, and then how much of that is significant."""
    baseline = names.describe(verdicts.baseline)
    by_rival: dict[str, _Comparisons] = defaultdict(list)
    for pair, comparison in zip(verdicts.pairs, records(verdicts.comparisons), strict=True):
        if comparison["difference"] is not None:
            rival = names.describe({name: pair.cell.settings[name] for name in verdicts.baseline})
            by_rival[rival or "the rest"].append(comparison)
    if len(by_rival) > MOST_NAMED:
        by_rival = {"the rest": [each for comparisons in by_rival.values() for each in comparisons]}
    is_method = "method" in verdicts.baseline
    for rival, comparisons in by_rival.items():
        subject = "The rest are" if rival == "the rest" else f"{rival} is" if is_method else f"The mean for {rival} is"
        yield f"{subject} {_standing(comparisons, baseline if is_method else f'that for {baseline}', measure)}."
    if unequal := int(verdicts.comparisons.unequal_budget.astype(bool).sum()):
        yield f"The budgets differ in {counted(unequal, 'comparison')}, and the tables say how."


def _standing(comparisons: _Comparisons, baseline: str, measure: Measure) -> str:
    """As in "above ER-ACE in all 8 comparisons, by 2.1 to 12.3 points (significantly in 1)"."""
    sides = {
        "above": [each for each in comparisons if each["difference"] > 0],
        "below": [each for each in comparisons if each["difference"] < 0],
    }
    sides = {side: some for side, some in sorted(sides.items(), key=lambda item: -len(item[1])) if some}
    total = len(comparisons)
    if not sides:
        return f"level with {baseline}" + (f" in {_all(total)} comparisons" if total > 1 else "")
    (side, some), *other_side = sides.items()
    if total == 1:
        return f"{_by(some, measure)} {side} {baseline}{_SIGNIFICANCE.get(some[0]['verdict'], '')}"
    count = _all(total) if len(some) == total else f"{len(some):,} of {total:,}"
    text = f"{side} {baseline} in {count} comparisons, by {_by(some, measure)}{_significant(some)}"
    for side, some in other_side:
        text += f", and {side} it in {len(some):,}, by {_by(some, measure)}{_significant(some)}"
    return text


def _all(count: int) -> str:
    return "both" if count == 2 else f"all {count:,}"


def _by(comparisons: _Comparisons, measure: Measure) -> str:
    """As in "2.1 to 12.3 points"."""
    sizes = [abs(each["difference"]) for each in comparisons]
    span = " to ".join(dict.fromkeys(map(measure.rounded, (min(sizes), max(sizes)))))
    return f"{span} {measure.unit.replace('%', 'points')}".rstrip()


def _significant(comparisons: _Comparisons) -> str:
    """A remark in brackets, unless none of these was tested."""
    verdicts = [each["verdict"] for each in comparisons]
    count = verdicts.count(HIGHER) + verdicts.count(LOWER)
    if count == len(verdicts):
        return " (significantly)" if count == 1 else f" (significantly in {_all(count)})"
    if count:
        return f" (significantly in {count:,})"
    return " (not significantly)" if UNCLEAR in verdicts else ""


def _winners(grid: Grid, names: Names) -> Iterator[str]:
    chosen = {title: settings for title, study in named_studies(grid, names).items() if (settings := winner(study))}
    for title, settings in list(chosen.items())[:MOST_NAMED]:
        study = "The study" if len(chosen) == 1 and "method" in settings else f"For {title}, the study"
        yield f"{study} chose {names.describe(settings)}."
    if len(chosen) > MOST_NAMED:
        yield f"The winners of all {len(chosen):,} studies are under Tuning."
    if at_edges := sum(bool(study.edges()) for study in grid.studies):
        yield f"In {at_edges:,} of the studies, the winner lies at the edge of a range. Tuning has the details."


def _axes_that_matter(names: Names, measure: Measure, verdicts: Verdicts) -> Iterator[str]:
    effects = sorted(records(verdicts.effects), key=lambda effect: -abs(effect["difference"] or 0))
    # With one axis and no other, an effect only repeats a comparison.
    if all(effect["pairs"] == 1 and effect["axis"] in verdicts.baseline for effect in effects):
        return
    clear: dict[str, str] = {}
    for effect in effects:
        if effect["verdict"] in (HIGHER, LOWER):
            axis = effect["axis"]
            value, reference = (names.value(axis, effect[side]) for side in ("value", "reference"))
            size = signed(effect["difference"], digits=measure.digits - 1)
            caution = f", with {effect['unequal_budget']}" if effect["unequal_budget"] else ""
            caution += f", {together_with(names, effect)}" if effect["together_with"] else ""
            clear.setdefault(axis, f"{names.setting(axis)} ({size} for {value} against {reference}{caution})")
    if clear:
        yield f"Averaged over the grid, {measure.words} depends on {listed(list(clear.values()))}."
    unclear = dict.fromkeys(effect["axis"] for effect in effects if effect["verdict"] == UNCLEAR)
    if others := [names.setting(axis) for axis in unclear if axis not in clear]:
        yield f"There is no clear overall effect of {listed(others, 'or')}."


def _uncertain(verdicts: Verdicts) -> Iterator[str]:
    comparisons = verdicts.comparisons
    unclear = comparisons[comparisons.verdict == UNCLEAR]
    if len(unclear):
        yield f"Chance could explain {counted(len(unclear), 'difference')}."
        if needed := sorted(unclear.more_seeds.dropna()):
            # Enough for half of them, or for as many as can be settled.
            seeds = needed[: (len(unclear) + 1) // 2][-1]
            settled = sum(each <= seeds for each in needed)
            share = _all(settled) if settled == len(unclear) else f"{settled:,} of them"
            condition, share = ("it holds", "it") if len(unclear) == 1 else ("they hold", share)
            yield f"If {condition}, {counted(seeds, 'more seed')} in every cell would settle {share}."
        else:
            yield f"Even {MOST_SEEDS} seeds would not settle a difference this small."
    if short := int((comparisons.verdict == TOO_FEW_SEEDS).sum()):
        yield (
            f"There are too few seeds for {counted(short, 'comparison')}: "
            f"a verdict needs {FEWEST_SEEDS} that finished on both sides."
        )
