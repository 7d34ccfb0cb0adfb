import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from earl_ray.backbones import build_classifier
from earl_ray.datasets.assets import TrialAssets
from earl_ray.learn.loop import hidden_by_ace
from earl_ray.learn.optimizers import OptimizerOptions, StepOptimizer
from earl_ray.methods.derpp.replay import LogitAndLabelReplay
from earl_ray.settings.resolve import resolve
from earl_ray.trial.execution import execute
from tests.support.trials import CPU, bit_equal, digits, finish, mean_of_seeds, outcome, run, start, trial


def step_state(training):
    return [tensor.clone() for tensor in training.trainer.learner.step.state]


@pytest.mark.parametrize("optimizer", [{"momentum": 0.9}, {"optimizer": "adamw", "lr": 0.003, "weight_decay": 0.1}])
def test_a_forgetting_epoch_trains_and_then_leaves_no_trace(optimizer):
    training = start(backbone="convnet", **optimizer)
    epochs = training.epochs()
    next(epochs), next(epochs)
    model, step = training.trainer.learner.bench.model, training.trainer.learner.step
    before, model_before, held_before = (
        step_state(training),
        copy.deepcopy(model.state_dict()),
        set(training.trainer.learner.buffer.ids),
    )
    assert len(before) > len(model_before) and all(tensor.any() for tensor in before[len(model_before) :])

    during, train = [], step.train
    step.train = lambda batch: (during.append(step_state(training)), train(batch))[1]
    next(epochs)

    moved = [not torch.equal(old, new) for old, new in zip(before, during[-1], strict=True)]
    assert moved == [not name.endswith("num_batches_tracked") for name in model_before] + [True] * (
        len(before) - len(model_before)
    )
    assert bit_equal(before, step_state(training))
    assert bit_equal(model_before.values(), model.state_dict().values())
    assert set(training.trainer.learner.buffer.ids) != held_before


@pytest.mark.parametrize(
    ("settings", "kinds", "admitting"),
    [
        ({"epochs": 4}, "frfr", [0, 2]),
        ({"epochs": 3}, "rfr", [1]),
        ({"epochs": 1}, "r", [0]),
        ({"epochs": 3, "amnesia": False}, "rrr", [0, 1, 2]),
    ],
)
def test_epochs_alternate_from_the_end(settings, kinds, admitting):
    epochs = run(tasks=1, **settings).details["epochs"].to_pandas()
    assert "".join(kind[0] for kind in epochs.kind) == kinds
    assert epochs.epoch[epochs.admissions > 0].tolist() == admitting


