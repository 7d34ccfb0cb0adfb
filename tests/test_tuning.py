"""Fair tuning: a study's first points, its pace, trade-offs and ablations. The scores are scripted."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import earl_ray
from earl_ray.results.studies import find_studies
from earl_ray.settings.search import parse_overrides, read_search
from earl_ray.settings.space import Range, end_near, value_at
from earl_ray.store.schema import TrialResult
from earl_ray.store.store import Store
from earl_ray.sweeps.backlog import find_backlog
from earl_ray.sweeps.planning import make_plan
from earl_ray.sweeps.recording import record_request
from earl_ray.sweeps.study import RunningStudy
from earl_ray.sweeps.unused import idle_ablations, unused_remarks
from tests.support.files import measurements
from tests.test_report import lines

LR = "lr: {low: 0.01, high: 0.3, log: true}"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def searching(text):
    Path("search.yaml").write_text(text)
    return read_search(Path("search.yaml"))


def scored(trial):
    """Rates near 0.05 are best. A larger buffer is better and costs more, and amnesia gains 5 points."""
    settings = trial.settings
    score = 60 - 10 * abs(math.log(settings.lr / 0.05)) + math.log(settings.buffer_size) + 5 * bool(settings.amnesia)
    measures = {"val_faa" if trial.phase == "search" else "faa": score, "memory_mb": settings.buffer_size / 100}
    return trial.row("finished", train_seconds=1.0, **measures)


def play(plan, store=None, random=None, outcome=scored):
    """The trials of one study in the order asked, and how many were out at each moment. They end at `random`."""
    study, asked, out, busy = RunningStudy(plan, store or Store("none")), [], [], []
    while True:
        new = study.next_trials()
        asked, out = asked + new, out + new
        if not out:
            return asked, busy
        busy.append(len(out))
        trial = out.pop(random.integers(len(out)) if random else 0)
        study.record(row := outcome(trial))
        if store:
            store.commit(TrialResult(row), "search")


def swept(text, outcome=scored):
    """Run a search's studies into the store. Gives how many trials were announced, and those that were asked for."""
    (store := Store("store")).prepare()
    plan = make_plan(search := searching(text), [store])
    announced = find_backlog(plan, store).to_run
    record_request(store, search, plan, trains=True)
    return announced, [trial for study in plan.studies for trial in play(study, store, outcome=outcome)[0]]


def points(text):
    """By method, the settings of its search trials."""
    plans = make_plan(searching(text)).studies
    tried = {plan.combination.example.method: play(plan)[0] for plan in plans}
    return {
        method: pd.DataFrame([trial.settings.flat() for trial in trials if trial.phase == "search"])
        for method, trials in tried.items()
    }


def defaults(method):
    return make_plan(searching(f"settings: {{method: {method}}}")).trials[0].settings.flat()


def test_the_defaults_come_first_and_all_studies_share_the_even_points():
    space = f"{LR}, alpha: [0.25, 0.5, 0.75], derpp_alpha: {{low: 0.05, high: 1.0}}"
    tried = points(f"grid: {{method: [earl, er, derpp]}}\ntune: {{trials: 12, space: {{{space}}}}}")
    for method, frame in tried.items():
        assert frame[:1].dropna(axis=1).iloc[0].to_dict() == {
            n: v for n, v in defaults(method).items() if v is not None
        }
        assert frame.lr[1:8].tolist() == tried["er"].lr[1:8].tolist()
        assert all(lr == float(f"{lr:.3g}") for lr in frame.lr) and len(frame) == 12
    shares = np.log(tried["er"].lr[1:8] / 0.01) / np.log(30)
    assert sorted((shares[:4] * 4).astype(int)) == [0, 1, 2, 3] and (shares * 8).astype(int).is_unique
    # A further setting of another method leaves a study as it is.
    assert points(f"settings: {{method: er}}\ntune: {{trials: 12, space: {{{LR}}}}}")["er"].equals(tried["er"])


def test_a_default_outside_the_space_gives_way_to_the_nearest_value_and_each_method_has_its_own():
    (frame,) = points("tune: {trials: 1, space: {lr: {low: 0.001, high: 0.002}, alpha: [0.1, 0.7, 0.95]}}").values()
    assert (frame.lr[0], frame.alpha[0]) == (0.002, 0.7)
    (frame,) = points("tune: {trials: 3, space: {method: [er, derpp], lr: {low: 1e-4, high: 1}}}").values()
    assert frame[["method", "lr"]][:2].values.tolist() == [[each, defaults(each)["lr"]] for each in ("er", "derpp")]


def test_where_tuning_decides_the_method_its_defaults_come_first():
    measurements().to_csv("table.csv", index=False)
    (plan,) = make_plan(searching(f"settings: {{data: table.csv}}\ntune: {{space: {{{LR}}}}}")).studies
    first = RunningStudy(plan, Store("none")).next_trials()[0]
    (untuned,) = make_plan(searching(f"settings: {{data: table.csv, method: {first.settings.method}}}")).trials
    assert first.settings == untuned.settings and plan.default_ids == [first.id]


