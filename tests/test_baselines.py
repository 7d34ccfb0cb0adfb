"""Each standard baseline's defining computation, against its paper's formula under autograd or another solver."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.optimize import minimize
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.preprocessing import normalize

from earl_ray.errors import InputError
from earl_ray.learn.batches import Batch
from earl_ray.learn.label_gradients import LabelGradients
from earl_ray.learn.network import Network
from earl_ray.methods.bic.learner import fit_correction
from earl_ray.methods.gem.projections import solve_dual
from earl_ray.randomness import Source, generator
from earl_ray.settings.resolve import resolve
from tests.support.trials import finish, start

LR = 0.1
TINY = {"epochs": 2, "train_per_class": 12, "batch_size": 8, "buffer_size": 30, "lr": LR, "weight_decay": 0.0}


@pytest.fixture(params=["dense", "autograd"])
def either_step(request, monkeypatch):
    if request.param == "autograd":
        monkeypatch.setattr(Network, "dense_stack", lambda network: None)


def flat(tensors):
    return torch.cat([each.detach().flatten() for each in tensors])


def gradient_of(loss, model):
    return flat(torch.autograd.grad(loss, list(model.parameters())))


def samples(bench, ids):
    return bench.inputs.prepare(bench.inputs.fetch(ids)), torch.from_numpy(bench.labels[ids])


def label_gradient(bench, model, ids):
    inputs, labels = samples(bench, ids)
    return gradient_of(F.cross_entropy(model(inputs), labels), model)


class InThirdTask:
    """A trial after the first epoch of its third task, with the model that the second task ended with."""

    def __init__(self, **settings):
        self.training = start(**{**TINY, **settings})
        self.learner = self.training.trainer.learner
        self.bench, epochs = self.learner.bench, self.training.epochs()
        for _ in range(4):
            next(epochs)
        self.previous, self.previous_predictor = copy.deepcopy(self.bench.model), copy.deepcopy(self.bench.predictor)
        next(epochs)
        self.model, self.task = copy.deepcopy(self.bench.model), self.training.tasks[2]

    def step(self, slots=None, stream=0):
        """The inputs and labels of one more step, and the gradient that it went along."""
        self.bench.model.load_state_dict(self.model.state_dict())
        batch = self.learner.stream.epoch(self.task, generator(0, Source.METHOD, stream))[1][0]
        self.ids = batch.ids if slots is None else np.concatenate([batch.ids, self.bench.buffer.ids[slots]])
        self.learner.step.train(Batch(self.ids, None, batch.mask, slots))
        return *samples(self.bench, self.ids), (
            flat(self.model.parameters()) - flat(self.bench.model.parameters())
        ) / LR


def assert_close(found, expected):
    assert expected.abs().max() > 1e-3
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-3)


def distillation(new, old, temperature):
    """As the LwF paper writes it: powers of the probabilities, normalised again."""
    softened = [F.normalize(each.softmax(1) ** (1 / temperature), p=1) for each in (new, old.detach())]
    return -(softened[1] * softened[0].log()).sum(1).mean()


def test_lwf_distils_the_old_classes_beside_the_labels_of_those_seen(either_step):
    trial = InThirdTask(method="lwf", lwf_alpha=0.7, lwf_temperature=3)
    inputs, labels, found = trial.step()
    logits = trial.model(inputs)
    loss = F.cross_entropy(logits[:, :6], labels) + 0.7 * distillation(logits[:, :4], trial.previous(inputs)[:, :4], 3)
    assert_close(found, gradient_of(loss, trial.model))


def test_lwf_first_warms_up_only_the_new_classes_outputs():
    trial = InThirdTask(method="lwf")
    bench, task = trial.bench, trial.training.tasks[3]
    bench.old_classes, before = bench.classes, trial.model
    bench.loss_terms.begin_task(task, generator(0, Source.TASK_START))
    assert torch.equal(flat(bench.model.features.parameters()), flat(before.features.parameters()))
    assert (bench.model.head.weight != before.head.weight).any(1).nonzero().flatten().tolist() == [6, 7]
    inputs, labels = samples(bench, task.sample_ids)
    after, before = (F.cross_entropy(model(inputs)[:, 6:8], labels - 6) for model in (bench.model, before))
    assert after < before


def test_icarl_takes_old_classes_targets_from_the_previous_model(either_step):
    trial = InThirdTask(method="icarl")
    inputs, labels, found = trial.step(np.arange(3))
    targets = torch.cat([trial.previous(inputs)[:, :4].sigmoid().detach(), F.one_hot(labels, 10)[:, 4:6]], 1)
    loss = F.binary_cross_entropy(trial.model(inputs)[:, :6].sigmoid(), targets)
    assert_close(found, gradient_of(loss, trial.model))


def test_icarl_replays_each_entry_once_an_epoch_spread_over_its_steps():
    trial = InThirdTask(method="icarl")
    draws = trial.learner.stream.replay_draws(60, generator(0, Source.METHOD))
    shares = [draws.appended_to(Batch(np.zeros(1, int))).ids[1:] for _ in range(60)]
    assert sorted(np.concatenate(shares)) == sorted(trial.bench.buffer.ids)
    assert [len(each) for each in shares] == [0, 1] * 30


@pytest.mark.parametrize(
    "given", [{"method": "icarl"}, {"method": "gdumb", "predict_by": "buffer_means"}, {"method": "ncm"}], ids=str
)
def test_the_nearest_mean_is_by_the_cosine_to_the_mean_of_unit_features(given):
    training = start(**{**TINY, "consolidation_epochs": 2, "noise_rate": 0.0, **given})
    finish(training)
    bench = training.trainer.learner.bench
    every = np.flatnonzero(bench.labels >= 0)
    ids = every if given["method"] == "ncm" else bench.buffer.ids
    unit = normalize(bench.network.embed(bench.inputs, ids))
    means = [unit[bench.labels[ids] == label].mean(0) for label in range(10)]
    expected = 16 * cosine_similarity(bench.network.embed(bench.inputs, every), means)
    np.testing.assert_allclose(bench.network.evaluate(bench.predictor, bench.inputs, every), expected, atol=1e-4)


def test_anytime_tests_take_the_buffers_means_anew():
    result = finish(start(**{**TINY, "method": "er", "noise_rate": 0.0}, predict_by="buffer_means", anytime_every=24))
    # This test falls before the first task's end, where no mean would exist yet.
    assert result.details["anytime"]["accuracy"][0].as_py() > 90


def test_bic_weighs_distillation_of_the_corrected_model_by_the_share_of_old_classes(either_step):
    trial = InThirdTask(method="bic")
    assert (trial.previous_predictor.head.scale != 1).nonzero().flatten().tolist() == [2, 3]
    inputs, labels, found = trial.step(np.arange(3))
    logits = trial.model(inputs)
    distilled = distillation(logits[:, :4], trial.previous_predictor(inputs)[:, :4], 2)
    assert_close(found, gradient_of(4 / 6 * distilled + 2 / 6 * F.cross_entropy(logits[:, :6], labels), trial.model))


def test_bic_never_trains_on_the_balanced_samples_that_it_holds_out(monkeypatch):
    trial = InThirdTask(method="bic", bic_held_out=0.25)
    held_out, trained, train = np.flatnonzero(trial.learner.is_held_out), [], trial.learner.step.train
    assert np.bincount(trial.bench.labels[held_out]).tolist() == [2] * 6
    others = np.setdiff1d(np.concatenate([trial.task.sample_ids, trial.bench.buffer.ids]), held_out)
    monkeypatch.setattr(trial.learner.step, "train", lambda batch: (trained.extend(batch.ids), train(batch))[1])
    next(trial.training.epochs())
    assert sorted(trained) == others.tolist()


def test_bics_correction_undoes_a_known_bias():
    random, is_new = np.random.default_rng(0), np.arange(6) >= 4
    logits = 2 * random.standard_normal((20_000, 6))
    # The largest of logits plus Gumbel noise is a draw from their softmax.
    targets = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_correction(np.where(is_new, 2 * logits + 3, logits), targets, is_new) == pytest.approx((0.5, -1.5), 0.05)


def fisher_by_single_samples(bench, model, ids):
    squares = []
    for each in ids:
        inputs, labels = samples(bench, np.array([each]))
        probability = model(inputs).softmax(1)[0, labels[0]]
        squares.append(probability.detach() * gradient_of(probability.log(), model) ** 2)
    return torch.stack(squares).mean(0)


def test_ewc_penalises_by_a_decaying_sum_of_fisher_informations(either_step):
    first = start(**TINY, method="ewc", ewc_lambda=20, ewc_gamma=0.5)
    epochs = first.epochs()
    next(epochs), next(epochs)
    trial = InThirdTask(method="ewc", ewc_lambda=20, ewc_gamma=0.5)
    fishers = [
        fisher_by_single_samples(trial.bench, model, task.sample_ids)
        for model, task in zip((first.trainer.learner.bench.model, trial.previous), first.tasks, strict=False)
    ]
    inputs, labels, found = trial.step()
    moved = torch.cat([each.flatten() for each in trial.model.parameters()]) - flat(trial.previous.parameters())
    penalty = 20 * ((0.5 * fishers[0] + fishers[1]) * moved**2).sum()
    of_labels = gradient_of(F.cross_entropy(trial.model(inputs), labels), trial.model)
    assert_close(found - of_labels, gradient_of(penalty, trial.model))


def test_si_follows_the_path_integral_of_its_paper(either_step):
    training = start(**{**TINY, "epochs": 1}, method="si", si_c=2, si_xi=0.01)
    bench = training.trainer.learner.bench
    model, importance = copy.deepcopy(bench.model), 0
    finish(training)
    for task in training.tasks:
        anchor, contribution = flat(model.parameters()), 0
        order = generator(0, Source.STREAM_ORDER, task.index, 0).permutation(task.sample_ids)
        for ids in np.split(order, range(8, len(order), 8)):
            weights, gradient = flat(model.parameters()), label_gradient(bench, model, ids) * len(ids) / 8
            change = -LR * (gradient + 2 * 2 * importance * (weights - anchor)).clamp(-1, 1)
            torch.nn.utils.vector_to_parameters(weights + change, model.parameters())
            contribution = contribution - gradient * change
        importance = importance + contribution / ((flat(model.parameters()) - anchor) ** 2 + 0.01)
    assert_close(flat(bench.model.parameters()), flat(model.parameters()))


def test_gem_steps_along_the_nearest_gradient_that_opposes_no_earlier_task(either_step):
    trial = InThirdTask(method="gem", gem_gamma=0, noise_rate=0.0)
    buffer = trial.bench.buffer
    assert np.bincount(buffer.tasks).tolist() == [6, 6]
    of_tasks = torch.stack([label_gradient(trial.bench, trial.model, buffer.ids[buffer.tasks == k]) for k in (0, 1)])
    found = trial.step()[2]
    plain = label_gradient(trial.bench, trial.model, trial.ids)
    assert (of_tasks @ plain).min() < -0.05
    # The primal problem, in an orthonormal basis of the only directions that matter.
    basis, tasks = (each.double().numpy() for each in torch.linalg.qr(of_tasks.T))
    constraint = {"type": "ineq", "fun": lambda change: tasks.T @ change + (of_tasks @ plain).numpy()}
    change = minimize(lambda change: change @ change, np.zeros(2), constraints=constraint, tol=1e-12).x
    torch.testing.assert_close(found, plain + torch.from_numpy(basis @ change).float(), atol=1e-4, rtol=1e-2)


def test_gems_margin_is_a_lower_bound_on_each_tasks_share():
    # Orthogonal tasks decouple: each share is the larger of the margin and what cancels its opposition.
    shares = solve_dual(np.diag([2.0, 4.0, 1.0]), np.array([-6.0, -1.0, 5.0]), margin=0.5)
    assert shares == pytest.approx([3, 0.5, 0.5], rel=1e-3)


@pytest.mark.parametrize("sizes", [[4, 4, 4], [2, 7, 3]])
def test_the_gradients_of_groups_are_those_of_each_alone(sizes, either_step):
    bench = start(**TINY).trainer.learner.bench
    ids = np.flatnonzero(bench.labels >= 0)[:12]
    expected = [label_gradient(bench, bench.model, group) for group in np.split(ids, np.cumsum(sizes)[:-1])]
    assert_close(LabelGradients(bench).of_groups(*samples(bench, ids), sizes), torch.stack(expected))


def test_agem_removes_only_the_part_of_a_gradient_that_opposes_the_buffers(either_step):
    # The buffer then has fewer entries than a batch, so each draw takes all.
    trial = InThirdTask(method="agem", buffer_size=20, noise_rate=0.0)
    reference = label_gradient(trial.bench, trial.model, trial.bench.buffer.ids)
    found = trial.step()[2]
    plain = label_gradient(trial.bench, trial.model, trial.ids)
    assert plain @ reference < -0.05
    assert_close(found, plain - (plain @ reference) / (reference @ reference) * reference)

    trial.bench.model.load_state_dict(trial.model.state_dict())
    trial.learner.step.train(Batch(trial.bench.buffer.ids))
    assert_close((flat(trial.model.parameters()) - flat(trial.bench.model.parameters())) / LR, reference)


def test_der_matches_stored_logits_and_no_labels(either_step):
    trial = InThirdTask(method="der", der_alpha=0.8)
    inputs, labels, found = trial.step(np.arange(5))
    logits = trial.model(inputs)
    loss = F.cross_entropy(logits[:8], labels[:8]) + 0.8 * ((logits[8:] - trial.bench.buffer.logits[:5]) ** 2).mean()
    assert_close(found, gradient_of(loss, trial.model))


@pytest.mark.parametrize("method", ["icarl", "bic", "gem", "agem", "der"])
def test_earls_parts_purify_the_buffer_of_each_rehearsal_method(method):
    common = {"method": method, "epochs": 6, "tasks": 2, "lr": 1.0 if method == "icarl" else 0.2, "buffer_size": 100}
    plain = finish(start(**common, eviction="reservoir")).row
    with_earl = finish(start(**common, amnesia=True, admission="alpha", eviction="bifold")).row
    assert with_earl["purity"] > plain["purity"] + 0.1


@pytest.mark.parametrize("method", ["lwf", "ewc", "si", "gem", "agem", "der", "ncm"])
def test_a_baseline_learns_where_every_task_has_all_classes(method):
    given = {"scenario": "permuted", "tasks": 2, "epochs": 4, "noise_rate": 0.0, "lr": 0.2}
    assert finish(start(method=method, **given)).row["faa"] > 40


@pytest.mark.parametrize(
    ("given", "reason"),
    [
        ({"method": "icarl", "scenario": "permuted"}, "under scenario: permuted the classes recur"),
        ({"method": "bic", "blur": 0.1}, "under blur the classes recur"),
        ({"method": "earl_plus", "predict_by": "buffer_means"}, "head of its own"),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(given, reason):
    with pytest.raises(InputError, match=reason):
        resolve(given)