@pytest.mark.parametrize("method", ["earl", "er_ace", "er", "derpp", "earl_derpp", "finetune"])
@pytest.mark.parametrize("backbone", ["linear", "mlp", "convnet"])
def test_each_step_equals_one_written_in_plain_torch(method, backbone):
    training = start(
        method=method, backbone=backbone, tasks=2, epochs=2, batch_size=8, train_per_class=9, buffer_size=12
    )
    step, buffer, labels = (
        training.trainer.learner.step,
        training.trainer.learner.buffer,
        torch.tensor(training.trainer.learner.bench.labels),
    )
    plain = build_classifier(backbone, (8, 8, 1), 10, seed=1)
    optimizer = torch.optim.SGD(plain.parameters(), lr=0.1)
    inputs = torch.tensor(digits().train.inputs).permute(0, 3, 1, 2) / 16
    seen, train, replayed_steps, shortfalls = set(), step.train, [], set()

    def forward(model, ids, full_size):
        norms = [layer for layer in model.modules() if isinstance(layer, torch.nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = 0.1 * len(ids) / full_size
        logits = model(inputs[ids])
        for norm in norms:
            norm.momentum = 0.1
        return logits

    def checked(batch):
        shortfalls.add(batch.shortfall)
        plain.load_state_dict(training.trainer.learner.bench.model.state_dict())
        stream = batch.ids[: len(batch.ids) - (0 if batch.slots is None else len(batch.slots))]
        # er takes both batches in one pass, so this one must not move the statistics.
        alone = copy.deepcopy(plain) if method == "er" and batch.slots is not None else plain
        logits, present = forward(alone, stream, 8), set(labels[stream].tolist())
        if method in ("earl", "er_ace"):
            logits = logits.masked_fill(torch.tensor([label in seen - present for label in range(10)]), -1e30)
        seen.update(present)
        loss = F.cross_entropy(logits, labels[stream], reduction="sum") / 8
        replayed_steps.append(batch.slots is not None)
        if batch.slots is not None and "derpp" in method:
            first, second = np.split(batch.slots, 2)
            loss += 0.3 * F.mse_loss(plain(inputs[buffer.ids[first]]), buffer.logits[first])
            loss += 0.5 * F.cross_entropy(plain(inputs[buffer.ids[second]]), labels[buffer.ids[second]])
        elif batch.slots is not None and method == "er":
            replayed = buffer.ids[batch.slots]
            logits = forward(plain, batch.ids, 8 + len(replayed))
            loss = F.cross_entropy(logits, labels[np.concatenate([stream, replayed])], reduction="sum")
            loss = loss / (8 + len(replayed))
        elif batch.slots is not None:
            assert len(set(batch.slots)) == min(8, buffer.size) == len(batch.slots)
            loss += F.cross_entropy(plain(inputs[buffer.ids[batch.slots]]), labels[buffer.ids[batch.slots]])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        outputs = train(batch)
        for name, tensor in training.trainer.learner.bench.model.state_dict().items():
            if tensor.is_floating_point():
                torch.testing.assert_close(tensor, plain.state_dict()[name], atol=2e-4, rtol=1e-3)
        return outputs

    step.train = checked
    finish(training)
    assert len(shortfalls) > 1
    steps = len(replayed_steps)
    assert sum(replayed_steps) == {"finetune": 0, "earl": steps // 2, "earl_derpp": steps // 2}.get(method, steps - 1)


def test_the_stream_mask_hides_only_seen_classes_that_are_absent():
    seen = np.array([True, False, False, False, False])
    masks = hidden_by_ace(np.array([1, 1, 2, 2, 0]), 2, seen)
    assert [np.flatnonzero(mask).tolist() for mask in masks] == [[0], [0, 1], [1, 2]]


def test_derpp_scores_include_distillation():
    logits, stored = torch.tensor([[0.0, 0.0]]), torch.tensor([[1.0, 3.0]])
    score = LogitAndLabelReplay(resolve({"method": "derpp"})).scores(logits, torch.tensor([1]), stored)
    assert score.item() == pytest.approx(0.3 * (1 + 9) / 2 + 0.5 * np.log(2))


def test_scores_use_clean_images_and_batch_statistics_and_move_nothing():
    training = start(backbone="convnet", augment=True, epochs=2, tasks=1, train_per_class=3, buffer_size=100)
    plain = build_classifier("convnet", (8, 8, 1), 10, seed=1)
    plain.load_state_dict(training.trainer.learner.bench.model.state_dict())
    before, step, moved = step_state(training), training.trainer.learner.step, []
    train = step.train
    step.train = lambda batch: (moved.append(not bit_equal(before, step_state(training))), train(batch))[1]
    next(training.epochs())

    ids = np.flatnonzero(training.trainer.learner.bench.labels >= 0)
    inputs = torch.tensor(digits().train.inputs[ids]).permute(0, 3, 1, 2) / 16
    losses = (
        F.cross_entropy(plain(inputs), torch.tensor(training.trainer.learner.bench.labels[ids]), reduction="none")
        .detach()
        .numpy()
    )
    buffer = training.trainer.learner.buffer
    assert moved == [False]
    assert sorted(buffer.ids) == sorted(ids[losses.argsort()[:8]])
    np.testing.assert_allclose(np.sort(buffer.scores), np.sort(losses)[:8], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "reference"),
    [
        (
            {"momentum": 0.9, "weight_decay": 0.01},
            lambda weights: torch.optim.SGD(weights, 0.1, 0.9, weight_decay=0.01),
        ),
        (
            {"optimizer": "adam", "weight_decay": 0.01},
            lambda weights: torch.optim.Adam(weights, 0.1, weight_decay=0.01),
        ),
        (
            {"optimizer": "adamw", "weight_decay": 0.1},
            lambda weights: torch.optim.AdamW(weights, 0.1, weight_decay=0.1),
        ),
    ],
)
def test_optimisers_equal_torchs_whatever_the_memory_layout(settings, reference):
    random = torch.Generator().manual_seed(0)
    theirs = torch.randn(4, 3, 2, 2, generator=random).requires_grad_()
    ours = theirs.detach().contiguous(memory_format=torch.channels_last).requires_grad_()
    optimizer, other = (
        StepOptimizer([ours], OptimizerOptions(**{"optimizer": "sgd", "lr": 0.1, **settings})),
        reference([theirs]),
    )
    for _ in range(5):
        theirs.grad = torch.randn(4, 3, 2, 2, generator=random)
        optimizer.step([theirs.grad.clone()])
        other.step()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-100],
        lambda content: b"not a checkpoint",
        lambda content: content[:20_000] + bytes(4096) + content[24_096:],
    ],
)
def test_a_damaged_checkpoint_costs_only_time_and_says_so(damage):
    training = start()
    next(training.epochs())
    posted = []
    result = execute(trial(), TrialAssets(digits()), CPU, damage(training.checkpoint()), posted.append)
    assert outcome(result) == outcome(run())
    assert "starts again, because its checkpoint cannot be used" in posted[0].text


