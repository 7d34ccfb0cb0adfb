"""Which of a store's trials `export` and `audit` take. Test accuracy plays no part."""

from earl_ray.errors import InputError
from earl_ray.results.columns import TUNED
from earl_ray.results.load import Results
from earl_ray.results.studies import final_rows, find_studies
from earl_ray.results.summary import axes
from earl_ray.results.words import label
from earl_ray.store.schema import Row

# About a screen of candidates.
_MOST_LISTED = 20


def choose_trial(results: Results, wanted: str | None) -> Row:
    """The finished final trial whose id starts with `wanted`.

    Without `wanted`, it is the store's only one, or else the winner of the best study. Trials whose code has been
    replaced then do not count.
    """
    if wanted is None:
        results, left_out = results.split_by_code()
        if left_out and not results.rows:
            raise InputError("The code of every trial has since been replaced. To take one anyway, add --trial ID.")
    finished = [row for row in results.rows if row["status"] == "finished" and row["phase"] == "final"]
    if wanted is not None:
        finished = [row for row in finished if row["trial_id"].startswith(wanted.strip().lower())]
    if len(finished) == 1:
        return finished[0]
    if not finished:
        raise InputError(f"The store has no finished final trial{f' {wanted}' if wanted else ''}.")
    if wanted is None and (winner := _winner_of_best_study(results)):
        return winner
    question = f"{len(finished):,} trials could be meant. Choose one with --trial ID:"
    raise InputError("\n".join([question, *_listing(results, finished)]))


def _listing(results: Results, candidates: list[Row]) -> list[str]:
    rows = [{**row, "code": results.code.get(row["trial_id"])} for row in candidates]
    names = [*axes(rows), "seed"]
    lines = [f"  {row['trial_id']}  {label(names, map(row.get, names))}" for row in rows[:_MOST_LISTED]]
    if len(rows) > _MOST_LISTED:
        lines.append(f"  and {len(rows) - _MOST_LISTED:,} more in the trials table")
    return lines


def _winner_of_best_study(results: Results) -> Row | None:
    """Its final trial with the lowest seed."""
    studies = {study.id: study for study in find_studies(results)}
    finals = final_rows(list(studies.values()))
    winners = [row for row in finals if row.get("tuning") == TUNED and row["status"] == "finished"]

    def merit(row: Row) -> tuple[float, int]:
        _, validation_faa = studies[row["study"]].standing(row)
        return validation_faa, -row["seed"]

    return max(winners, key=merit, default=None)