def test_the_defaults_stay_unless_a_point_leads_by_more_than_a_standard_error(cli):
    def leading_by(*leads):
        """By seed. On 200 samples near 50%, the difference has a standard error of 5 points, or 2.5 on four seeds."""

        def outcome(trial):
            lead = leads[trial.settings.seed] * (trial.settings.lr == 0.2) + (trial.settings.lr != 0.1)
            return {**scored(trial), "val_faa": 47 + lead, "val_samples": 200}

        return outcome

    def winner(text, *leads):
        return play(make_plan(searching(text)).studies[0], outcome=leading_by(*leads))[0][-1].settings.lr

    text = "tune: {space: {lr: [0.02, 0.05, 0.1, 0.2]}}"
    confirmed = text.replace("space", "seeds: 4, space")
    assert (winner(text, 3.9), winner(text, 4.1), winner(text.replace("0.1,", ""), 0.1)) == (0.1, 0.2, 0.2)
    assert (winner(confirmed, 1.4, 1.4, 1.4, 1.4), winner(confirmed, 1.6, 1.6, 1.6, 1.6)) == (0.1, 0.2)
    # Further seeds show that a lead was luck, and the report follows.
    for each in (text, confirmed):
        swept(each, leading_by(5, 0, 0, 0))
    (study,) = find_studies(earl_ray.load("store"))
    assert {called: rows[0]["lr"] for called, rows in study.winners.items()} == {"tuned": 0.1, "earlier winner 1": 0.2}
    assert cli("report", "store", "--out", "report")[0] == 0
    assert "the defaults were kept" in Path("report/tables/chosen.md").read_text()


def test_values_are_rounded_inside_their_range_and_whole_numbers_get_equal_shares():
    assert Range(low=0.01, high=0.3).rounded(0.123456) == 0.123 and Range(low=0.1234, high=1).rounded(0.12341) == 0.1234
    assert Range(low=0.99, high=0.9999).rounded(0.99876) == 0.9988
    assert [value_at(Range(low=1, high=3), (share + 0.5) / 6) for share in range(6)] == [1, 1, 2, 2, 3, 3]


def test_space_for_gives_one_method_its_own_ranges():
    own = "derpp: {lr: {low: 0.001, high: 0.03, log: true}, momentum: [0, 0.9]}, earl: {lr: [1]}"
    text = f"grid: {{method: [er, derpp]}}\ntune: {{trials: 6, space: {{{LR}}}, space_for: {{{own}}}}}"
    tried = points(text)
    assert tried["derpp"].lr[1:].tolist() == pytest.approx((tried["er"].lr[1:] / 10).tolist())
    assert (tried["er"].momentum.nunique(), tried["derpp"].momentum.nunique()) == (1, 2)
    search = searching(text).overridden(parse_overrides(["lr=0.1"]))
    plan = make_plan(search)
    assert len(plan.trials) == 1 and [list(each.combination.tuning.space) for each in plan.studies] == [["momentum"]]
    assert list(unused_remarks(search, plan.combinations)) == ["space_for names earl, which this search does not run."]


@pytest.mark.parametrize(("option", "first", "most"), [("", 8, 21), ("parallel: 3,", 3, 3), ("parallel: 40,", 40, 40)])
def test_a_study_has_many_trials_out_and_asks_for_the_same_however_they_end(option, first, most):
    (plan,) = make_plan(searching(f"tune: {{trials: 40, {option} space: {{{LR}}}}}")).studies
    asked, busy = play(plan)
    assert (busy[0], max(busy)) == (first, most) and len(asked) == 41
    assert play(plan, random=np.random.default_rng(0))[0] == asked
    assert asked[-1].settings.lr == pytest.approx(0.05, rel=0.06)


def test_a_study_that_an_earlier_release_began_goes_on_with_its_own_points():
    text = f"settings: {{method: er}}\ntune: {{trials: 11, space: {{{LR}}}}}"
    (store := Store("store")).prepare()
    (new,) = make_plan(searching(text), [store]).studies
    begun, busy = play(replace(new, is_former=True), store)
    # As release 0.3.1 has them.
    assert [trial.settings.lr for trial in begun[:2]] == pytest.approx([0.0287231588, 0.2869486958]) and max(busy) == 2
    assert begun[0].study_id == "0078d5d98fb4b365613b" and swept(text) == (0, begun)
    announced, extended = swept(text.replace("11", "13"))
    assert announced == 3 and extended[:11] == begun[:11]
    assert "An earlier release began 1 of the studies" in make_plan(searching(text), [store]).loader.notes[-1]


