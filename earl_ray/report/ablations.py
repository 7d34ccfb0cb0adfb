"""What each ablation does to a study's winner."""

import statistics
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from earl_ray.report.measures import Measure
from earl_ray.report.names import Names
from earl_ray.report.parts import Table
from earl_ray.report.tuning import named_studies
from earl_ray.results.columns import TUNED
from earl_ray.results.grid import Grid
from earl_ray.results.significance import Contrast, with_verdicts
from earl_ray.store.schema import Row

# A final trial, and its ablation on the same seed.
_Pairs = list[tuple[Row, Row]]


def ablation_table(grid: Grid, names: Names, measure: Measure) -> Iterator[Table]:
    """A row for each winner and ablation, with their difference on the seeds that both finished."""
    if not (ablations := _ablations(grid, names)):
        return
    rows, contrasts = [], []
    for titles, pairs in ablations.items():
        values = [[row[measure.column] for row in pair] for pair in pairs if _are_measured(pair, measure)]
        differences = [ablated - winner for winner, ablated in values]
        contrasts.append(Contrast(np.array(differences)))
        columns = [[each[0] for each in values], [each[1] for each in values], differences]
        rows.append([*titles, f"{len(values)} of {len(pairs)}", *(_mean_and_sd(each, measure) for each in columns)])
    rows = [[*row, verdict] for row, verdict in zip(rows, with_verdicts(contrasts).verdict, strict=True)]
    header = ["Study", "Change", "Seeds", "Winner", "Changed", "Difference", "Verdict"]
    note = (
        f"{measure.name}, as mean ± deviation over the seeds on which both finished. A changed winner is not tuned "
        "again. The verdicts are corrected for the rows of this table."
    )
    yield Table("ablations", "Ablations", header, rows, note)


def _ablations(grid: Grid, names: Names) -> dict[tuple[str, str], _Pairs]:
    """By the winner's title and the change."""
    found: dict[tuple[str, str], _Pairs] = defaultdict(list)
    for title, study in named_studies(grid, names).items():
        for called, rows in study.winners.items():
            finals = {row["trial_id"]: row for row in rows}
            for row in sorted(study.ablations, key=lambda row: row["ablation"]):
                if final := finals.get(row["ablation_of"]):
                    found[title if called == TUNED else f"{title}, {called}", row["ablation"]].append((final, row))
    return found


def _are_measured(pair: tuple[Row, Row], measure: Measure) -> bool:
    return all(row["status"] == "finished" and row.get(measure.column) is not None for row in pair)


def _mean_and_sd(values: list[float], measure: Measure) -> str:
    if not values:
        return "-"
    deviation = f" ± {statistics.stdev(values):.{measure.digits}f}" if values[1:] else ""
    return f"{statistics.fmean(values):.{measure.digits}f}{deviation}"
