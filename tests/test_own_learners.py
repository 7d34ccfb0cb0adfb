"""A user's learner with a predictor and a teacher of its own, and what the contract says of common mistakes."""

import pytest

import earl_ray
from earl_ray.learn.base import Learner
from earl_ray.randomness import Source, generator
from earl_ray.testing import check_method
from tests.support.files import save

LEARNERS = """
import copy
import numpy as np, torch, earl_ray
from torch import nn
from earl_ray.learn.base import Epoch, Learner

class OnPixels(nn.Module):
    def __init__(self):
        super().__init__()
        self.features, self.head = nn.Flatten(), nn.Linear(64, 10).requires_grad_(False)
        nn.init.zeros_(self.head.weight), nn.init.zeros_(self.head.bias)
        self.epochs = nn.Parameter(torch.zeros(1), requires_grad=False)

    def forward(self, inputs):
        return self.head(self.features(inputs))

# It never trains the model, so only its predictor can be right.
class Means(Learner):
    def __init__(self, bench):
        super().__init__(bench)
        bench.predictor = OnPixels()

    def run_epoch(self, task, index, random):
        bench = self.bench
        bench.predictor.epochs += 1
        for label in np.unique(bench.labels[task.sample_ids]):
            mean = bench.view(task.sample_ids[bench.labels[task.sample_ids] == label], random).flatten(1).mean(0)
            bench.predictor.head.weight[label], bench.predictor.head.bias[label] = mean, -mean @ mean / 2
        return Epoch(task.index, index)

class Taught(Learner):
    def __init__(self, bench):
        super().__init__(bench)
        self.teacher = copy.deepcopy(bench.model).eval().requires_grad_(False)

    def run_epoch(self, task, index, random):
        self.bench.network.evaluate(self.teacher, self.bench.inputs, np.arange(2))
        assert not self.teacher.training
        self.bench.model.head.bias.data += self.teacher.head.bias + random.random()
        self.teacher.load_state_dict(self.bench.model.state_dict())
        return Epoch(task.index, index)

    def tensors(self):
        return {"teacher": self.teacher}

class Follows(Taught):
    follows = ("amnesia",)

class Late(Learner):
    def run_epoch(self, task, index, random):
        self.bench.predictor = OnPixels()
        return Epoch(task.index, index)

class NoTeacherYet(Taught):
    def tensors(self):
        return {"teacher": None}

class NoBias(Learner):
    def __init__(self, bench):
        super().__init__(bench)
        bench.model.head.bias = None

    def run_epoch(self, task, index, random):
        self.bench.model.head.weight.data += 1
        return Epoch(task.index, index)

class MeanOfNothing(Means):
    def end_task(self, task, random):
        self.bench.predictor.head.bias[0] = torch.zeros(0).mean()

means_unsaved = earl_ray.recipe("finetune", learner=Means, exportable=False)
taught, follows = (earl_ray.recipe("derpp", learner=each) for each in (Taught, Follows))
means, late, no_teacher_yet, no_bias, mean_of_nothing = (
    earl_ray.recipe("finetune", learner=each) for each in (Means, Late, NoTeacherYet, NoBias, MeanOfNothing)
)
"""


@pytest.fixture(autouse=True)
def beside_the_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mine.py", LEARNERS)


def test_a_learners_predictor_is_the_one_that_is_tested_and_resumed():
    assert earl_ray.run(method="mine:means", epochs=1).faa > 80
    check_method("mine:means_unsaved")


def test_a_learners_predictor_is_never_saved_as_another():
    with pytest.raises(earl_ray.InputError, match=r"sets bench\.predictor"):
        earl_ray.run(method="mine:means", epochs=1, save_model=True, store="store")


def test_a_frozen_teacher_is_resumed_and_counted():
    check_method("mine:taught")
    weights = 64 * 100 + 100 * 100 + 100 * 10 + 210
    stored_logits, pixel_scale_and_shift = 100 * 10, 2
    floats = 2 * weights + stored_logits + pixel_scale_and_shift
    assert earl_ray.run(method="mine:taught", epochs=1).memory_mb == 4 * floats / 1e6


def test_settings_that_a_learner_does_not_follow_are_named_and_left_unset(cli):
    given = {"amnesia": True, "admission": "alpha", "eviction": "bifold", "derpp_alpha": 0.1}
    status, printed = cli(
        "run", "--set=method=mine:taught", "--set=epochs=1", *(f"--set={k}={v}" for k, v in given.items())
    )
    assert status == 0 and all(f"{name} has no effect" in printed for name in given)
    row = earl_ray.run(method="mine:follows", epochs=1, **given)
    assert (row.amnesia, row.admission, row.eviction) == (True, None, None)
    with pytest.raises(earl_ray.InputError, match="does not list it"):
        earl_ray.recipe("er", learner=type("Mine", (Learner,), {}), eviction="bifold")


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("means", r"sets bench\.predictor.*exportable=False"),
        ("late", "replaced during training"),
        ("no_teacher_yet", r"gives None for learner\.teacher"),
        ("no_bias", r"removes the model's head\.bias"),
        ("mean_of_nothing", r"head\.bias holds a NaN\. The learning rate is not the cause"),
    ],
)
def test_the_contract_names_the_cause(method, cause):
    with pytest.raises((AssertionError, earl_ray.InputError), match=cause):
        check_method(f"mine:{method}")


def test_every_generator_draws_and_gives_others_by_source():
    of_epoch, of_task_end = generator(3, Source.METHOD, 1, 0), generator(3, Source.TASK_END, 1, 0)
    assert of_epoch(Source.REPLAY).random() == generator(3, Source.REPLAY, 1, 0).random()
    draws = [each.random() for random in (of_epoch, of_task_end) for each in (random, random(Source.REPLAY))]
    assert len(set(draws)) == 4
