"""Learning-rate schedules against torch's schedulers, and anytime accuracy against models stopped by hand."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.optim.lr_scheduler import CosineAnnealingLR, MultiStepLR
from torch.optim.optimizer import register_optimizer_step_pre_hook

import earl_ray
from earl_ray.architecture.base import SampleSet
from earl_ray.errors import InputError
from earl_ray.learn.schedules import scheduled_share
from earl_ray.testing import check_method
from tests.support.trials import bit_equal, digits, finish, run, start, state_of

SCHEDULERS = {
    "steps": lambda optimizer, epochs: MultiStepLR(optimizer, [epochs * 7 // 10, epochs * 9 // 10], gamma=0.1),
    "cosine": CosineAnnealingLR,
}


def test_steps_fall_after_35_and_45_of_50_epochs_and_never_before_the_first_is_over():
    assert [scheduled_share("steps", epoch, 50) for epoch in range(50)] == pytest.approx(
        [1] * 35 + [0.1] * 10 + [0.01] * 5
    )
    assert scheduled_share("steps", 0, 1) == scheduled_share("cosine", 0, 1) == 1


@pytest.mark.parametrize("schedule", SCHEDULERS)
@pytest.mark.parametrize(
    ("settings", "kind"),
    [({}, torch.optim.SGD), ({"weight_decay": 0.01}, torch.optim.SGD), ({"optimizer": "adam"}, torch.optim.Adam)],
    ids=["without autograd", "sgd", "adam"],
)
def test_a_schedule_trains_as_torchs_scheduler_restarted_with_each_task(schedule, settings, kind):
    # A task is one batch, so the order of its samples does not matter.
    given = {"method": "finetune", "tasks": 2, "epochs": 10, "train_per_class": 3, "lr": 0.02, "backbone": "linear"}
    ours, theirs = start(**given, **settings, lr_schedule=schedule), start(**given, **settings).trainer.learner.bench
    finish(ours)
    optimizer = kind(theirs.model.parameters(), lr=0.02, weight_decay=settings.get("weight_decay", 0))
    for task in range(2):
        ids = np.flatnonzero(theirs.labels // 5 == task)
        optimizer.param_groups[0]["lr"] = 0.02
        scheduler = SCHEDULERS[schedule](optimizer, 10)
        for _ in range(10):
            optimizer.zero_grad()
            F.cross_entropy(theirs.model(theirs.view(ids, None)), torch.from_numpy(theirs.labels[ids])).backward()
            optimizer.step()
            scheduler.step()
    torch.testing.assert_close(
        ours.trainer.learner.bench.model.head.weight, theirs.model.head.weight, atol=1e-4, rtol=0
    )


def test_a_learner_with_its_own_step_follows_the_schedule_and_a_consolidation_does_not():
    def rates(**settings):
        seen = []
        with register_optimizer_step_pre_hook(lambda optimizer, *_: seen.append(optimizer.param_groups[0]["lr"])):
            run(tasks=1, epochs=2, train_per_class=2, lr=0.1, **settings)
        return seen

    assert rates(method="idividemix", warmup_epochs=2, lr_schedule="cosine") == pytest.approx([0.1, 0.1, 0.05, 0.05])
    assert rates(consolidation="fit", lr_schedule="cosine") == rates(consolidation="fit") != []


def accuracy_now(training, classes):
    test = digits().test
    logits = training.trainer.evaluate(training.trainer.inputs(SampleSet(test.inputs)), np.arange(len(test.labels)))
    return 100 * (logits[:, :classes].argmax(1) == test.labels)[test.labels < classes].mean()


# Two tasks of 200 samples.
STREAM = {"tasks": 2, "noise_rate": 0.0, "batch_size": 25}


def test_anytime_accuracy_is_that_after_the_batch_that_reaches_each_test():
    by_hand, after_batch = start(**STREAM, method="er", epochs=1), []
    step = by_hand.trainer.learner.step
    train = step.train

    def train_and_test(batch):
        outputs = train(batch)
        after_batch.append(accuracy_now(by_hand, 5 if len(after_batch) < 8 else 10))
        return outputs

    step.train = train_and_test
    finish(by_hand)
    tested = start(**STREAM, method="er", epochs=1, anytime_every=60)
    result = finish(tested)
    # Sample 60 is in the third batch, 120 in the fifth, and so on.
    expected = [after_batch[batch - 1] for batch in (3, 5, 8, 10, 12, 15)]
    assert result.details["anytime"].drop("trial_id").to_pydict() == {
        "task": [0, 0, 0, 1, 1, 1],
        "samples_seen": [60, 120, 180, 240, 300, 360],
        "accuracy": pytest.approx(expected),
    }
    assert result.row["anytime_accuracy"] == pytest.approx(np.mean(expected))
    assert bit_equal(state_of(tested), state_of(by_hand))


def test_a_method_that_learns_at_a_tasks_end_answers_with_its_earlier_model_until_then():
    given = {**STREAM, "method": "slda", "backbone": "linear", "epochs": 1}
    by_hand = start(**given)
    untrained = accuracy_now(by_hand, 5)
    (first, first_on_all), (_, last) = ([accuracy_now(by_hand, 5), accuracy_now(by_hand, 10)] for _ in by_hand.epochs())
    accuracies = run(**given, anytime_every=100).details["anytime"]["accuracy"].to_pylist()
    assert accuracies == pytest.approx([untrained, first, first_on_all, last]) and first_on_all < 55 < last


def test_a_forgetting_epoch_answers_with_the_model_that_it_returns_to():
    accuracies = run(**STREAM, epochs=4, anytime_every=100).details["anytime"]["accuracy"].to_pylist()
    assert accuracies[3] == accuracies[4] == accuracies[5] != accuracies[2]


@pytest.mark.slow
@pytest.mark.parametrize("method", ["earl", "earl_plus", "cnll", "ridge"])
def test_the_new_streams_and_measures_keep_the_contract(method):
    given = {"blur": 0.3, "noise": "instance", "lr_schedule": "cosine", "finetune_epochs": 1}
    # The contract's smallest stream has 10 samples in each epoch, and ridge has only one.
    given["anytime_every"] = 8 if method == "ridge" else 24
    check_method(method, on_several_workers=False, **given)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"lr_schedule": "steps", "epochs": 1}, "lr_schedule: steps goes by epochs"),
        ({"lr_schedule": "cosine", "method": "gdumb"}, "gdumb has a schedule of its own"),
        ({"anytime_every": 8}, "anytime_every: .* 32 or more"),
        ({"anytime_every": 10**6}, "anytime_every: 1,000,000 is more than"),
    ],
)
def test_what_would_have_no_effect_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        earl_ray.run(**given)
