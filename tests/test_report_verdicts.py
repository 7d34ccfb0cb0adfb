"""Verdicts that share the variance over a grid, each axis's effect, and the sentences that open a report."""

import itertools

import numpy as np
import pandas as pd
import pytest

import earl_ray
from analysis import verdicts as simulation
from earl_ray.report.answer import answer
from earl_ray.report.measures import FAA
from earl_ray.report.names import Names
from earl_ray.results.grid import Grid
from earl_ray.results.load import Results
from earl_ray.results.moderated_t import fit_prior, t_tests
from earl_ray.results.paired import Verdicts
from earl_ray.results.significance import Contrast, with_verdicts
from tests.test_report import Page, lines, no_plots  # noqa: F401
from tests.test_report_cells import row, seeds, stored

AXES = {"method": ["er_ace", "earl"], "buffer_size": [50, 200], "noise_rate": [0.3, 0.45, 0.6], "lr": [0.03, 0.1]}
CELLS = (2, 2, 3, 2)
UP, DOWN = "\N{UPWARDS ARROW}", "\N{DOWNWARDS ARROW}"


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
    return " ".join(part for part in answer(grid, Names(grid), FAA, verdicts_of(grid)) if isinstance(part, str))


def test_the_tests_agree_with_limma():
    by_seed = [[4.1, 5.3, 3.2], [-0.4, 0.9, 0.1], [12, 3, -7], [2.05, 2.1, 1.9], [-6, -9.5, -4, -7], [30, -2, 11]]
    by_seed += [[1, 1.8, 0.2], [0.5, -3, 2, 1]]
    table = with_verdicts([Contrast(np.array(each)) for each in by_seed])
    difference, sd, seed_counts = table[["difference", "sd", "seeds"]].to_numpy().T
    # From R with limma 3.54.1: eBayes(lmFit(x)), t.test, and p.adjust(2 * pmin(plain, moderated), "BH").
    assert np.ravel(fit_prior(sd**2, seed_counts - 1)) == pytest.approx([0.699869889976, 0.731058398438])
    moderated = [0.0073033403, 0.66151176, 0.61389311, 0.0058675086, 0.0039572215, 0.20957021, 0.13087691, 0.90626084]
    assert t_tests(sd, seed_counts, np.ones(8))[1].p(difference) == pytest.approx(moderated)
    plain = [0.020337381, 0.65007289, 0.67502221, 0.00088673664, 0.010227252, 0.29669768, 0.16278164, 0.91573933]
    assert table.p.tolist() == pytest.approx(plain)
    assert table.corrected_p.tolist() == pytest.approx(
        [0.038951148, 1, 1, 0.014187786, 0.031657772, 0.67062466, 0.52350763, 1]
    )
    alike = np.var([[1, 2, 3], [0, 1.1, 2.3], [5, 4, 5.9], [-1, 0.2, 1]], axis=1, ddof=1)
    assert np.ravel(fit_prior(alike, np.full(4, 2))) == pytest.approx([1.06, np.inf])


@pytest.mark.parametrize("freedom", [0.3, 3, 12])
def test_the_prior_is_the_one_that_the_variances_were_drawn_from(freedom):
    random, count = np.random.default_rng(0), 200_000
    variances = 7 * freedom / random.chisquare(freedom, count) * random.chisquare(20, count) / 20
    assert np.ravel(fit_prior(variances, np.full(count, 20))) == pytest.approx([7, freedom], rel=0.05)


@pytest.mark.parametrize("grid", simulation.GRIDS)
@pytest.mark.parametrize("kind", simulation.ALIKE)
def test_at_most_5_percent_of_reports_hold_a_false_verdict(kind, grid):
    # The highest rate in docs/results.md is more than three standard errors below 5%.
    assert simulation.significant(simulation.simulated(grid, simulation.ALIKE[kind], 5000)).any(1).mean() <= 0.05


def test_the_simulation_judges_as_a_report_does_and_intervals_agree_with_verdicts():
    reports = simulation.simulated(CELLS, simulation.UNLIKE["1 to 100 by cell"], 6)
    reports[:, 1] += 12
    for results, expected in zip(reports, simulation.significant(reports), strict=True):
        verdicts = verdicts_of(grid_of(results))
        comparisons = verdicts.comparisons.sort_values(["buffer_size", "noise_rate", "lr"])
        assert (comparisons.verdict != "unclear").tolist() == expected[:12].tolist()
        assert (verdicts.effects.verdict != "unclear").sum() == expected[12:].sum()
        assert ((comparisons.corrected_low > 0) == (comparisons.verdict == "higher")).all()


@pytest.mark.parametrize("noisy", [1, 3, 11])
def test_noisy_cells_elsewhere_do_not_drown_a_steady_pair(noisy):
    rows = [*seeds([50, 50, 50], "er_ace", lr=1.0), *seeds([54.9, 55, 55.1], lr=1.0)]
    for index in range(noisy):
        given = {"lr": 0.01 * (index + 1)}
        rows += [*seeds([50, 50, 50], "er_ace", **given), *seeds([30 + index, 52, 70], **given)]
    table = verdicts_of(Grid(in_memory(rows))).comparisons
    assert table.verdict.tolist() == ["unclear"] * noisy + ["higher"]


