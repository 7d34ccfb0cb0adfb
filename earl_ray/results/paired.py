"""Differences between cells, paired by seed: each cell against a baseline, and each axis's overall effect."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from earl_ray.errors import InputError, suggestion
from earl_ray.results.columns import PROVENANCE, TUNED, axis_value
from earl_ray.results.grid import Grid, Key, grid_with_warning
from earl_ray.results.load import Results
from earl_ray.results.moderated_t import FEWEST_TO_MODERATE
from earl_ray.results.significance import FEWEST_SEEDS, Contrast, with_verdicts
from earl_ray.results.summary import Cell
from earl_ray.results.words import budget_of, label, shown
from earl_ray.store.schema import Row

# The first of these that an axis has is its default baseline.
_USUAL_BASELINES = ("er_ace", "er", "derpp", "finetune", "untuned")


class Pair(NamedTuple):
    """A cell, and the cell that is subtracted from it."""

    cell: Cell
    baseline: Cell


class Comparison(NamedTuple):
    """A pair on equal terms. `settings` are the cell's, with the block's value where the cell uses none."""

    pair: Pair
    settings: Row
    # The block's values on the axes of problem and budget that the baseline does not name.
    block: Key


class Effect(NamedTuple):
    """The pairs of cells that have `value` and `reference` on an axis, and are otherwise alike."""

    axis: str
    value: Any
    reference: Any
    pairs: list[Pair]


def compare(results: Results, baseline: Mapping[str, Any] | None = None, measure: str = "faa") -> pd.DataFrame:
    """Each cell minus the baseline on the same problem and budget, such as `baseline={"method": "er_ace"}`.

    After the cell's axes, a row has:

    - `baseline` and `seeds`: the cell that was subtracted, and how many seeds finished in both.
    - `difference` and `sd`: the mean and the deviation over those seeds.
    - `low`, `high` and `p`: a paired t interval of 95% and its p value, for this row alone.
    - `corrected_low`, `corrected_high` and `corrected_p`: the same with Smyth's moderated t test, and with
      Benjamini and Hochberg's correction for all the comparisons of a report.
    - `verdict`: `higher`, `lower`, `unclear`, `too few seeds` or `same on every seed`.
    - `more_seeds`: for an unclear row, about how many more seeds in every cell would settle it.
    - `unequal_budget`: how the two differ, where a method brings its own backbone or has no epochs.
    """
    measures = list(results.trials.select_dtypes("number").columns)
    if measure not in measures:
        raise InputError(f"The trials have no measure {measure}. {suggestion(measure, measures)}")
    grid = grid_with_warning(results)
    return Verdicts(grid, choose_baseline(grid, baseline), measure).comparisons


def choose_baseline(grid: Grid, given: Mapping[str, Any] | None) -> dict[str, Any]:
    """The given baseline once it is checked, or else a default, which is empty if there is nothing to compare.

    The default never looks at the results: a baseline picked by its score would spoil the intervals.
    """
    known = [*grid.variant, *grid.budget]
    if not given:
        varying = [name for name in known if len({cell.settings[name] for cell in grid.cells}) > 1]
        return {name: _usual_value(grid, name) for name in varying[:1]}
    for name, value in given.items():
        if name not in known:
            raise InputError(f"baseline: {name} is not an axis to compare along. {suggestion(name, known)}")
        if value not in (values := grid.values(name)):
            raise InputError(f"baseline: no cell has {name}={value}. {suggestion(str(value), map(shown, values))}")
    if not any(cell.key(given) == tuple(given.values()) for cell in grid.cells):
        raise InputError(f"baseline: no cell has {label(given, given.values())}.")
    return dict(given)


class Verdicts:
    """A grid's `comparisons` with its baseline and the `effects` of its axes, judged together as one family."""

    def __init__(self, grid: Grid, baseline: Mapping[str, Any], measure: str = "faa") -> None:
        self.baseline = baseline
        self._grid = grid
        self._values = {cell: cell.by_seed(measure) for cell in grid.cells}
        comparisons = list(_comparisons(grid, baseline))
        effects = [effect._replace(pairs=self._complete(effect.pairs)) for effect in _effects(grid, baseline)]
        # The cells of each row of `comparisons`, and its block's values on the axes that are `held`.
        self.pairs = [comparison.pair for comparison in comparisons]
        self.blocks = [comparison.block for comparison in comparisons]
        self.held = [name for name in grid.terms if name not in baseline]

        # An effect that rests on one pair may be a comparison too. It is then tested once.
        contrasts: dict[tuple[Pair, ...], Contrast] = {}
        for pair in self.pairs:
            contrasts[pair,] = self._contrast([pair])
        for effect in effects:
            contrasts.setdefault(tuple(effect.pairs), self._contrast(effect.pairs))
        judged = with_verdicts(list(contrasts.values()))
        self.is_moderated = judged.p.count() >= FEWEST_TO_MODERATE
        places = {pairs: place for place, pairs in enumerate(contrasts)}

        def statistics_of(keys: list[tuple[Pair, ...]]) -> pd.DataFrame:
            return judged.iloc[[places[key] for key in keys]].reset_index(drop=True)

        self.comparisons = self._comparison_axes(comparisons).join(statistics_of([(pair,) for pair in self.pairs]))
        self.comparisons["unequal_budget"] = [self._unequal_budget(pair) for pair in self.pairs]
        described = [(effect.axis, effect.value, effect.reference, len(effect.pairs)) for effect in effects]
        self.effects = pd.DataFrame(described, columns=["axis", "value", "reference", "pairs"], dtype=object)
        self.effects = self.effects.join(statistics_of([tuple(effect.pairs) for effect in effects]))
        self.effects["unequal_budget"] = [self._unequal_settings(effect) for effect in effects]
        self.effects["together_with"] = [", ".join(self._following(effect)) for effect in effects]

    def _shared_seeds(self, pair: Pair) -> frozenset[int]:
        return frozenset(self._values[pair.cell].keys() & self._values[pair.baseline].keys())

    def _complete(self, pairs: list[Pair]) -> list[Pair]:
        """The pairs that have the most usual set of seeds, so that one lost trial costs a pair and not a seed."""
        counts = Counter(map(self._shared_seeds, pairs))
        usual = max(counts, key=lambda seeds: (min(len(seeds), FEWEST_SEEDS), counts[seeds], len(seeds)))
        return [pair for pair in pairs if usual <= self._shared_seeds(pair)]

    def _contrast(self, pairs: Sequence[Pair]) -> Contrast:
        seeds = sorted(frozenset.intersection(*map(self._shared_seeds, pairs)))
        differences = [[self._values[cell][seed] - self._values[base][seed] for seed in seeds] for cell, base in pairs]
        return Contrast(np.mean(differences, axis=0), len(pairs))

    def _comparison_axes(self, comparisons: list[Comparison]) -> pd.DataFrame:
        grid = self._grid
        named = [name for name in grid.axes if name in self.baseline or name not in grid.terms]
        rows = [{**settings, "baseline": grid.label(pair.baseline, named)} for pair, settings, _ in comparisons]
        return pd.DataFrame(rows, columns=[*grid.axes, "baseline"])

    def _unequal_budget(self, pair: Pair) -> str:
        names = [name for name in self._grid.unequal_budget(*pair) if name not in self.baseline]
        own, other = pair.cell.rows[0], pair.baseline.rows[0]
        return "; ".join(f"{budget_of(own, name)} against {budget_of(other, name)}" for name in names)

    def _unequal_settings(self, effect: Effect) -> str:
        """As in "unequal backbone". The pairs may differ in many ways, so it gives no values."""
        names = {name for pair in effect.pairs for name in self._grid.unequal_budget(*pair)} - {effect.axis}
        return f"unequal {', '.join(sorted(names))}" if names else ""

    def _following(self, effect: Effect) -> Iterator[str]:
        """The settings that are no axis and change in every pair of a variant's effect, so that it is theirs too."""
        if effect.axis == "method" or effect.axis not in self._grid.variant or not effect.pairs:
            return
        for name in self._grid.off_axis:
            values = ({axis_value(cell.rows[0], name) for cell in pair} - {None, TUNED} for pair in effect.pairs)
            if name not in (*PROVENANCE, "tuning", "auto_alpha") and all(len(each) > 1 for each in values):
                yield name


