"""One trial in this process, without Ray."""

import logging
from collections.abc import Callable

from earl_ray.data.materials import Supplies
from earl_ray.errors import InputError
from earl_ray.results.schema import Row, TrialResult
from earl_ray.results.store import Store, complete_row
from earl_ray.service.agenda import answers
from earl_ray.service.planning import make_plan
from earl_ray.spec.search import Search, Values
from earl_ray.trial.messages import Checkpoint, Notice, Progress
from earl_ray.trial.plan import Trial


def run_single(
    given: Values,
    store: Store | None,
    on_progress: Callable[[float], None] = lambda share: None,
    note: Callable[[str], None] = lambda text: None,
) -> Row:
    """The trial's row, from the store if it is there. An error is stored as a failure, and raised."""
    if (given.get("workers") or 1) > 1:
        raise InputError("workers: a single run uses one process. For several workers, use earl-ray sweep.")
    plan = make_plan(Search("run", given))
    trial = plan.trials[0]
    for text in plan.supplies.notes:
        note(text)
    if store:
        store.check_settings([trial.row("finished")])
        for text in store.repair():
            logging.getLogger("earl_ray").warning(text)
        store.prepare()
        if (row := store.row(trial.id)) and answers(row, trial, store):
            return row
    try:
        result = execute_here(trial, plan.supplies, store, on_progress, note)
    except Exception as error:
        if store:
            store.commit(trial.failure(error))
        raise
    if store:
        store.commit(result)
    return complete_row(result.row)


def execute_here(
    trial: Trial,
    supplies: Supplies,
    store: Store | None,
    on_progress: Callable[[float], None],
    note: Callable[[str], None],
) -> TrialResult:
    """The store is for checkpoints only."""
    from earl_ray.learn.hardware import Hardware, keep_freed_memory
    from earl_ray.trial.execution import execute

    def post(message: Progress | Notice | Checkpoint) -> None:
        if isinstance(message, Progress):
            on_progress(message.share)
        elif isinstance(message, Notice):
            note(message.text)
        elif store:
            store.save_checkpoint(trial.id, message.content)

    keep_freed_memory()
    checkpoint = store.checkpoint(trial.id) if store else None
    return execute(trial, supplies.gather(trial.settings)[1], Hardware(), checkpoint, post)