def test_a_clipped_gradient_keeps_its_direction():
    weights = [torch.zeros(1), torch.zeros(1)]
    optimizer = StepOptimizer(weights, OptimizerOptions("sgd", 1.0, clip_norm=1.0))
    for gradients in ([3.0, 4.0], [0.1, 0.0]):
        optimizer.step(torch.tensor(gradients).split(1))
    torch.testing.assert_close(torch.cat(weights), torch.tensor([-0.7, -0.8]))


def test_methods_with_one_seed_share_weights_noise_order_and_crops():
    def history(method):
        training, batches = start(method=method, augment=True), []
        weights, train = step_state(training), training.trainer.learner.step.train

        def recorded(batch):
            streamed = len(batch.ids) - (0 if batch.slots is None else len(batch.slots))
            batches.append((batch.ids[:streamed].tolist(), batch.views[:streamed].tolist()))
            return train(batch)

        training.trainer.learner.step.train = recorded
        finish(training)
        return [tensor.tolist() for tensor in weights], training.trainer.learner.bench.labels.tolist(), batches

    assert history("earl") == history("derpp") == history("finetune")


def test_earl_is_er_ace_with_its_three_parts():
    parts = {"amnesia": True, "admission": "alpha", "eviction": "bifold"}
    assert outcome(run(method="er_ace", **parts)) == outcome(run(method="earl"))
    assert outcome(run(method="earl", amnesia=False, admission="all", eviction="reservoir")) == outcome(
        run(method="er_ace")
    )


@pytest.mark.slow
def test_earl_beats_er_ace_on_noisy_digits():
    full = {"epochs": 50, "train_per_class": None, "buffer_size": 100}
    earl, er_ace = mean_of_seeds(3, method="earl", **full), mean_of_seeds(3, method="er_ace", **full)
    assert earl["faa"] > er_ace["faa"] + 8
    assert earl["purity"] > 0.9 > 0.75 > er_ace["purity"]


def test_a_last_batch_of_one_sample_does_not_undo_an_epoch():
    # On this seed two tasks end in such a batch. With a full step for it, FAA was 42.
    assert run(noise_rate=0.2, seed=1, epochs=10, buffer_size=50, train_per_class=None).row["faa"] > 60


def test_without_noise_the_buffer_is_pure_and_no_loss_is_noisy():
    result = run(noise_rate=0)
    assert (result.row["purity"], result.row["realised_noise_rate"]) == (1, 0)
    assert set(result.details["epochs"]["loss_noisy"].to_pylist()) == {None}


def test_alpha_zero_admits_everything():
    by_alpha, all_admitted = outcome(run(alpha=0.0)), outcome(run(admission="all"))
    assert (set(by_alpha["epochs"].pop("alpha")), set(all_admitted["epochs"].pop("alpha"))) == ({0, None}, {None})
    assert by_alpha == all_admitted


@pytest.mark.parametrize("method", ["er_ace", "earl_derpp"])
def test_a_buffer_larger_than_the_data_holds_each_sample_once(method):
    held = run(method=method, admission="all", buffer_size=10**9).details["buffer"].to_pandas().query("task == 4")
    assert len(held) == held.sample_id.nunique() == 400


@pytest.mark.parametrize("backbone", ["mlp", "linear", "convnet", "resnet18"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_backbone_trains_through_a_ragged_batch_of_one(backbone, precision):
    result = run(backbone=backbone, precision=precision, tasks=1, epochs=1, train_per_class=1, batch_size=9, lr=0.001)
    assert (result.row["status"], result.row["precision_used"]) == ("finished", precision)


def test_resnet18_has_its_cifar_form():
    model = build_classifier("resnet18", (32, 32, 3), 10, seed=0)
    assert sum(parameter.numel() for parameter in model.parameters()) == 11_173_962
    assert model.features[:-2](torch.zeros(1, 3, 32, 32)).shape == (1, 512, 4, 4)


def test_a_task_that_noise_left_empty_is_still_tested():
    result = run(tasks=10, train_per_class=1, noise_rate=0.9, epochs=2)
    assert 0 in result.details["tasks"]["samples"].to_pylist()
    assert len(result.details["accuracy"]) == 55


def test_joint_is_tested_on_every_task_once():
    result = run(method="joint", noise_rate=0, epochs=40)
    accuracy = result.details["accuracy"].to_pandas()
    assert accuracy[["after_task", "task"]].to_numpy().tolist() == [[4, task] for task in range(5)]
    assert result.row["faa"] == pytest.approx(accuracy.accuracy.mean()) and result.row["faa"] > 85
    assert result.row["ff"] is None and result.row["purity"] is None
