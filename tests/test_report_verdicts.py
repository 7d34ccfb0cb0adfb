"""Verdicts that share the variance over a grid, each axis's effect, and the sentences that open a report."""

import itertools

import numpy as np
import pytest
from scipy.special import stdtrit

from earl_ray.report.answer import answer
from earl_ray.report.names import Names
from earl_ray.results.grid import Grid
from earl_ray.results.load import Results
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import Contrast, Pool, judge, multiplier
from tests.test_report_cells import row, seeds

AXES = {"method": ["er_ace", "earl"], "buffer_size": [50, 200], "noise_rate": [0.3, 0.45, 0.6], "lr": [0.03, 0.1]}
CELLS = (2, 2, 3, 2)
# 12 comparisons, and an effect for each value of an axis but its first.
CONTRASTS = 17


def in_memory(rows):
    results = Results([])
    results.rows = rows
    return results


def grid_of(accuracies):
    """From an array by method, buffer size, noise rate, learning rate and seed. NaN is a failed trial."""
    rows = []
    for place in itertools.product(*map(range, accuracies.shape)):
        settings = {name: values[index] for (name, values), index in zip(AXES.items(), place, strict=False)}
        status = "failed" if np.isnan(accuracies[place]) else "finished"
        trial = {"trial_id": str(place), "status": status, "phase": "final", "study_id": None}
        rows.append({**trial, **settings, "seed": place[-1], "faa": accuracies[place]})
    return Grid(in_memory(rows))


def verdicts_of(grid):
    return Verdicts(grid, {"method": "er_ace"})


def sentences(grid):
    return " ".join(part for part in answer(grid, Names(grid), verdicts_of(grid)) if isinstance(part, str))


def holds_a_verdict(reports):
    """For many grids at once, and written apart from the product, which would take minutes for so many."""
    count, seed_count = len(reports), reports.shape[-1]
    contrasts = [(reports[:, 1] - reports[:, 0]).reshape(count, -1, seed_count)]
    for axis, size in enumerate(CELLS, 1):
        for value in range(1, size):
            pairs = (reports.take(value, axis) - reports.take(0, axis)).reshape(count, -1, seed_count)
            contrasts.append(pairs.mean(1, keepdims=True) * np.sqrt(pairs.shape[1]))
    differences, pool = np.concatenate(contrasts, 1), Pool(CONTRASTS, seed_count)
    own = differences.var(-1, ddof=1)
    error = np.sqrt(np.maximum(own, pool.floor * own.mean(1, keepdims=True)) / seed_count)
    return (np.abs(differences.mean(-1)) / error).max(1) > multiplier(pool, True)


def null_grids(kind, count, seed_count=3):
    random = np.random.default_rng(0)
    places = random.permuted(np.tile(np.arange(24), (count, 1)), axis=1).reshape(count, *CELLS, 1)
    deviations = {
        "one wild cell": np.where(places < 1, 50, 1),
        "two wild cells": np.where(places < 2, 50, 1),
        "six wild cells": np.where(places < 6, 10, 1),
        "log-normal": np.exp(random.normal(size=places.shape)),
        "by method": np.reshape([5, 1], (2, 1, 1, 1, 1)),
    }.get(kind, 1)
    shared = {"seed moves a method": (2, 1, 1, 1), "seed moves a noise rate": (1, 1, 3, 1)}.get(kind, (1, 1, 1, 1))
    return deviations * random.normal(size=(count, *CELLS, seed_count)) + random.normal(
        0, 10, (count, *shared, seed_count)
    )


@pytest.mark.parametrize("seed_count", [3, 6])
@pytest.mark.parametrize(
    "kind",
    [
        *("equal", "one wild cell", "two wild cells", "six wild cells", "log-normal", "by method"),
        *("seed moves a method", "seed moves a noise rate"),
    ],
)
def test_at_most_5_percent_of_reports_hold_a_false_verdict(kind, seed_count):
    # The highest true rate, 4.5%, is more than three standard errors below 5%.
    assert holds_a_verdict(null_grids(kind, 20_000, seed_count)).mean() <= 0.05


def test_the_product_finds_verdicts_in_the_same_simulated_reports():
    reports = null_grids("two wild cells", 1000)
    expected = holds_a_verdict(reports)
    for index in [*np.flatnonzero(expected)[:12], *np.flatnonzero(~expected)[:12]]:
        verdicts = verdicts_of(grid_of(reports[index]))
        found = {*verdicts.comparisons.verdict, *verdicts.effects.verdict}
        assert bool(found & {"higher", "lower"}) == expected[index]


