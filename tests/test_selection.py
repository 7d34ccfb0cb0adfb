"""The evictions and the admission beyond EARL's own, against cases worked out by hand."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from earl_ray.learn.base import Epoch
from earl_ray.learn.batches import Batch
from earl_ray.parts.admission.auto_alpha import alpha_for
from earl_ray.parts.admission.rules import AdmitByMixture, admit_low_losses
from earl_ray.parts.eviction.by_class import even_quotas
from earl_ray.parts.eviction.reservoir import evict_high_loss
from earl_ray.parts.eviction.samplers import herd, pure_and_diverse, spread_by_uncertainty
from earl_ray.parts.mixtures import posterior_of_lower, posterior_of_upper_beta
from earl_ray.protocol.stream import Task
from tests.support.files import measurements, save
from tests.support.trials import begin, finish, mean_of_seeds, run, start
from tests.test_reservoir import new_buffer

RANDOM = np.random.default_rng


def test_lass_evicts_in_proportion_to_the_scaled_loss_whatever_the_task():
    buffer, random = new_buffer(3), RANDOM(0)
    for slot, score in enumerate([5.0, 2.0, 3.0]):
        buffer.put(slot, slot, slot % 2, score)
    counts = np.bincount([evict_high_loss(buffer, 1, random) for _ in range(4000)]) / 4000
    np.testing.assert_allclose(counts, [0.75, 0, 0.25], atol=0.02)


def test_even_quotas_equal_dropping_one_by_one_from_the_largest_class():
    random = RANDOM(0)
    for _ in range(200):
        sizes = random.integers(0, 9, 5) + np.array([2, 0, 0, 0, 0])
        total, left = random.integers(1, sizes.sum()), sizes.copy()
        while left.sum() > total:
            left[left.argmax()] -= 1
        shares = even_quotas(sizes, total, random)
        assert sorted(shares) == sorted(left) and (shares <= sizes).all()


def test_herding_takes_the_sample_that_best_keeps_the_mean():
    features = RANDOM(0).normal(1, 1, (12, 4))
    unit, chosen = features / np.linalg.norm(features, axis=1, keepdims=True), []
    for _ in range(6):
        others = set(range(12)) - set(chosen)
        chosen.append(min(others, key=lambda row: np.linalg.norm(unit.mean(0) - unit[[*chosen, row]].mean(0))))
    assert herd(features, 6).tolist() == chosen


def test_herding_fills_at_task_ends_and_earlier_classes_keep_the_head_of_their_list():
    result = run(method="er_ace", eviction="herding", tasks=2)
    first, second = (rows for _, rows in result.details["buffer"].to_pandas().groupby("task"))
    assert first.label.value_counts().tolist() == [8] * 5 and second.label.value_counts().tolist() == [4] * 10
    assert set(first.query("score < 4").sample_id) == set(second.query("label < 5").sample_id)


def test_rainbow_spreads_from_certain_to_uncertain():
    # Agreements of 1, 3, 2, 3, 1 and 2 of the three views.
    votes = np.array([[0, 0, 0, 1, 2, 1], [1, 0, 0, 1, 0, 2], [2, 0, 1, 1, 1, 2]])
    assert spread_by_uncertainty(votes, 3).tolist() == [1, 2, 0]


@pytest.mark.parametrize(
    ("diversity", "kept"), [(0.0, [0, 1, 2]), (1.0, [0, 2, 3]), (0.25, [0, 1, 2]), (0.5, [0, 2, 3])]
)
def test_puridiver_drops_by_loss_and_by_likeness(diversity, kept):
    # Standardised, the losses are -1.2, 0, -0.4 and 1.5, and the likenesses 0.4, 1.0, 0.4 and -1.7.
    features = np.array([[1, 0, 0], [1, 1, 0], [0, 1, 0], [0, 0, 1.0]])
    assert pure_and_diverse(np.array([0, 1.5, 1, 3.5]), features, diversity, 3).tolist() == kept


def test_the_mixtures_find_the_two_populations():
    values = np.concatenate([RANDOM(0).normal(1, 0.2, 60), RANDOM(1).normal(4, 0.5, 40)])
    assert (posterior_of_lower(values) > 0.5).tolist() == [True] * 60 + [False] * 40
    assert (posterior_of_upper_beta(values) > 0.5).tolist() == [False] * 60 + [True] * 40
    assert all(posterior_of_upper_beta(np.sort(RANDOM(seed).normal(size=50)))[-1] > 0.5 for seed in range(20))
    assert posterior_of_lower(np.ones(3)).tolist() == [1, 1, 1]
    step = SimpleNamespace(score_stream=lambda batch: torch.tensor(values[batch.ids // 2]))
    admission, batch = AdmitByMixture(start(admission="gmm").trainer.learner.bench, step), np.array([198, 0, 120, 118])
    admission.begin_epoch([Batch(ids) for ids in np.split(np.arange(100) * 2, 4)], None)
    assert (admission.count(batch), admission.select(batch, None).tolist()) == (2, [1, 3])


@pytest.mark.slow
@pytest.mark.parametrize("eviction", ["balanced", "herding", "rainbow", "puridiver"])
def test_admission_cleans_what_a_selection_chooses_from(eviction):
    plain, filtered = (
        mean_of_seeds(2, eviction=eviction, admission=each, epochs=20, train_per_class=100) for each in ("all", "alpha")
    )
    assert filtered["purity"] > 0.85 and (eviction == "puridiver" or filtered["purity"] > plain["purity"] + 0.05)


def test_derpp_stores_the_logits_of_what_a_selection_takes():
    training = start(method="derpp", eviction="herding", tasks=1)
    finish(training)
    buffer = training.trainer.learner.buffer
    np.testing.assert_allclose(
        buffer.logits,
        training.trainer.learner.bench.network.predict(training.trainer.learner.bench.inputs, buffer.ids),
        atol=1e-5,
    )


def test_puridiver_me_fills_its_buffer_in_the_first_epoch_only():
    for method, admitting in (("puridiver", [0, 1, 2, 3]), ("puridiver_me", [0])):
        epochs = run(method=method, tasks=1, consolidation_epochs=0).details["epochs"].to_pandas()
        assert epochs.epoch[epochs.admissions > 0].tolist() == admitting


def test_alpha_auto_rises_with_the_noise_and_is_no_number_in_the_row():
    assert alpha_for(np.array([0.1] * 7 + [0.7] * 3), classes=2) == pytest.approx(0.7)
    results = [run(alpha="auto", noise_rate=rate, epochs=20, train_per_class=None) for rate in (0, 0.2, 0.6)]
    alphas = [result.details["epochs"].to_pandas().alpha.median() for result in results]
    assert alphas[0] < 0.25 < alphas[1] < 0.5 < alphas[2]
    assert (results[0].row["alpha"], results[0].row["auto_alpha"]) == (None, True)


@pytest.mark.parametrize("method", ["earl", "earl_plus"])
def test_alpha_auto_holds_while_the_network_memorises(method):
    epochs = run(method=method, alpha="auto", epochs=250, tasks=1, train_per_class=15).details["epochs"].to_pandas()
    assert epochs.loss_noisy.iloc[-1] < 0.5
    assert epochs.alpha.dropna().iloc[-1] > 0.5


def test_alpha_auto_guesses_among_the_classes_that_the_mask_leaves():
    task, losses = Task(0, np.arange(100), np.arange(10), 1), np.array([0.1] * 7 + [np.log(50)] * 3)
    for given, expected in (({"method": "earl"}, 0.7), ({"method": "er", "admission": "alpha"}, 0.15)):
        alpha = admit_low_losses(start(alpha="auto", batch_size=32, **given).trainer.learner.bench, None)
        alpha.end_epoch(task, Epoch(0, 0, task.sample_ids, losses))
        assert alpha.alpha == pytest.approx(expected)


@pytest.mark.parametrize("given", [{"alpha": "auto"}, {"method": "earl_plus", "alpha": 0.99}])
def test_every_task_enters_the_buffer_with_batches_of_two(given):
    buffer = run(batch_size=2, epochs=2, train_per_class=10, **given).details["buffer"].to_pandas()
    assert buffer.label[buffer.task == 4].floordiv(2).nunique() == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    "given", [{"method": "earl_plus"}, {"method": "er", "eviction": "balanced"}, {"method": "gdumb"}], ids=str
)
def test_a_class_that_recurs_keeps_an_even_posterior_of_each_task(given, tmp_path):
    data = save(tmp_path / "t.csv", measurements(each=150).assign(task=np.arange(600) // 200).to_csv())
    training = begin(dataset="custom", data=str(data), buffer_size=48, epochs=6, **given)
    finish(training)
    learner = training.trainer.learner
    assert np.bincount(4 * learner.buffer.tasks + learner.bench.labels[learner.buffer.ids]).tolist() == [4] * 12