@pytest.mark.slow
def test_a_trade_off_retrains_the_whole_front_and_the_report_draws_it(cli):
    space = f"{LR}, buffer_size: {{low: 10, high: 1000, log: true}}"
    text = f"grid: {{seed: [0, 1]}}\ntune: {{trials: 12, seeds: 2, trade_off: memory_mb, space: {{{space}}}}}"
    announced, asked = swept(text)
    trials = earl_ray.load("store").trials
    searched = trials.query("phase == 'search' and seed == 0")
    beaten = [
        ((searched.val_faa > row.val_faa) & (searched.memory_mb <= row.memory_mb)).any()
        for row in searched.itertuples()
    ]
    front = searched[~np.array(beaten)].sort_values("val_faa", ascending=False)
    assert 1 < len(front) < 12 and announced >= len(asked) == 12 + 3 * len(front) and swept(text)[0] == 0
    assert sorted(trials.query("phase == 'final'").lr) == sorted(2 * front.lr.tolist())
    cells = earl_ray.summarise(earl_ray.load("store")).sort_values("faa", ascending=False)
    assert cells.tuning.tolist() == ["tuned", *(f"front {place + 1}" for place in range(1, len(front)))]
    assert cli("report", "store", "--out", "report")[0] == 0
    assert pd.read_csv("report/tables/front_points_memory_mb.csv")["Buffer size"].tolist() == front.buffer_size.tolist()
    assert Path("report/figures/front_memory_mb.pdf").exists()


def test_an_ablation_runs_at_each_winner_that_it_changes_and_stays_out_of_the_main_table(cli):
    plain = f"grid: {{method: [earl, er_ace], seed: [0, 1, 2]}}\ntune:\n  trials: 3\n  space: {{{LR}}}\n"
    text = plain + "  ablate: [{amnesia: false}, {derpp_alpha: 0.1}]"
    swept(plain)
    announced, asked = swept(text)
    trials = earl_ray.load("store").trials.set_index("trial_id")
    ablated = trials.query("phase == 'ablation'")
    winners = trials.loc[ablated.ablation_of]
    assert announced == len(ablated) == 3 and set(ablated.ablation) == {"amnesia=false"} and swept(text) == (0, asked)
    assert not ablated.amnesia.any() and winners.amnesia.all() and set(winners.phase) == {"final"}
    assert ablated[["method", "lr", "seed"]].values.tolist() == winners[["method", "lr", "seed"]].values.tolist()
    assert earl_ray.summarise(earl_ray.load("store")).seeds.tolist() == [3, 3]
    (idle,) = idle_ablations(search := searching(text), make_plan(search))
    assert "derpp_alpha=0.1 changes no" in idle
    assert cli("report", "store", "--out", "report")[0] == 0
    assert pd.read_csv("report/tables/ablations.csv").Difference.str.endswith("-5.00 ± 0.00").tolist() == [True]


@pytest.mark.parametrize(
    ("space", "edges"),
    [
        ("lr: [0.001, 0.002, 0.004]", {"lr": 0.004}),
        ("lr: {low: 0.2, high: 0.9}", {"lr": 0.2}),
        ("lr: [0.01, 0.05, 0.2]", {}),
        # The default of 0 wins, and nothing lies below it.
        ("momentum: {low: 0, high: 0.9}", {}),
    ],
)
def test_a_winner_at_the_edge_of_its_range_is_found(space, edges):
    swept(f"tune: {{trials: 4, space: {{{space}}}}}")
    assert find_studies(earl_ray.load("store"))[0].edges() == edges
    assert end_near(Range(low=0.001, high=1, log=True), 0.01) is None and end_near([1, 2], 2) is None


def test_the_report_names_a_winner_at_the_edge(cli):
    swept("tune: {space: {lr: [0.001, 0.002, 0.004]}}")
    assert cli("report", "store", "--out", "report")[0] == 0
    _, winner, _, remarks = lines(Path("report/tables/chosen.md"))[1]
    assert (winner, remarks) == ("learning rate 0.004", "learning rate at the edge of a range that ends at 0.004")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("space_for: {derp: {lr: [0.1]}}", "Did you mean derpp"),
        ("space_for: {er: {lr: 0.1}}", "space_for: er: lr must be a"),
        ("space_for: {er: {seed: [1, 2]}}", "Move it to grid"),
        ("space_for: {er: {method: [er, earl]}}", "a study for each method"),
        ("trade_off: speed", "memory_mb"),
        ("trade_off: memory_mb, prune: true", "Remove one"),
        ("ablate: {amnesia: false}", "must list changes"),
        ("ablate: [{amnezia: false}]", "Did you mean amnesia"),
        ("ablate: [{noise_rate: 0}]", "Move it to grid"),
        ("ablate: [{workers: 2}]", "Move it to grid"),
        ("ablate: [{buffer_size: 0}]", "ablate: buffer_size=0 on earl"),
    ],
)
def test_a_bad_option_is_refused_before_any_work(options, message):
    with pytest.raises(earl_ray.InputError, match=message):
        make_plan(searching(f"tune: {{space: {{{LR}}}, {options}}}"))
