"""slda and earl_plus."""

import numpy as np
import pytest
import torch
from scipy.stats import multivariate_normal

from earl_ray.backbones.gaussians import GaussianHead
from earl_ray.methods.earl_plus.learner import follow_drift
from tests.support.trials import bit_equal, finish, mean_of_seeds, run, start

RANDOM = np.random.default_rng(0)


def test_slda_is_the_discriminant_of_all_tasks_together():
    training = start(method="slda", backbone="linear", shrinkage=0.1)
    finish(training)
    bench = training.trainer.learner.bench
    ids = np.flatnonzero(bench.labels >= 0)
    features, labels = bench.network.embed(bench.inputs, ids).astype(float), bench.labels[ids]
    means = np.array([features[labels == label].mean(0) for label in range(10)])
    covariance = np.cov((features - means[labels]).T, bias=True)
    covariance = 0.9 * covariance + 0.1 * covariance.trace() / 64 * np.eye(64)
    expected = np.array([multivariate_normal(mean, covariance).logpdf(features) for mean in means]).T
    logits = bench.network.evaluate(training.trainer.learner.predictor, bench.inputs, ids)
    np.testing.assert_allclose(logits - logits[:, :1], expected - expected[:, :1], atol=1e-3)


def test_sldas_backbone_learns_on_the_first_task_only():
    training = start(method="slda", tasks=2, epochs=1)
    snapshots = [
        [each.clone() for each in training.trainer.learner.bench.model.features.parameters()] for _ in training.epochs()
    ]
    assert bit_equal(*snapshots) and not bit_equal(
        snapshots[0], start(method="slda").trainer.learner.bench.model.features.parameters()
    )


@pytest.mark.parametrize("at_once", [1, 32])
def test_a_class_that_comes_in_parts_gets_its_own_weighted_shape(at_once, monkeypatch):
    monkeypatch.setattr("earl_ray.backbones.gaussians._CLASSES_AT_ONCE", at_once)
    samples, trust = RANDOM.normal(size=(2, 30, 3)) * [[[1, 1, 1]], [[3, 1, 0.2]]] + 5, RANDOM.random((2, 30))
    head = GaussianHead(3, 2, rank=3).double()
    head.basis.copy_(torch.eye(3))
    for label in range(2):
        for part in (slice(0, 10), slice(10, 30)):
            head.add_to_class_covariance(label, torch.tensor(samples[label, part]), torch.tensor(trust[label, part]))
    head.fit_class_covariances(shrinkage=0, weight=0.5)
    scatters = [
        np.cov(own.T, aweights=weights, bias=True) * weights.sum() for own, weights in zip(samples, trust, strict=True)
    ]
    shared, point = sum(scatters) / trust.sum(), np.array([4.0, 5, 6])
    for label in range(2):
        mean, own = (
            np.average(samples[label], 0, trust[label]),
            (scatters[label] + 12 * shared) / (trust[label].sum() + 12),
        )
        expected = (multivariate_normal(mean, own).logpdf(point) - multivariate_normal(mean, shared).logpdf(point)) / 2
        assert head(torch.tensor(point[None]))[0, label].item() == pytest.approx(expected)


def test_gaussians_follow_an_affine_drift_seen_on_other_samples(monkeypatch):
    monkeypatch.setattr("earl_ray.methods.earl_plus.learner._DRIFT_RIDGE", 0)
    turn, shift, before, old_class = (RANDOM.normal(size=shape) for shape in ((3, 3), 3, (50, 3), (40, 3)))
    joint = np.hstack([before, before @ turn + shift - before])
    moments = old_class.mean(0)[None], np.cov(old_class.T), joint.mean(0), np.cov(joint.T)
    means, covariance = follow_drift(*map(torch.tensor, moments))
    np.testing.assert_allclose(means[0], (old_class @ turn + shift).mean(0))
    np.testing.assert_allclose(covariance, np.cov((old_class @ turn).T))


@pytest.mark.slow
def test_earl_plus_keeps_a_clean_even_buffer_and_beats_earl():
    full = {"epochs": 20, "train_per_class": None, "buffer_size": 100}
    plus, earl = (mean_of_seeds(5, method=method, **full) for method in ("earl_plus", "earl"))
    buffer = run(method="earl_plus", **full).details["buffer"].to_pandas()
    assert np.bincount(buffer.query("task == 4").label).tolist() == [10] * 10
    assert plus.purity > 0.9 and plus.faa > earl.faa + 3