def test_plain_gains_get_verdicts_that_three_seeds_alone_cannot_give():
    rows = []
    for lr, size, rate in itertools.product(AXES["lr"], AXES["buffer_size"], AXES["noise_rate"]):
        # The gains are 14, 20 and 26 in some order, so t is 5.8. Bonferroni's bound for 12 such tests is 15.4.
        gains = np.random.default_rng(len(rows)).permutation([14, 20, 26])
        given = {"lr": lr, "buffer_size": size, "noise_rate": rate}
        rows += [*seeds([50, 60, 55], "er_ace", **given), *seeds((gains + np.array([50, 60, 55])).tolist(), **given)]
    table = verdicts_of(Grid(in_memory(rows))).comparisons
    assert table.verdict.tolist() == ["higher"] * 12 and (table.corrected_p < 0.05).all()


def test_more_seeds_is_the_fewest_that_would_settle_a_difference():
    def verdict(count):
        spread = np.arange(count) - (count - 1) / 2
        return with_verdicts([Contrast(1 + spread / spread.std(ddof=1))]).iloc[0]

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
    gains = np.sort((accuracies[1] - accuracies[0]).mean(-1), axis=None)
    assert text.startswith(
        "EARL has the highest mean FAA at noise rate 0.45 or 0.6, and ER-ACE at noise rate 0.3. "
        f"EARL is above ER-ACE in 8 of 12 comparisons, by 0.7 to {gains[-1]:.1f} points (significantly in 7), "
        f"and below it in 4, by {-gains[3]:.1f} to {-gains[0]:.1f} points (significantly in all 4). "
        "Chance could explain 1 difference. If it"
    )
    assert "FAA depends on noise rate (\N{MINUS SIGN}2" in text


def test_the_summary_says_that_all_means_are_higher_also_where_few_gains_are_significant():
    rows = []
    for rate, accuracies in {0.2: [69.9, 70, 70.1], 0.4: [45, 52, 62], 0.6: [40, 55, 61]}.items():
        rows += [*seeds([50] * 3, "er_ace", noise_rate=rate), *seeds(accuracies, noise_rate=rate)]
    assert sentences(Grid(in_memory(rows))).startswith(
        "EARL has the highest mean FAA throughout, from 52.0% at noise rate 0.6 to 70.0% at noise rate 0.2. "
        "EARL is above ER-ACE in all 3 comparisons, by 2.0 to 20.0 points (significantly in 1)."
    )


def test_joint_training_is_no_winner_ties_are_shared_and_few_seeds_are_called_so():
    text = sentences(Grid(in_memory([row(faa=70), row("er_ace"), row("joint", faa=90)])))
    assert text.startswith("EARL has the highest mean FAA, 70.0%. EARL is 20.0 points above ER-ACE.")
    assert "too few seeds for 2 comparisons" in text
    assert sentences(Grid(in_memory([row(), row("er_ace")]))).startswith(
        "EARL and ER-ACE share the highest mean FAA, 50.0%. EARL is level with ER-ACE."
    )


@pytest.mark.usefixtures("no_plots")
def test_the_table_for_a_paper_has_means_deviations_and_marks_for_any_measure(cli, tmp_path):
    def cell(method, forgetting, **given):
        return [row(method, {"ff": each}, seed=seed, **given) for seed, each in enumerate(forgetting)]

    rows = [*cell("er_ace", [20, 21, 22], buffer_size=50), *cell("er_ace", [60, 61, 62], buffer_size=200)]
    rows += [*cell("earl", [10, 11.2, 12.1], buffer_size=50), *cell("earl", [50, 70], buffer_size=200)]
    # It has no buffer, so it meets the baseline of each block.
    stored(tmp_path / "store", [*rows, *cell("finetune", [40, 41.5, 42.1])])
    assert cli("report", "store", "--measure", "ff")[0] == 0
    table = tmp_path / "store/report/tables/paper.md"
    assert lines(table) == [
        ["Buffer size", "Method", "Final forgetting (%)"],
        ["50", "EARL", f"**11.10 ± 1.05 {DOWN}**"],
        ["50", "ER-ACE", "21.00 ± 1.00"],
        ["50", "Fine-tuning", f"41.20 ± 1.08 {UP}"],
        ["200", "EARL", "60.00 ± 14.14 n=2"],
        ["200", "ER-ACE", "61.00 ± 1.00"],
        ["200", "Fine-tuning", f"**41.20 ± 1.08 {DOWN}**"],
    ]
    caption, _, *body = table.with_suffix(".tex").read_text().splitlines()
    assert "Smyth, 2004" in caption and "lowest mean" in caption and "Not tested: 1 difference" in caption
    assert r"50 & EARL & \textbf{11.10 $\pm$ 1.05 $\downarrow$} \\" in body
    assert pd.read_csv(table.with_suffix(".csv")).ff.tolist() == pytest.approx([11.1, 21, 41.2, 60, 61, 41.2])
    assert "EARL has the lowest mean final forgetting at buffer size 50" in Page(table.parents[1] / "index.html").text
    for measure, words in {"f": "Did you mean ff?", "lr": "not a measure", "purity": "no finished trial"}.items():
        status, printed = cli("report", "store", "--measure", measure)
        assert status == 2 and words in printed


def test_the_figures_follow_the_measure(tmp_path):
    results = stored(tmp_path, [row(columns={"faa_task_il": 100 * lr}, lr=lr) for lr in (0.25, 0.5)])
    figures = earl_ray.plots(results, measure="faa_task_il")
    assert list(figures) == ["faa_task_il_by_lr"]
    assert list(figures["faa_task_il_by_lr"].axes[0].lines[0].get_ydata()) == [25, 50]
