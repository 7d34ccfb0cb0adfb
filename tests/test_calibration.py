import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from earl_ray.trust.calibration import calibrated, fit_calibration
from earl_ray.trust.checking import calibrated_on, marked_for_checking
from earl_ray.trust.suspects import ranked_labels
from tests.support.files import save
from tests.support.trials import begin, finish


def draw(priors, samples, noise, gap=2.5, seed=0):
    """Gaussian classes: their log-likelihoods, exact posteriors, true classes and noisy labels."""
    random, classes = np.random.default_rng(seed), len(priors)
    truth = random.choice(classes, samples, p=priors)
    evidence = gap * (gap * np.eye(classes)[truth] + random.normal(size=(samples, classes)))
    labels = np.where(random.random(samples) < noise, (truth + random.integers(1, classes, samples)) % classes, truth)
    return evidence, softmax(evidence + np.log(priors), 1), truth, labels


@pytest.mark.slow
@pytest.mark.parametrize("noise", [0, 0.3])
@pytest.mark.parametrize("scale", [0.01, 100])
def test_the_true_posterior_is_recovered_from_noisy_labels(noise, scale):
    evidence, posterior, _, labels = draw([0.2] * 5, 6000, noise)
    probabilities = calibrated(scale * evidence, fit_calibration(scale * evidence, labels, np.bincount(labels)))
    assert np.abs(probabilities - posterior).max(1).mean() < 0.025
    assert (probabilities.argmax(1) == evidence.argmax(1)).all()


@pytest.mark.parametrize(("gap", "priors", "right"), [(0, [0.25] * 4, 0.25), (0, [0.9, 0.1], 0.74), (9, [0.5] * 2, 1)])
def test_margins_that_say_nothing_of_errors_are_read_by_their_spread(gap, priors, right):
    """A model that has learnt nothing is not sure, and one that keeps the classes far apart is."""
    for seed in range(3):
        evidence, _, _, labels = draw(priors, 800, 0.2, gap, seed)
        scores = softmax(evidence + np.log(priors), 1) + np.random.default_rng(99).normal(0, 0.05, evidence.shape)
        confidences = calibrated(scores, fit_calibration(scores, labels, np.bincount(labels))).max(1)
        assert confidences.mean() == pytest.approx(right, abs=0.06)


@pytest.mark.slow
def test_a_model_that_takes_classes_for_equally_common_gets_their_frequencies():
    evidence, posterior, truth, labels = draw([0.98, 0.02], 8000, 0, gap=2)
    probabilities = calibrated(evidence, fit_calibration(evidence, labels, np.bincount(labels)))
    assert np.mean(evidence.argmax(1) == truth) < 0.95 < 0.98 < np.mean(probabilities.argmax(1) == truth)
    assert np.abs(probabilities - posterior).mean() < 0.005


def test_a_few_new_labels_hardly_move_a_calibration():
    evidence, _, _, labels = draw([0.5, 0.5], 2000, 0.1)
    earlier = fit_calibration(evidence, labels, np.bincount(labels))
    later = fit_calibration(evidence[:5], evidence[:5].argmin(1), np.bincount(labels), earlier, may_reorder=False)
    assert 0 < np.abs(calibrated(evidence, later) - calibrated(evidence, earlier)).max() < 0.01


def audit_of(evidence, labels, truth):
    names = np.array(list("abcd"))
    audit, bound = ranked_labels(evidence, ["typo", *names[labels[1:]]], names, None)
    assert audit.iloc[-1].label == "typo" and np.isnan(audit.iloc[-1].probability_wrong)
    audit = marked_for_checking(audit).assign(verified_label=lambda each: names[truth[each.sample_id]])
    return audit.assign(is_wrong=audit.verified_label != audit.label), bound


def by_probability(audit):
    """The mean probability and the share of wrong labels, in bins of at least 100 labels."""
    bins = audit.groupby(pd.cut(audit.probability_wrong, [-1, 0.1, 0.5, 0.9, 1]), observed=False)
    return bins[["probability_wrong", "is_wrong"]].mean()[bins.size() >= 100].to_numpy().T