def test_the_multipliers_match_a_table_and_a_simulation():
    assert multiplier(Pool(1, 3), True) == pytest.approx(4.303, abs=1e-3)
    draws = np.random.default_rng(0).normal(size=(40_000, 12, 3))
    own = draws.var(-1, ddof=1)
    t = np.abs(draws.mean(-1)) / np.sqrt(np.maximum(own, own.mean(1, keepdims=True)) / 3)
    assert (t > multiplier(Pool(12, 3), False)).sum(1).mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("seed_count", [3, 5, 50, 1000])
@pytest.mark.parametrize("size", [1, 2, 200, 20_000])
def test_a_grid_of_any_size_has_multipliers_between_no_correction_and_bonferronis(size, seed_count):
    usual, strict = (multiplier(Pool(size, seed_count), is_strict) for is_strict in (False, True))
    assert 1.95 < usual <= strict <= 1.01 * stdtrit(seed_count - 1, 1 - 0.02 / size)


def test_plain_gains_get_verdicts_that_three_seeds_alone_cannot_give():
    rows = []
    for lr, size, rate in itertools.product(AXES["lr"], AXES["buffer_size"], AXES["noise_rate"]):
        # The gains are 14, 20 and 26 in some order, so t is 5.8. Bonferroni's bound for 12 such tests is 15.4.
        gains = np.random.default_rng(len(rows)).permutation([14, 20, 26])
        given = {"lr": lr, "buffer_size": size, "noise_rate": rate}
        rows += [*seeds([50, 60, 55], "er_ace", **given), *seeds((gains + np.array([50, 60, 55])).tolist(), **given)]
    table = verdicts_of(Grid(in_memory(rows))).comparisons
    assert table.verdict.tolist() == ["higher"] * 12 and (table.corrected_p < 0.05).all()


def test_one_rivals_gains_do_not_lower_the_bar_for_another():
    spread = np.array([-1.0, 0, 1])
    # Its t is 4, between the usual multiplier and the strict one.
    doubtful = spread + 4 / np.sqrt(3)
    clear = [Contrast(spread + 50, "earl")] * 10
    table = judge([*clear, Contrast(doubtful, "earl"), Contrast(doubtful, "er")])
    assert table.verdict.tolist()[-2:] == ["higher", "unclear"]
    assert ((table.corrected_p < 0.05) == (table.verdict == "higher")).all()


def test_more_seeds_is_the_fewest_that_would_settle_a_difference():
    def verdict(count):
        spread = np.arange(count) - (count - 1) / 2
        return judge([Contrast(1 + spread / spread.std(ddof=1), "a")]).iloc[0]

    # With a mean and a deviation of 1, t is the root of the count. A table gives 2.571 for 6 seeds, and 2.447 for 7.
    assert (verdict(3).more_seeds, verdict(6).verdict, verdict(7).verdict) == (4, "unclear", "higher")


def worked_grid():
    accuracies = np.random.default_rng(0).normal(60, 0.5, (*CELLS, 3))
    accuracies[1] += 20
    accuracies[:, :, 2] -= 10
    return accuracies


def test_an_axis_effect_is_the_mean_over_its_pairs_and_survives_a_failed_trial():
    accuracies = worked_grid()
    accuracies[0, 0, 1, 0, 0] = np.nan
    effects = verdicts_of(grid_of(accuracies)).effects.set_index(["axis", "value"])
    assert effects.verdict[effects.verdict != "unclear"].to_dict() == {
        ("method", "earl"): "higher",
        ("noise_rate", 0.6): "lower",
    }
    by_seed = (accuracies[:, :, 2] - accuracies[:, :, 0]).mean((0, 1, 2))
    noise = effects.loc["noise_rate", 0.6]
    assert [noise.pairs, noise.difference, noise.sd] == pytest.approx([8, by_seed.mean(), by_seed.std(ddof=1)])
    assert effects.loc[("method", "earl"), ["pairs", "seeds"]].tolist() == [11, 3]


def test_the_page_opens_with_what_is_best_where_what_matters_and_what_is_unclear():
    accuracies = worked_grid()
    accuracies[0, :, 0] += 30
    accuracies[0, 0, 1, 0] = accuracies[1, 0, 1, 0] - [0, 0.5, 1.6]
    text = sentences(grid_of(accuracies))
    assert text.startswith(
        "EARL has the highest mean FAA at 4 of 6 combinations of noise rate and buffer size, wherever noise rate is "
        "0.45 or 0.6. ER-ACE has it at 2, wherever noise rate is 0.3. "
        "Against ER-ACE, EARL is higher in 7 and lower in 4 of 12 comparisons."
    )
    assert "FAA depends on noise rate (\N{MINUS SIGN}2" in text
    assert "That leaves 1 comparison unclear. If the differences hold" in text


def test_joint_training_is_no_winner_and_few_seeds_are_called_so():
    text = sentences(Grid(in_memory([row(faa=70), row("er_ace"), row("joint", faa=90)])))
    assert text.startswith("The highest mean FAA is 70.0 (EARL).") and "too few seeds for 2 comparisons" in text
