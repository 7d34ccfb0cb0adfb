"""Which trials belong to which study, and what it tuned."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

from earl_ray.results.columns import TUNED, cell_columns, stored_value
from earl_ray.results.load import Results
from earl_ray.results.winners import keeps_default, pareto_front
from earl_ray.settings.space import end_near
from earl_ray.store.requests import AskedStudy
from earl_ray.store.schema import Row

# A trial's values of the settings that its study tuned.
Point = tuple[Any, ...]


@dataclass(frozen=True)
class Study:
    """A study's search trials and final trials. The trials that were run as given form one whose `id` is None."""

    id: str | None
    searched: list[Row]
    finals: list[Row]
    # Whatever differs between the search trials. That includes the settings that only follow a tuned one.
    tuned: tuple[str, ...]
    # None for a study that no sweep has asked for since stores keep requests.
    asked: AskedStudy | None = None
    # The ablations of its final trials.
    ablations: Sequence[Row] = ()

    @property
    def trade_off(self) -> str | None:
        """The column that it weighs against accuracy, if any."""
        return self.asked.trade_off if self.asked else None

    def point(self, row: Row) -> Point:
        """Where one of the study's trials lies in its space."""
        return tuple(stored_value(row, name) for name in self.tuned)

    @cached_property
    def runs(self) -> dict[Point, list[Row]]:
        """For each point that finished, its search trial on each seed that it finished on."""
        runs = defaultdict(list)
        for row in self.searched:
            if row["status"] == "finished" and row["val_faa"] is not None:
                runs[self.point(row)].append(row)
        return dict(runs)

    @cached_property
    def scores(self) -> dict[Point, list[float]]:
        """The validation FAA of those `runs`."""
        return {point: [row["val_faa"] for row in rows] for point, rows in self.runs.items()}

    @cached_property
    def costs(self) -> dict[Point, float]:
        """For each point that finished, its mean of the `trade_off` column."""
        if not (cost := self.trade_off):
            return {}
        return {point: statistics.fmean(row[cost] or 0 for row in rows) for point, rows in self.runs.items()}

    @cached_property
    def kept_default(self) -> Point | None:
        """The point of the method's defaults, if no other has beaten it clearly."""
        if not self.asked or self.trade_off or not self.runs:
            return None
        best = max(self.runs.values(), key=lambda rows: self.standing(rows[0]))
        defaults = (self.point(row) for row in self.searched if row["trial_id"] in self.asked.default_ids)
        return next((point for point in defaults if keeps_default(self.runs.get(point, []), best)), None)

    @cached_property
    def front(self) -> list[Point]:
        """With a trade-off, the points that no other matches in both accuracy and cost. The most accurate is first."""
        seeds = max(map(len, self.scores.values()), default=0)
        confirmed = (point for point in self.costs if len(self.scores[point]) == seeds)
        return pareto_front({point: (statistics.fmean(self.scores[point]), self.costs[point]) for point in confirmed})

    @cached_property
    def winners(self) -> dict[str, list[Row]]:
        """The final trials of each point that has any, best first, by what the point is called."""
        by_point = defaultdict(list)
        chosen = [*self.front, self.kept_default]
        for row in sorted(self.finals, key=lambda row: (self.point(row) in chosen, self.standing(row)), reverse=True):
            by_point[self.point(row)].append(row)
        # An extended study may have changed its winner, and the store keeps the trials of both.
        earlier = (f"earlier winner {place}" for place in count(1))
        return {
            TUNED if not place else f"front {place + 1}" if point in self.front else next(earlier): rows
            for place, (point, rows) in enumerate(by_point.items())
        }

    def edges(self) -> dict[str, float]:
        """For each setting in which the winner lies at an edge of its range, that end, unless none could lie beyond."""
        if not self.asked or not self.finals:
            return {}
        best = self.winners[TUNED][0]
        near = {name: end_near(dimension, stored_value(best, name)) for name, dimension in self.asked.space.items()}
        return {name: end for name, end in near.items() if end not in (None, *self.asked.limits.get(name, ()))}

    def standing(self, row: Row) -> tuple[int, float]:
        """For sorting, with the best point last. A point that was confirmed on more seeds beats one that was not."""
        scores = self.scores.get(self.point(row), [])
        return len(scores), statistics.fmean(scores) if scores else 0.0

    def merit(self, row: Row) -> tuple[int, int, float]:
        """Like `standing`, but it also orders the pruned points: by how far they came, then by their score there."""
        seeds, score = self.standing(row)
        if seeds or not (curve := row.get("val_curve")):
            return seeds, 0, score
        return 0, len(curve), curve[-1]


def find_studies(results: Results) -> list[Study]:
    """The studies of these results. A trial that several searches asked for belongs to the study of each."""
    members = _members(results.whole)
    wanted = _wanted(results, members)
    requests = results.requests if any(members) else []
    asked = {study_id: each for request in requests for study_id, each in request.studies.items()}
    ablations = defaultdict(list)
    for row in results.whole.rows:
        if row["phase"] == "ablation":
            ablations[row["ablation_of"]].append(row)
    studies = []
    for study_id, trials in members.items():
        chosen = [row for trial_id, row in trials.items() if (study_id, trial_id) in wanted]
        if not chosen:
            continue
        # All its search trials count, since only they all show what was tuned.
        searched = [row for row in trials.values() if row["phase"] == "search"] if study_id else []
        finals = [row for row in chosen if row["phase"] == "final"]
        tuned = [name for name in cell_columns(searched) if len({stored_value(row, name) for row in searched}) > 1]
        changed = [each for row in finals for each in ablations[row["trial_id"]]] if study_id else []
        studies.append(Study(study_id, searched, finals, tuple(tuned), asked.get(study_id or ""), changed))
    return studies


def final_rows(studies: list[Study]) -> Iterator[Row]:
    """The final trials. A study's get the keys `study`, `tuned` and `tuning`, so that they pool with no others."""
    for study in studies:
        if study.id is None:
            yield from ({**row, "tuning": "untuned"} if len(studies) > 1 else row for row in study.finals)
            continue
        for tuning, rows in study.winners.items():
            yield from ({**row, "study": study.id, "tuned": study.tuned, "tuning": tuning} for row in rows)


def _members(results: Results) -> dict[str | None, dict[str, Row]]:
    """Each study's trials, by their ids."""
    rows = {row["trial_id"]: row for row in results.rows}
    members: dict[str | None, dict[str, Row]] = defaultdict(dict)
    for trial_id, row in rows.items():
        members[row["study_id"]][trial_id] = row
    # The links take long to read, and say nothing more where nothing was tuned.
    if any(members):
        for trial_id, study_id in results.searches[["trial_id", "study_id"]].itertuples(index=False):
            members[_id_or_none(study_id)][trial_id] = rows[trial_id]
    return members


def _wanted(results: Results, members: dict[str | None, dict[str, Row]]) -> set[tuple[str | None, str]]:
    """The pairs of a study and a trial that `Results.only` has left."""
    if "search" in results.chosen:
        links = results.searches[results.searches.search.isin(results.chosen["search"])]
        return set(zip(map(_id_or_none, links.study_id), links.trial_id, strict=True))
    left = {row["trial_id"] for row in results.rows}
    return {(study_id, trial_id) for study_id, trials in members.items() for trial_id in trials if trial_id in left}


def _id_or_none(study_id: object) -> str | None:
    """pandas gives NaN for a null."""
    return study_id if isinstance(study_id, str) else None
