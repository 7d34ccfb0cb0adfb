"""How each study's search went."""

from collections.abc import Iterator

import numpy as np

from earl_ray.report.canvas import COLOURS, MOST_PANELS, legend, panels, part_shown
from earl_ray.report.parts import Plot
from earl_ray.results.columns import axis_value
from earl_ray.results.grid import Grid, rank
from earl_ray.results.summary import axes
from earl_ray.results.words import label


def tuning_history(grid: Grid) -> Iterator[Plot]:
    studies = [study for study in grid.studies if study.searched]
    if not studies:
        return
    # From the search trials, since a study may have no final trial yet.
    examples = [{**study.searched[0], "tuned": study.tuned, "study": study.id} for study in studies]
    names = axes(examples)
    keys = [tuple(axis_value(row, name) for name in names) for row in examples]
    chosen = sorted(zip(keys, studies, strict=True), key=lambda pair: rank(pair[0]))[:MOST_PANELS]
    figure, charts = panels([label(names, key) for key, _ in chosen], "Search trial", "Validation FAA")
    handles = {}
    for panel, (_, study) in zip(charts, chosen, strict=True):
        rows = sorted(study.searched, key=lambda row: row["ended_at"].timestamp() if row["ended_at"] else 0)
        scores = np.array([row["val_faa"] if row["status"] == "finished" else None for row in rows], dtype=float)
        order = np.arange(1, len(rows) + 1)
        (handles["trial"],) = panel.plot(order, scores, "o", color=COLOURS[5])
        (handles["best so far"],) = panel.step(order, np.fmax.accumulate(scores), where="post", color=COLOURS[6])
        if len(lost := order[np.isnan(scores)]):
            (handles["pruned, diverged or failed"],) = panel.plot(
                lost, np.full(len(lost), 0.04), "x", color=COLOURS[1], transform=panel.get_xaxis_transform()
            )
        panel.locator_params("x", integer=True, min_n_ticks=1)
    legend(figure, handles)
    note = "In the order in which they ended. The held-out labels are noisy, so this is not test accuracy."
    yield Plot("tuning_history", "Tuning history", figure, note + part_shown(len(chosen), len(studies), "studies"))
