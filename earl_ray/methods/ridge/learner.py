"""The ridge method's learner: one pass over a task adds it to the sums, and the head is solved again."""

import numpy as np
import torch

from earl_ray.learn.base import Epoch, Learner
from earl_ray.learn.batches import Generators, chunks
from earl_ray.learn.bench import Bench, Random
from earl_ray.learn.hardware import using_threads
from earl_ray.learn.inputs import upload
from earl_ray.learn.state import Stateful
from earl_ray.methods.ridge import RidgeSettings
from earl_ray.methods.ridge.classifier import RidgeClassifier
from earl_ray.methods.ridge.drift import RIVALS, class_weights, favour, has_rivals, may_be_favoured, rival_solutions
from earl_ray.methods.ridge.head import LabelledFeatures, classifier_weights
from earl_ray.methods.ridge.linear_algebra import as_many_threads_as_torch
from earl_ray.methods.ridge.solver import RidgeProblem, RidgeSolution, Sums
from earl_ray.protocol.stream import Task
from earl_ray.randomness import Source

# Samples whose features are held at once.
_CHUNK = 2048
# The features are adapted to a random part of a large task: so many rows at most, and so many values in all.
_ROWS_TO_OBSERVE = 50_000
_VALUES_TO_OBSERVE = 10**7
# The samples of a task whose leave-one-out predictions adjust the penalties and scale the logits.
_SAMPLES_TO_CHECK = 1000
_NO_TASK = -1


class RidgeLearner(Learner):
    """Each worker sums its own part of a task, and all solve the same total."""

    def __init__(self, bench: Bench) -> None:
        super().__init__(bench)
        assert isinstance(bench.model, RidgeClassifier)
        self._model = bench.model
        self._process_group = bench.network.process_group
        # By sample id, its task if that may be favoured.
        self._favourable_task = np.full(len(bench.labels), _NO_TASK)

    def tensors(self) -> Stateful:
        return {"favourable_task": self._favourable_task}

    def carried(self) -> Stateful:
        return {}

    def run_epoch(self, task: Task, index: int, random: Generators) -> Epoch:
        if len(task.sample_ids):
            with torch.no_grad(), as_many_threads_as_torch():
                self._learn(task, random(Source.METHOD))
        return Epoch(task.index, index)

    def leave_one_out(self, ids: np.ndarray) -> np.ndarray:
        """Under the solution that predicts.

        If that favours the latest task, an earlier task's labels followed another rule. They get the solution that
        favours their own task.
        """
        head, rival = self._model.head, self._model.forecasts.predicting()
        tasks = self._favourable_task[ids] if rival.favours_a_task else np.full(len(ids), _NO_TASK)
        logits = head.bias.new_empty(len(ids), head.out_features).cpu().numpy()
        with torch.no_grad(), as_many_threads_as_torch():
            plain = head.solution(self._model.features.groups)
            penalties = plain.penalties * self._smoothing() if rival.is_smoother else plain.penalties
            for task in np.unique(tasks).tolist():
                problem = plain.problem if task == _NO_TASK else self._problem_favouring(task)
                solution = RidgeSolution(problem, penalties) if any(rival) else plain
                logits[tasks == task] = self._held_out_logits(solution, ids[tasks == task])
        return logits

    def _problem_favouring(self, task: int) -> RidgeProblem:
        head = self._model.head
        sums = head.sums(head.in_features)
        of_task, _ = self._sum_up(np.flatnonzero(self._favourable_task == task), torch.ones_like(sums.class_counts))
        favour(sums, of_task)
        return RidgeProblem(sums)

    def _held_out_logits(self, solution: RidgeSolution, ids: np.ndarray) -> np.ndarray:
        head, own_rows = self._model.head, self._process_group.shard(len(ids))
        logits = head.bias.new_empty(len(ids), head.out_features)
        for rows in chunks(np.arange(len(ids))[own_rows], _CHUNK):
            logits[rows[0] : rows[-1] + 1] = head.leave_one_out(solution, self._labelled(ids[rows]))
        return self._process_group.gather(logits[own_rows], len(ids)).cpu().numpy()

    def _learn(self, task: Task, random: Random) -> None:
        ids = task.sample_ids
        features, head, forecasts = self._model.features, self._model.head, self._model.forecasts
        shuffled = random.permutation(ids)
        values_in_a_row = self._inputs(ids[:1]).numel()
        observed = shuffled[: min(_ROWS_TO_OBSERVE, _VALUES_TO_OBSERVE // values_in_a_row)]
        features.observe(self._inputs(observed), self.bench.labels[observed], random)

        sums = head.sums(len(features.groups))
        counts = torch.from_numpy(np.bincount(self.bench.labels[ids], minlength=head.out_features)).to(head.bias)
        latest, record = self._sum_up(ids, class_weights(sums.class_counts, counts))
        forecasts.add(record, sums.class_counts, counts)
        favoured = latest if may_be_favoured(sums.class_counts, counts) else None
        self._favourable_task[ids] = task.index if favoured else _NO_TASK
        smoothing = self._smoothing()
        may_drift = self.settings.of(RidgeSettings).follow_drift and has_rivals(sums, latest, smoothing)
        sums.add(latest)

        checks = self._labelled(shuffled[:_SAMPLES_TO_CHECK])
        # From here on SciPy does the work. torch's threads would spin between its small operations, and slow it down.
        with using_threads(1):
            solutions = [head.fit(sums, features.groups, checks)]
            if may_drift:
                solutions += rival_solutions(solutions[0], sums, favoured, smoothing)
            forecasts.announce([classifier_weights(each) for each in solutions] if may_drift else [])
            head.predict_with(solutions[RIVALS.index(forecasts.predicting())], checks, len(ids))

    def _sum_up(self, ids: np.ndarray, weights: torch.Tensor) -> tuple[Sums, torch.Tensor]:
        """The sums of these samples, and how the forecasts fared on them with these weights for the classes."""
        head, forecasts = self._model.head, self._model.forecasts
        sums = Sums.zeros(len(self._model.features.groups), head.out_features, like=head.bias)
        record = torch.zeros_like(forecasts.record)
        for some in chunks(ids[self._process_group.shard(len(ids))], _CHUNK):
            samples = self._labelled(some)
            sums.add_samples(*samples)
            record += forecasts.compare(*samples, weights)
        for tensor in (*sums.tensors, record):
            self._process_group.all_reduce(tensor)
        return sums, record

    def _smoothing(self) -> torch.Tensor:
        """By feature, what a smoother solution multiplies its penalty by."""
        features = self._model.features
        return self._model.head.bias.new_tensor([family.smoothing for family in features.families])[features.groups]

    def _inputs(self, ids: np.ndarray) -> torch.Tensor:
        return self.bench.inputs.prepare(self.bench.inputs.fetch(ids))

    def _labelled(self, ids: np.ndarray) -> LabelledFeatures:
        labels = upload(self.bench.labels[ids].astype(np.int64), self.bench.device)
        return LabelledFeatures(self._model.features(self._inputs(ids)), labels)
