"""Which trials belong to which study, and what it tuned."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from earl_ray.results.load import Results
from earl_ray.results.schema import Row
from earl_ray.results.summary import TUNED, cell_columns, stored_value


@dataclass(frozen=True)
class Study:
    id: str | None  # None for the trials that were run as given
    searched: list[Row]
    finals: list[Row]
    tuned: tuple[str, ...]


def find_studies(results: Results) -> list[Study]:
    """A trial that several searches asked for belongs to the study of each."""
    rows = {row["trial_id"]: row for row in results.whole.rows}
    members: dict[str | None, dict[str, Row]] = defaultdict(dict)
    for trial_id, row in rows.items():
        members[row["study_id"]][trial_id] = row
    # The links take long to read, and say nothing more where nothing was tuned.
    if any(members):
        for trial_id, study_id in results.whole.searches[["trial_id", "study_id"]].itertuples(index=False):
            members[study_id if isinstance(study_id, str) else None][trial_id] = rows[trial_id]
    wanted = _wanted(results, members)
    studies = []
    for study_id, trials in members.items():
        searched = [row for row in trials.values() if row["phase"] == "search"] if study_id else []
        finals = [row for row in trials.values() if row["phase"] == "final" and (study_id, row["trial_id"]) in wanted]
        tuned = [name for name in cell_columns() if len({stored_value(row, name) for row in searched}) > 1]
        if any((study_id, trial_id) in wanted for trial_id in trials):
            studies.append(Study(study_id, searched, finals, tuple(tuned)))
    return studies


def final_rows(studies: list[Study]) -> Iterator[Row]:
    """The final trials. A study's are marked, so that they are pooled with no others."""
    for study in studies:
        if study.id is None:
            yield from ({**row, "tuning": "untuned"} if studies[1:] else row for row in study.finals)
            continue
        # An extended study may have changed its winner, and the store keeps the trials of both.
        scores = {_point(row, study): row["val_faa"] for row in study.searched if row["val_faa"] is not None}
        points = dict.fromkeys(_point(row, study) for row in study.finals)
        ranks = {point: rank for rank, point in enumerate(sorted(points, key=lambda at: -scores.get(at, -math.inf)))}
        for row in study.finals:
            rank = ranks[_point(row, study)]
            tuning = f"earlier winner {rank}" if rank else TUNED
            yield {**row, "study": study.id, "tuned": study.tuned, "tuning": tuning}


def _wanted(results: Results, members: dict[str | None, dict[str, Row]]) -> set[tuple[str | None, str]]:
    """The pairs of a study and a trial that `Results.only` has left."""
    if "search" in results.chosen:
        links = results.searches[results.searches.search.isin(results.chosen["search"])]
        pairs = zip(links.study_id, links.trial_id, strict=True)
        return {(study_id if isinstance(study_id, str) else None, trial_id) for study_id, trial_id in pairs}
    left = {row["trial_id"] for row in results.rows}
    return {(study_id, trial_id) for study_id, trials in members.items() for trial_id in trials if trial_id in left}


def _point(row: Row, study: Study) -> tuple[Any, ...]:
    return tuple(stored_value(row, name) for name in study.tuned)
