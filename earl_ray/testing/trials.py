"""Running a small trial in this process, and comparing what two runs leave."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch

from earl_ray.datasets.assets import TrialAssets
from earl_ray.learn.hardware import Hardware, using_threads
from earl_ray.learn.state import copied_tensors
from earl_ray.settings.search import Search
from earl_ray.settings.usercode import TrialCode
from earl_ray.store.schema import TrialResult
from earl_ray.sweeps.planning import make_plan
from earl_ray.trial.plan import Trial
from earl_ray.trial.training import Training

CPU = Hardware(torch.device("cpu"))
# The columns that differ between two runs of one trial.
TIMINGS = ("train_seconds", "seconds", "peak_memory_mb", "ended_at")


class Prepared(NamedTuple):
    """All that is needed to start a trial, as often as wanted."""

    trial: Trial
    assets: TrialAssets
    code: TrialCode

    def start(self, hardware: Hardware = CPU) -> Training:
        """The trial before its first epoch."""
        return Training(self.trial, self.assets, hardware, self.code)


@contextmanager
def prepared(given: Mapping[str, Any]) -> Iterator[Prepared]:
    """The trial of these parsed settings, on one thread and with the user's code loaded."""
    plan = make_plan(Search("check", dict(given)))
    trial = plan.trials[0]
    assets = plan.loader.gather(trial.settings)[1]
    with assets.code(trial.settings.method) as code, using_threads(1):
        yield Prepared(trial, assets, code)


def finish(training: Training) -> TrialResult:
    """Run the remaining epochs."""
    for _ in training.epochs():
        pass
    return training.result()


def outcome(result: TrialResult) -> dict[str, Any]:
    """All that a trial computed, without its id and its timings."""
    measures = {name: result.row.get(name) for name in ("status", "faa", "ff", "val_faa", "purity")}
    for name, table in result.details.items():
        kept = [column for column in table.column_names if column not in ("trial_id", *TIMINGS)]
        measures[name] = table.select(kept).to_pydict()
    return measures


def state_of(training: Training) -> dict[str, torch.Tensor]:
    """A copy of every tensor that the learner carries, by name."""
    return copied_tensors(training.trainer.learner.state_dict()["tensors"])
