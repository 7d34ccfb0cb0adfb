"""Which of a store's trials `export` and `audit` take. Test accuracy plays no part."""

from earl_ray.errors import InputError
from earl_ray.results.load import Results
from earl_ray.results.schema import Row
from earl_ray.results.studies import final_rows, find_studies
from earl_ray.results.summary import TUNED, axes
from earl_ray.results.words import label

_LISTED = 20


def choose_trial(results: Results, wanted: str | None) -> Row:
    """`wanted` is an id, or its start."""
    finished = [row for row in results.rows if row["status"] == "finished" and row["phase"] == "final"]
    if wanted is not None:
        finished = [row for row in finished if row["trial_id"].startswith(wanted.strip().lower())]
    if len(finished) == 1:
        return finished[0]
    if not finished:
        raise InputError(f"The store has no finished final trial{f' {wanted}' if wanted else ''}.")
    if wanted is None and (winner := _winner_of_best_study(results)):
        return winner
    names = [*axes(finished), "seed"]
    lines = [f"  {row['trial_id']}  {label(names, [row.get(name) for name in names])}" for row in finished[:_LISTED]]
    more = [f"  and {len(finished) - _LISTED:,} more in the trials table"] * (len(finished) > _LISTED)
    raise InputError(
        "\n".join([f"{len(finished):,} trials could be meant. Choose one with --trial ID:", *lines, *more])
    )


def _winner_of_best_study(results: Results) -> Row | None:
    """On its lowest seed."""
    studies = find_studies(results)
    best = {study.id: max((row["val_faa"] or 0 for row in study.searched), default=0) for study in studies}
    winners = [row for row in final_rows(studies) if row.get("tuning") == TUNED and row["status"] == "finished"]
    return max(winners, key=lambda row: (best[row["study"]], -row["seed"]), default=None)