def test_probability_wrong_is_the_share_of_randomly_flipped_labels():
    evidence, _, truth, labels = draw([0.25] * 4, 6000, 0.25)
    audit, bound = audit_of(evidence, labels, truth)
    claimed, actual = by_probability(audit)
    # It is cautious where the classes overlap, because some labels there might be guesses.
    assert (claimed > actual - 0.07).all() and (claimed < actual + 0.1).all()
    assert audit.probability_wrong.mean() == pytest.approx(0.25, abs=0.02)
    assert bound == pytest.approx(0.25, abs=0.02)


@pytest.mark.slow
def test_labels_that_people_guessed_are_not_called_right():
    evidence, posterior, truth, _ = draw([0.25] * 4, 6000, 0, gap=2)
    guesses = (np.random.default_rng(1).random((6000, 1)) > posterior.cumsum(1)).sum(1)
    audit, bound = audit_of(evidence, guesses, truth)
    assert bound < 0.02 and audit.is_wrong.mean() > 0.2
    assert audit.probability_wrong.mean() > 0.7 * audit.is_wrong.mean()
    assert audit.is_wrong[audit.probability_wrong < 0.1].mean() < 0.1


@pytest.mark.slow
@pytest.mark.parametrize("guessed_share", [0, 0.5, 1])
@pytest.mark.parametrize("top", [0, 300])
def test_checked_labels_calibrate_what_the_labels_alone_cannot_show(guessed_share, top):
    evidence, posterior, truth, _ = draw([0.25] * 4, 6000, 0, gap=2)
    random = np.random.default_rng(1)
    guesses = (random.random((6000, 1)) > posterior.cumsum(1)).sum(1)
    audit = audit_of(evidence, np.where(random.random(6000) < guessed_share, guesses, truth), truth)[0]
    is_checked = audit.random_check | (audit.index < top)
    audit = calibrated_on(audit.assign(verified_label=audit.verified_label.where(is_checked, "")), is_checked)
    assert audit.probability_wrong[:-1].is_monotonic_decreasing and np.isnan(audit.probability_wrong.iloc[-1])
    # That is about two standard errors of 200 checked labels.
    assert audit.probability_wrong.mean() == pytest.approx(audit.is_wrong.mean(), abs=0.05)
    assert audit.probability_wrong[:600].mean() == pytest.approx(audit.is_wrong[:600].mean(), abs=0.15)


@pytest.mark.slow
def test_a_network_that_memorises_its_labels_is_calibrated_on_others(tmp_path):
    evidence, _, truth, labels = draw([0.5, 0.5], 4500, 0.1, gap=1.5)
    rows = np.c_[evidence, np.random.default_rng(1).normal(size=(len(truth), 30))]
    table = pd.DataFrame(rows[:1500]).rename(columns="x{:02}".format).assign(label=labels[:1500])
    data = str(save(tmp_path / "t.csv", table.to_csv(index=False)))
    training = begin(dataset="custom", data=data, method="finetune", backbone="mlp", epochs=40, lr=0.1)
    finish(training)
    predictions, confidences = training.trainer.model().predict(rows[1500:])
    accuracy = np.mean(predictions == truth[1500:])
    assert softmax(training.trainer.model().logits(rows[1500:]), 1).max(1).mean() > accuracy + 0.12
    assert confidences.mean() == pytest.approx(accuracy, abs=0.08)


def test_copies_of_a_sample_do_not_vouch_for_it(tmp_path):
    random = np.random.default_rng(0)
    rows = random.normal(size=(600, 10))
    table = pd.DataFrame(rows[:300]).add_prefix("x").assign(label=random.integers(4, size=300))
    data = str(save(tmp_path / "t.csv", pd.concat([table] * 5).to_csv(index=False)))
    training = begin(dataset="custom", data=data, method="ridge", random_features=256, tasks=1)
    for _ in training.epochs():
        pass
    assert training.trainer.model().predict(rows[300:])[1].mean() < 0.4