def _usual_value(grid: Grid, axis: str) -> Any:
    values = grid.values(axis)
    return next((usual for usual in _USUAL_BASELINES if usual in values), values[0])


def _comparisons(grid: Grid, baseline: Mapping[str, Any]) -> Iterator[Comparison]:
    """Each cell with the baseline cell of its block that is most like it."""
    held = [name for name in grid.terms if name not in baseline]
    rest = [name for name in grid.variant if name not in baseline]
    wanted = tuple(baseline.values())
    for key, cells in grid.blocks(held).items():
        bases = {cell.key(rest): cell for cell in cells if cell.key(baseline) == wanted}
        if not bases:
            continue
        # For each start of a baseline's key, the first key that starts so.
        starts = {base[:length]: base for base in reversed(bases) for length in range(len(rest) + 1)}
        for cell in cells:
            if cell.key(baseline) != wanted:
                unused = {name: value for name, value in zip(held, key, strict=True) if cell.settings[name] is None}
                yield Comparison(Pair(cell, bases[_nearest(cell.key(rest), starts)]), cell.settings | unused, key)


def _nearest(own: Key, starts: dict[Key, Key]) -> Key:
    """Axis by axis, the cell's own value if a baseline has it, and otherwise the first that one has."""
    start: Key = ()
    for value in own:
        start = (*start, value) if (*start, value) in starts else starts[start][: len(start) + 1]
    return start


def _effects(grid: Grid, baseline: Mapping[str, Any]) -> Iterator[Effect]:
    """For each axis, each of its values against the baseline's value, or else against its first."""
    for axis in grid.axes:
        values = grid.values(axis)
        if len(values) < 2:
            continue
        reference = baseline[axis] if axis in baseline else _usual_value(grid, axis)
        by_value = defaultdict(list)
        for pair in _pairs_along(grid, axis, reference):
            by_value[pair.cell.settings[axis]].append(pair)
        yield from (Effect(axis, value, reference, by_value[value]) for value in values if value in by_value)


def _pairs_along(grid: Grid, axis: str, reference: Any) -> list[Pair]:
    if axis == "method":
        # Methods use different settings, so their cells seldom agree on every other axis.
        return list(dict.fromkeys(comparison.pair for comparison in _comparisons(grid, {axis: reference})))
    others = [name for name in grid.axes if name != axis]
    bases = {cell.key(others): cell for cell in grid.cells if cell.settings[axis] == reference}
    rivals = [cell for cell in grid.cells if cell.settings[axis] not in (reference, None)]
    return [Pair(cell, bases[cell.key(others)]) for cell in rivals if cell.key(others) in bases]
