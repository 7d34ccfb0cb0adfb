"""Each rival's defining computation, against values worked out another way."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.spatial.distance import jensenshannon

import earl_ray
from earl_ray.learn import augment, schedules
from earl_ray.methods.cltr import learner as cltr
from earl_ray.methods.cnll import learner as cnll
from earl_ray.methods.slca import alignment as slca
from earl_ray.methods.spr import learner as spr
from earl_ray.parts import contrastive
from earl_ray.parts import semisupervised as semi
from earl_ray.parts.consolidation import mixing, relabelling, supervised
from earl_ray.settings.resolve import resolve
from tests.support.trials import finish, mean_of_seeds, start

RANDOM, T = np.random.default_rng, torch.tensor
EMBEDDINGS = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))


def relation(embeddings, row, column, temperature):
    """The share of `column` among all but `row`, one pair at a time."""

    def weight(other):
        return math.exp(F.cosine_similarity(embeddings[row], embeddings[other], dim=0) / temperature)

    return weight(column) / sum(weight(other) for other in range(len(embeddings)) if other != row)


def test_simclr_loss():
    expected = np.mean([-math.log(relation(EMBEDDINGS, row, (row + 3) % 6, 0.5)) for row in range(6)])
    assert contrastive.simclr_loss(EMBEDDINGS, 0.5).item() == pytest.approx(expected, rel=1e-5)


def test_co2l_anchors_only_the_current_task_and_distils_relations():
    # The first two samples share a label, and the third is from a past task.
    anchors = [0, 1, 3, 4]
    pulls = [
        -math.log(relation(EMBEDDINGS, row, other, 0.5)) / 3 for row in anchors for other in anchors if other != row
    ]
    loss = contrastive.asymmetric_supcon_loss(EMBEDDINGS, T([1, 1, 0]), T([True, True, False]), 0.5)
    assert loss.item() == pytest.approx(sum(pulls) / 6, rel=1e-5)
    past, pairs = EMBEDDINGS.flip(0), [(row, other) for row in range(6) for other in range(6) if other != row]
    expected = -sum(relation(past, *pair, 0.1) * math.log(relation(EMBEDDINGS, *pair, 0.2)) for pair in pairs) / 6
    assert contrastive.relation_distillation(EMBEDDINGS, past, 0.2, 0.1).item() == pytest.approx(expected, rel=1e-5)


def test_spr_finds_the_centre_of_a_star_and_doubts_outliers():
    star = np.zeros((5, 5))
    star[0, 1:] = star[1:, 0] = 1
    np.testing.assert_allclose(spr.centrality(star), np.sqrt([1 / 2, 1 / 8, 1 / 8, 1 / 8, 1 / 8]))
    embeddings = RANDOM(0).normal(size=(50, 16)) + 8 * np.eye(16)[0] * (np.arange(50) < 30)[:, None]
    shares = spr.probability_clean(embeddings, 5, RANDOM(1))
    assert shares[:30].mean() > 0.9 > 0.2 > shares[30:].mean()


def test_spr_drops_the_most_doubted_of_the_largest_class():
    learner = start(method="spr", buffer_size=6, noise_rate=0, train_per_class=None).trainer.learner
    zeros, ones = (np.flatnonzero(learner.bench.labels == label)[:3].tolist() for label in (0, 1))
    offers = [(zeros[0], 0.1), (zeros[1], 0.3), (ones[0], 0.9), (zeros[2], 0.4), (ones[1], 0.2)]
    assert [learner._keep(sample_id, 0, doubt) for sample_id, doubt in offers] == [True, True, True, False, True]
    assert learner.buffer.ids.tolist() == [zeros[0], zeros[1], ones[1]]


def test_cnll_divergence_is_jensen_shannons():
    shares = np.array([[0.7, 0.2, 0.1], [0.0, 1.0, 0.0]])
    expected = [jensenshannon(shares[0], [1, 0, 0]) ** 2, math.log(2)]
    np.testing.assert_allclose(cnll.divergence_from_label(shares, np.array([0, 2])), expected)


def test_cltr_trades_its_two_penalties_by_the_pilots_accuracy():
    assert cltr.progress([20, 50, 60]).tolist() == [0, 0.75, 1]
    moved, noisy = [T([3.0]), T([[4.0]])], [T([5.0, 12.0])]
    assert cltr.penalty(moved, noisy, 0.75, 0.01, 1).item() == pytest.approx(0.75 / 100 * 5 + 0.25 * 13)


def test_cltr_trains_the_sum_of_both_weight_sets():
    training = start(method="cltr", backbone="linear", tasks=1, epochs=1, batch_size=400)
    bench, noisy = training.trainer.learner.bench, training.trainer.learner._noisy
    weight, bias = (
        getattr(bench.model.head, name).detach() + noisy[f"head.{name}"].detach() for name in ("weight", "bias")
    )
    ids = np.flatnonzero(bench.labels >= 0)
    expected = F.cross_entropy(bench.view(ids, None).flatten(1) @ weight.T + bias, T(bench.labels[ids]))
    assert next(training.trainer.learner.learn(training.tasks[0])).losses.mean() == pytest.approx(
        expected.item(), rel=1e-5
    )


def test_coteaching_trains_each_on_the_others_small_losses():
    taught = supervised.teach_each_other(T([1.0, 2, 3, 10]), T([9.0, 7, 1, 3]), drop=0.5)
    assert [loss.item() for loss in taught] == [(3 + 10) / 2, (9 + 7) / 2]


def test_the_pieces_of_mixmatch():
    torch.testing.assert_close(semi.sharpen(T([[0.6, 0.4]]), 0.5), T([[36 / 52, 16 / 52]]))
    torch.testing.assert_close(semi.refine(T([[1.0, 0]]), T([0.25]), T([[0.2, 0.8]])), T([[0.4, 0.6]]))
    logits, targets = T([[0.8, 0.2], [0.5, 0.5]]).log(), T([[0.75, 0.25], [0.9, 0.1]])
    labelled = -0.75 * math.log(0.8) - 0.25 * math.log(0.2)
    assert semi.mixed_loss(logits, targets, 1, 25).item() == pytest.approx(labelled + 25 * 0.4**2)
    of_logits = ((math.log(0.5) - 0.9) ** 2 + (math.log(0.5) - 0.1) ** 2) / 2
    assert mixing.mixmatch_loss(logits, targets, 1, 0.01).item() == pytest.approx(labelled + 0.01 * of_logits)
    assert semi.uniform_prior_penalty(logits).item() == pytest.approx(
        0.5 * math.log(0.5 / 0.65) + 0.5 * math.log(0.5 / 0.35)
    )


def test_dividemix_refines_with_one_network_and_guesses_with_both(monkeypatch):
    bench = start(method="idividemix", tasks=1).trainer.learner.bench
    bench.see(np.arange(10))
    models, ids = [bench.model, bench.new_model(RANDOM(0))], np.flatnonzero(bench.labels >= 0)[:2]
    monkeypatch.setattr(semi, "mixup", lambda inputs, targets, *others: (inputs, targets))
    own, other = (model(bench.view(ids, None)).softmax(1).detach() for model in models)
    refined, guessed = 0.7 * torch.eye(10)[bench.labels[ids[0]]] + 0.3 * own[0], (own[1] + other[1]) / 2
    refined, guessed = refined**2 / (refined**2).sum(), guessed**2 / (guessed**2).sum()
    expected = (
        -(refined * own[0].log()).sum()
        + 5 * (own[1] - guessed).square().mean()
        + (0.1 * (0.1 / own.mean(0)).log()).sum()
    )
    torch.testing.assert_close(
        semi.dividemix_loss(bench, models, semi.Division(ids[:1], np.array([0.7]), ids[1:]), 5, None), expected
    )


def test_puridivers_three_parts_and_their_loss():
    trust, uncertainty = np.array([0.9, 0.1, 0.2, 0.3, 0.0, 0.6]), np.array([0.9, 0.8, 0.01, 0.02, 0.7, 0.0])
    assert [part.tolist() for part in relabelling.split_three_ways(trust, uncertainty)] == [[0, 5], [2, 3], [1, 4]]
    clean, relabelled = T([[0.8, 0.2], [0.5, 0.5]]).log(), T([[0.1, 0.9]]).log()
    loss = relabelling.three_way_loss(clean, torch.eye(2), relabelled, T([[0.5, 0.5]]), T([[1.0, 2]]), T([[1.0, 4]]))
    assert loss.item() == pytest.approx((-math.log(0.8 * 0.5) - 0.5 * math.log(0.1 * 0.9) + 2) / 4)


def test_the_buffer_schedule_is_torchs_warm_restarts_and_always_ends_low():
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
    schedule, expected = torch.optim.lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 1, 2, 0.01), []
    for _ in range(255):
        expected += schedule.get_last_lr()
        optimizer.step(), schedule.step()
    np.testing.assert_allclose(schedules.warm_restarts(255), expected)
    assert len(schedules.warm_restarts(51)) == 51 and schedules.warm_restarts(51)[-1] < 0.02


def test_mixed_targets_follow_the_mixed_pixels():
    images, targets = torch.arange(9.0)[:, None, None, None].expand(9, 3, 8, 8), torch.eye(9)
    for seed in range(5):
        for mixed, shares in (
            augment.cutmix(images, targets, RANDOM(seed)),
            augment.mixup(images, targets, 4, RANDOM(seed)),
        ):
            torch.testing.assert_close(mixed.mean((1, 2, 3)), shares @ torch.arange(9.0))
        assert (shares.diagonal() >= 0.5).all() and not torch.equal(mixed, images)


def test_gdumb_learns_from_a_balanced_buffer_and_from_nothing_else():
    trainings = [start(method="gdumb", tasks=2, buffer_size=20) for _ in range(2)]
    for training in trainings:
        while next(training.epochs()) < 0.5:
            pass
    trainings[1].trainer.learner.bench.model.head.weight.detach().fill_(7)
    first, second = (finish(training) for training in trainings)
    assert first.row["faa"] == second.row["faa"]
    assert np.bincount(first.details["buffer"].to_pandas().query("task == 1").label).tolist() == [2] * 10


@pytest.mark.slow
def test_fitting_the_buffer_learns_what_two_epochs_could_not():
    plain, fitted = (
        mean_of_seeds(4, method="er", noise_rate=0, epochs=2, consolidation=each, consolidation_epochs=63).faa
        for each in ("none", "fit")
    )
    assert fitted > 70 and fitted > plain + 20


def test_slca_normalises_logits_by_task():
    logits = T([[3.0, 4.0, 1.0]])
    expected = F.cross_entropy(logits / ((5 + 1) / 2) / 0.1, T([0]))
    torch.testing.assert_close(slca.normalised_loss(logits, T([0]), T([0, 0, 1]), 0.1), expected)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (
            {"dataset": "cifar100", "method": "puridiver"},
            {"consolidation_epochs": 255, "warmup_epochs": 30, "amnesia": None},
        ),
        ({"dataset": "food101n", "consolidation": "fit"}, {"consolidation_epochs": 255, "consolidation_lr": 0.03}),
        ({"epochs": 5, "consolidation": "mixmatch"}, {"consolidation_epochs": 26, "unlabelled_weight": 0.01}),
        ({"dataset": "cifar10", "method": "spr"}, {"spr_expert_epochs": 4000, "optimizer": "adam", "eviction": None}),
        ({"method": "spr", "epochs": 1, "spr_base_epochs": 7}, {"spr_expert_epochs": 80, "spr_base_epochs": 7}),
        ({"method": "earl_slca", "consolidation": "mixmatch"}, {"temperature": 0.5, "slca_temperature": 0.1}),
        (
            {"method": "gdumb", "lr": 0.2, "epochs": 1, "consolidation": "dividemix"},
            {"consolidation_lr": 0.2, "warmup_epochs": 2},
        ),
        ({"consolidation": "coteaching", "noise_rate": 0.4}, {"coteaching_drop": 0.4, "consolidation_lr": 0.005}),
        ({"dataset": "cifar10", "method": "gdumb"}, {"consolidation_lr": 0.05, "consolidation_momentum": 0.9}),
        ({"dataset": "isic", "method": "l2p"}, {"buffer_size": 0, "admission": None, "lr": 0.03 / 8}),
        ({"dataset": "isic", "method": "earl_slca"}, {"buffer_size": 500, "alpha": 0.75, "freeze": None}),
        ({"method": "er", "spr_graphs": 3, "consolidation_lr": 1.0}, {"spr_graphs": None, "consolidation_lr": None}),
    ],
)
def test_defaults_follow_the_method_and_the_schedule(given, expected):
    assert {name: resolve(given).flat().get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"method": "spr", "workers": 2}, "runs on one worker"),
        ({"method": "cnll", "dataset": "glue_nli"}, "cannot take text"),
        ({"method": "cnll", "buffer_size": 5}, "needs at least 10"),
        ({"method": "co2l", "backbone": "linear"}, "learns features"),
        ({"method": "l2p", "backbone": "mlp"}, "adapts a pretrained network"),
        ({"method": "earl_l2p", "buffer_size": 0}, "needs at least 1"),
        ({"method": "gdumb", "consolidation": "none"}, "would learn nothing"),
        ({"consolidation": "mixmatch", "dataset": "glue_nli"}, "text needs freeze"),
    ],
)
def test_what_a_method_cannot_do_is_refused_with_the_reason(given, message):
    with pytest.raises(earl_ray.InputError, match=message):
        resolve(given)
