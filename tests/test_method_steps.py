"""Whole steps of the methods that are built from several losses, against the same steps written out plainly."""

from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import jensenshannon

from earl_ray.methods.idividemix import learner as idividemix
from earl_ray.parts import semisupervised as semi
from earl_ray.parts.consolidation import mixing, supervised
from tests.support.trials import start

RANDOM = np.random.default_rng


def begin(held=0, **settings):
    """One task of all ten digits, with `held` samples in the buffer."""
    training = start(tasks=1, augment=False, **settings)
    bench, task = training.trainer.learner.bench, training.tasks[0]
    bench.see(np.arange(10))
    for slot, sample_id in enumerate(RANDOM(0).permutation(task.sample_ids)[:held].tolist()):
        bench.buffer.put(slot, sample_id, 0, np.nan)
    return training.trainer.learner, bench, task


def unmixed(inputs, targets, *others):
    return inputs, targets


def assert_same_weights(model, expected):
    torch.testing.assert_close(model.state_dict(), expected.state_dict(), rtol=1e-4, atol=1e-6)


def descend(model, loss, lr):
    loss.backward()
    torch.optim.SGD(model.parameters(), lr).step()


def test_fit_is_sgd_on_the_buffer_under_warm_restarts():
    schedule = {"consolidation_epochs": 7, "consolidation_lr": 0.1, "consolidation_batch_size": 12}
    _, bench, task = begin(12, consolidation="fit", **schedule)
    expected, ids = deepcopy(bench.model), bench.buffer.ids
    optimizer = torch.optim.SGD(expected.parameters(), 0.1)
    restarts = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1, 2, 0.001)
    for _ in range(7):
        optimizer.zero_grad()
        F.cross_entropy(expected(bench.view(ids, None)), torch.tensor(bench.labels[ids])).backward()
        optimizer.step(), restarts.step()
    supervised.Fit(bench).end_task(task, RANDOM(0))
    assert_same_weights(bench.model, expected)


def test_mixmatch_keeps_trusted_labels_and_blends_the_others_with_a_sharp_guess(monkeypatch):
    _, bench, task = begin(
        4, consolidation="mixmatch", consolidation_epochs=1, consolidation_lr=0.1, unlabelled_weight=2
    )
    expected, ids, judged = deepcopy(bench.model), bench.buffer.ids, []
    monkeypatch.setattr(mixing, "mixup", unmixed)
    monkeypatch.setattr(
        mixing, "posterior_of_lower", lambda losses: judged.append(losses) or np.array([0.9, 0.5, 0.3, 0.0])
    )
    logits, labels = expected(bench.view(ids, None)), torch.tensor(bench.labels[ids])
    losses = F.cross_entropy(logits, labels, reduction="none")
    squared, trust = logits[2:].detach().softmax(1) ** 2, torch.tensor([[0.3], [0.0]])
    blended = trust * torch.eye(10)[labels[2:]] + (1 - trust) * squared / squared.sum(1, keepdim=True)
    descend(expected, losses[:2].mean() + 2 * (logits[2:] - blended).square().mean(), 0.1)
    mixing.MixMatch(bench).end_task(task, RANDOM(0))
    np.testing.assert_allclose(judged[0], losses.detach(), rtol=1e-5)
    assert_same_weights(bench.model, expected)


def test_idividemix_trains_each_network_on_the_others_division(monkeypatch):
    learner, bench, task = begin(method="idividemix", epochs=50, warmup_epochs=10, batch_size=400, lr=0.1)
    expected, ids = deepcopy(learner._models), np.sort(task.sample_ids)
    inputs, labels = bench.view(ids, None), torch.tensor(bench.labels[ids])

    def trust_in(losses):
        return np.where(losses < 2.3, 0.8, 0.1)

    monkeypatch.setattr(semi, "mixup", unmixed)
    monkeypatch.setattr(idividemix, "posterior_of_lower", trust_in)
    clean = [F.cross_entropy(model(inputs), labels, reduction="none") < 2.3 for model in expected]
    assert not torch.equal(*clean)
    for own, other in ((0, 1), (1, 0)):
        shares, kept = expected[own](inputs).softmax(1), clean[other]
        refined, guessed = 0.8 * torch.eye(10)[labels] + 0.2 * shares, (shares + expected[other](inputs).softmax(1)) / 2
        targets = F.normalize(torch.where(kept[:, None], refined, guessed).detach() ** 2, p=1)
        labelled = -(targets * shares.log())[kept].sum(1).mean()
        prior = (0.1 * (0.1 / shares.mean(0)).log()).sum()
        # Epoch 17 is 7.5 epochs into the ramp of 16.
        descend(expected[own], labelled + 25 * 7.5 / 16 * (shares - targets)[~kept].square().mean() + prior, 0.1)
    learner.run_epoch(task, 17, lambda source: RANDOM(0))
    for model, plain in zip(learner._models, expected, strict=True):
        assert_same_weights(model, plain)


def test_cnll_splits_at_the_mean_divergence_and_replays_the_surest(monkeypatch):
    # Each of the five buffers holds the whole task, so there is one round.
    learner, bench, task = begin(method="cnll", buffer_size=2000, warmup_epochs=0, finetune_epochs=1, batch_size=400)
    ids = task.sample_ids
    shares = bench.model(bench.view(ids, None)).detach().double().softmax(1).numpy()
    divergences = jensenshannon(shares, np.eye(10)[bench.labels[ids]], axis=1) ** 2
    ranked, count = ids[divergences.argsort()].tolist(), (divergences <= divergences.mean()).sum()
    learner.run_epoch(task, 0, lambda source: RANDOM(0))
    held = [set(each.ids.tolist()) for each in (learner._clean, learner._noisy, learner.buffer, learner._noisy_replay)]
    assert held == [set(ranked[:count]), set(ranked[count:]), set(ranked[:20]), set(ranked[count : count + 40])]

    steps, loss = [], semi.dividemix_loss
    monkeypatch.setattr(semi, "dividemix_loss", lambda *given: steps.append(given) or loss(*given))
    learner.end_task(task, RANDOM(0))
    [(_, _, (labelled, trust, unlabelled), weight, _)] = steps
    assert set(labelled.tolist()) == held[0] and (trust == 1).all() and weight == pytest.approx(3 * 0.5 / 16)
    assert set(unlabelled.tolist()) <= held[1] and len(unlabelled) == min(count, len(ids) - count)
    assert [each.size for each in (learner._clean, learner._noisy, learner.buffer)] == [0, 0, 20]
