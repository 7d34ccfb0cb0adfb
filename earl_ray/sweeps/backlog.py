"""How much of a plan the store still lacks."""

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from earl_ray.store.model_files import CARD
from earl_ray.store.schema import COMPLETE, Row
from earl_ray.store.store import Store
from earl_ray.sweeps.planning import Plan, StudyPlan, TunedCombination
from earl_ray.sweeps.study import RunningStudy
from earl_ray.trial.plan import Trial


@dataclass(frozen=True)
class Backlog:
    """The trials that are still to run, with counts and a cost that include those of the studies."""

    # The ids of the stored trials that need not run again.
    complete: set[str]
    trials: list[Trial]
    # By study id. Which trials these are shows only as the study goes on.
    study_trials: dict[str, int]
    study_costs: dict[str, float]
    total: int
    to_run: int
    cost: float


class _TrialsLeft(NamedTuple):
    """How many of a study's trials have not been started, in each of its stages."""

    searching: int
    confirming: int
    final: int

    def in_whole_trials(self, combination: TunedCombination) -> float:
        """Their work, where a trial that learns every task counts as 1."""
        return self.searching * combination.share_trained + self.confirming + self.final


def find_backlog(plan: Plan, store: Store) -> Backlog:
    """Compare the plan with the store."""
    complete = store.ids_with_status(*COMPLETE)
    to_keep = [trial for trial in plan.trials if trial.settings.save_model and trial.id in complete]
    complete -= {trial.id for trial in to_keep if (row := store.row(trial.id)) and not answers(row, trial, store)}
    trials = [trial for trial in plan.trials if trial.id not in complete]
    left = _left_of_studies(plan, store) if plan.studies else {}
    study_trials = {study_id: sum(counts) for study_id, counts in left.items()}
    without_data = sum(item.trials if isinstance(item, TunedCombination) else 1 for item, _ in plan.awaiting_data)
    study_costs = {
        each.id: left[each.id].in_whole_trials(each.combination) * each.example.cost for each in plan.studies
    }
    return Backlog(
        complete,
        trials,
        study_trials,
        study_costs,
        total=len(plan.trials) + sum(study.combination.trials for study in plan.studies) + without_data,
        to_run=len(trials) + sum(study_trials.values()) + without_data,
        cost=sum(trial.cost for trial in trials) + sum(study_costs.values()),
    )


def answers(row: Row, trial: Trial, store: Store) -> bool:
    """Whether a stored row makes running the trial needless."""
    if row["status"] == "finished" and trial.validation is None and trial.settings.save_model:
        return store.kept(trial.id, CARD) is not None
    return row["status"] in COMPLETE or (row["status"] == "pruned" and is_pruned_alike(row, trial))


def is_pruned_alike(row: Row, trial: Trial) -> bool:
    """Whether the trial would come no further than a pruned row has. A study's own pruning by the median stands."""
    is_own_pruning = bool(trial.pruning_thresholds) and row["study_id"] == trial.study_id
    return is_own_pruning or trial.stops_at(row.get("val_curve") or [])


def _left_of_studies(plan: Plan, store: Store) -> dict[str, _TrialsLeft]:
    stored = store.table("trials").select(["trial_id", "status", "phase", "seed"]).to_pylist()
    rows = {row["trial_id"]: row for row in stored if row["status"] != "failed"}
    members: dict[str, dict[str, Row]] = defaultdict(dict)
    for link in store.table("searches").to_pylist():
        if link["trial_id"] in rows:
            members[link["study_id"]][link["trial_id"]] = rows[link["trial_id"]]
    counts = {}
    for study in plan.studies:
        combination, own = study.combination, members[study.id].values()
        seeds = [row["seed"] for row in own if row["phase"] == "search"]
        searching = max(0, combination.search_trials - seeds.count(combination.seeds[0]))
        confirmed = sum(map(seeds.count, combination.confirming_seeds))
        confirming = max(0, combination.confirming_trials - confirmed)
        retrained = {row["seed"] for row in own if row["phase"] == "final"}
        left = _TrialsLeft(searching, confirming, combination.final_trials)
        if not (searching or confirming or combination.ablations or combination.tuning.budget.trade_off):
            left = _TrialsLeft(0, 0, len(set(combination.seeds) - retrained))
        elif retrained and (lacking := _lacking_after_search(study, store)) is not None:
            left = _TrialsLeft(0, 0, lacking)
        counts[study.id] = left
    return counts


def _lacking_after_search(plan: StudyPlan, store: Store) -> int | None:
    """How many final trials and ablations the store lacks, or None if it lacks a search trial.

    That depends on the winners, so the study is replayed from its rows.
    """
    study, lacking = RunningStudy(plan, store, changes_store=False), 0
    while trials := study.next_trials():
        for trial in trials:
            if (row := store.row(trial.id)) and answers(row, trial, store):
                study.record(row)
            elif trial.phase == "search":
                return None
            else:
                lacking += 1
    return lacking
