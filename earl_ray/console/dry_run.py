"""What `earl-ray sweep --dry-run` prints."""

import textwrap
from collections.abc import Iterator
from typing import Any

from earl_ray.console import text
from earl_ray.console.progress import clock
from earl_ray.plurals import counted
from earl_ray.results.columns import TUNED
from earl_ray.settings.trial import Settings
from earl_ray.sweeps.backlog import Backlog
from earl_ray.sweeps.estimate import Estimate
from earl_ray.sweeps.planning import Plan, TunedCombination

_LINE_WIDTH = 116


def listing(plan: Plan, backlog: Backlog, names: list[str]) -> str:
    """A table with a line for each trial and study, and a column for each of these settings."""

    def values(item: Settings | TunedCombination) -> list[Any]:
        settings = _flat(item)
        return [settings.get(name) for name in names]

    lines = [
        [trial.id, *values(trial.settings), "stored" if trial.id in backlog.complete else "to run"]
        for trial in plan.trials
    ]
    lines += [
        [
            f"study {study.id}",
            *values(study.combination),
            f"{backlog.study_trials[study.id]} of {study.combination.trials} to run",
        ]
        for study in plan.studies
    ]
    lines += [[None, *values(item), f"to run, {when}"] for item, when in plan.awaiting_data]
    return text.table(["trial_id", *names, "state"], lines)


def resolved_settings(plan: Plan, names: list[str]) -> Iterator[str]:
    """A paragraph with the settings that all cells share, and one for each cell's others. `names` label a cell."""
    items = [
        *(trial.settings for trial in plan.trials),
        *(study.combination for study in plan.studies),
        *(item for item, _ in plan.awaiting_data),
    ]
    without_seed = (tuple(pair for pair in _flat(item).items() if pair[0] != "seed") for item in items)
    cells = [dict(cell) for cell in dict.fromkeys(without_seed)]
    shared = [name for name, value in cells[0].items() if all(cell.get(name) == value for cell in cells)]
    yield _paragraph("Every cell", text.label(cells[0], shared))
    for cell in cells:
        if others := text.label(cell, (name for name in cell if name not in (*shared, *names))):
            yield _paragraph(text.label(cell, names), others)


def time_needed(estimate: Estimate, to_run: int) -> str:
    """A sentence on how long the trials will train."""
    if not estimate.trials:
        return "The time is unknown, because the store has no trials of these methods on this data and backbone."
    which = "The trials" if estimate.trials == to_run else f"{estimate.trials:,} of the {to_run:,} trials"
    rest = "" if estimate.trials == to_run else " It has none like the others."
    return (
        f"{which} will train for about {clock(estimate.seconds)} in all, one at a time, "
        f"judging by {counted(estimate.compared, 'like trial')} in the store.{rest}"
    )


def _flat(item: Settings | TunedCombination) -> dict[str, Any]:
    """A trial's settings, or a study's with a word for those that it has yet to choose."""
    if isinstance(item, Settings):
        return item.flat()
    corners = [corner.flat() for corner in item.corners]
    # Defaults that follow a tuned setting are open too.
    following = [name for corner in corners for name in corner if len({each.get(name) for each in corners}) > 1]
    tuned = dict.fromkeys([*item.tuning.space, *following], TUNED)
    return {**item.example.flat(), **tuned, "seed": ",".join(map(str, item.seeds))}


def _paragraph(heading: str, body: str) -> str:
    lines = textwrap.wrap(body, _LINE_WIDTH, break_long_words=False, break_on_hyphens=False)
    return "\n    ".join([f"{heading}:", *lines])
