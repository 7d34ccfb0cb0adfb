"""One trial in this process, without Ray."""

import logging
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

from earl_ray.datasets.assets import AssetLoader
from earl_ray.errors import InputError
from earl_ray.gpu_probe.fallback import reason_to_fall_back
from earl_ray.gpu_probe.profile import LEAST_COST_TO_PROBE
from earl_ray.settings.search import Search, Values
from earl_ray.settings.unused import idle_remarks
from earl_ray.store.schema import Row, TrialResult
from earl_ray.store.store import Store, complete_row
from earl_ray.sweeps.backlog import answers
from earl_ray.sweeps.guessing import guessing_remarks
from earl_ray.sweeps.planning import make_plan
from earl_ray.sweeps.recording import record_request
from earl_ray.trial.messages import Checkpoint, Notice, Progress
from earl_ray.trial.plan import Trial, plan_trial

_LOG = logging.getLogger("earl_ray")


def run_single(
    given: Values,
    store: Store | None,
    on_progress: Callable[[float], None] = lambda share: None,
    note: Callable[[str], None] | None = None,
    *,
    warn: Callable[[str], None] = _LOG.warning,
    validation: float | None = None,
    source: Store | None = None,
    while_training: Callable[[], AbstractContextManager[object]] = nullcontext,
) -> Row:
    """The trial's row, from the store if it is there. An error is stored as a failure, and raised.

    `note` gets remarks on the run, and `warn` what the user must not miss. With `validation`, the trial is measured
    on that share of the training data, as in tuning. `while_training` is entered only if the trial has to train.
    `source` is the store whose trial this one repeats.
    """
    if (given.get("workers") or 1) > 1:
        raise InputError("workers: a single run uses one process. Set workers=1, or use earl-ray sweep.")
    search = Search("run", given)
    plan = make_plan(search, [each for each in (store, source) if each])
    trial = plan.trials[0]
    if validation is not None:
        trial = plan_trial(*plan.loader.gather(trial.settings), validation=validation)
    if note is None:
        # Without `note`, notes are only logged, so the columns that are left out need a warning.
        note = _LOG.info
        for text in plan.loader.omissions:
            warn(text)
    for text in plan.loader.notes:
        note(text)
    for text in idle_remarks(given, plan.combinations, "this trial"):
        warn(text)
    if trial.settings.save_model and not store:
        warn("save_model has no effect without a store, which is where the model is kept.")
    reused = None
    if store:
        store.check_settings([trial.row("finished")])
        for text in store.repair():
            warn(text)
        store.prepare()
        if (stored := store.row(trial.id)) and answers(stored, trial, store):
            reused = stored
        record_request(store, search, replace(plan, trials=[trial]), trains=reused is None)
    if row := reused:
        note(f"Nothing was trained: trial {trial.id} is reused from the store, where it ended on {_day(row)}.")
    else:
        with while_training():
            row = _train_and_store(trial, plan.loader, store, on_progress, note)
    for text in guessing_remarks([row], [trial], plan.loader):
        warn(text)
    return row


def execute_here(
    trial: Trial,
    loader: AssetLoader,
    store: Store | None,
    on_progress: Callable[[float], None],
    note: Callable[[str], None],
) -> TrialResult:
    """Train the trial in this process. The store is for checkpoints only."""
    from earl_ray.learn.hardware import Hardware
    from earl_ray.trial.execution import execute

    def post(message: Progress | Notice | Checkpoint) -> None:
        if isinstance(message, Progress):
            on_progress(message.share)
        elif isinstance(message, Notice):
            note(message.text)
        elif store:
            store.save_checkpoint(trial.id, message.content)

    assets, hardware = loader.gather(trial.settings)[1], Hardware()

    def run(cuda_graphs: bool) -> TrialResult:
        checkpoint = store.checkpoint(trial.id) if store else None
        return execute(trial, assets, replace(hardware, cuda_graphs=cuda_graphs), checkpoint, post)

    if hardware.is_gpu and trial.cost >= LEAST_COST_TO_PROBE:
        from earl_ray.gpu_probe.measure import probe

        profile = probe(trial, assets, hardware)
        note(profile.summary(trial))
        hardware = replace(hardware, cuda_graphs=profile.cuda_graphs)
    if hardware.uses_graphs:
        try:
            result = run(cuda_graphs=True)
        except RuntimeError as error:
            result = trial.failure(error)
        if not (reason := reason_to_fall_back(result, had_graphs=True)):
            return result
        note(f"The trial {reason}.")
    return run(cuda_graphs=False)


def _train_and_store(
    trial: Trial,
    loader: AssetLoader,
    store: Store | None,
    on_progress: Callable[[float], None],
    note: Callable[[str], None],
) -> Row:
    try:
        result = execute_here(trial, loader, store, on_progress, note)
    except Exception as error:
        if store:
            store.commit(trial.failure(error))
        raise
    if store:
        store.commit(result)
    return complete_row(result.row)


def _day(row: Row) -> str:
    return row["ended_at"].date().isoformat()
