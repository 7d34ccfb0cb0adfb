import numpy as np
import pytest
import torch
import torch.nn.functional as F

from tests.support.trials import bit_equal, finish, run, start, state_of


@pytest.mark.parametrize("method", ["earl", "idividemix"])
def test_diagnostics_change_nothing_that_is_learnt(method):
    plain, watched = (
        start(method=method, backbone="convnet", tasks=2, epochs=2, train_per_class=10, diagnostics=on)
        for on in (False, True)
    )
    without, with_them = finish(plain).details, finish(watched).details
    assert bit_equal(state_of(plain), state_of(watched))
    assert without["tasks"]["lipschitz"].null_count == 2 and with_them["tasks"]["lipschitz"].null_count == 0
    assert without["epochs"]["buffer_loss_clean"].null_count == 4 > with_them["epochs"]["buffer_loss_clean"].null_count


def test_the_lipschitz_estimate_of_a_linear_model_is_its_largest_singular_value():
    training = start(backbone="linear", diagnostics=True, method="joint")
    estimate = finish(training).details["tasks"]["lipschitz"][0].as_py()
    largest = torch.linalg.matrix_norm(training.trainer.learner.bench.model.head.weight, 2).item()
    assert 0.93 * largest < estimate <= 1.001 * largest


def test_the_buffers_losses_are_taken_before_a_forgetting_epoch_is_undone():
    training = start(diagnostics=True, tasks=1, epochs=2, alpha=0.0)
    bench, train, logits = training.trainer.learner.bench, training.trainer.learner.step.train, []
    everything = bench.inputs.prepare(bench.inputs.fetch(np.arange(len(bench.labels))))
    training.trainer.learner.step.train = lambda batch: (train(batch), logits.append(bench.model(everything)))[0]
    next(training.epochs())
    noisy = [each for each in bench.buffer.ids if bench.labels[each] != training._dataset.truth[each]]
    expected = F.cross_entropy(logits[-1][noisy], torch.tensor(bench.labels[noisy])).item()
    assert training._records.tables["epochs"]["buffer_loss_noisy"] == [pytest.approx(expected, rel=1e-5)]


def test_the_second_split_time_is_the_epoch_after_which_a_label_never_returns():
    training = start(method="second_split", epochs=8)
    bench, history = training.trainer.learner.bench, []
    for _ in training.epochs():
        history.append(bench.network.predict(bench.inputs, np.arange(len(bench.labels))).argmax(1) == bench.labels)
    times = training.trainer.learner.forgetting_times
    watched = np.flatnonzero(times >= 0)
    expected = [min(time for time in range(6) if not any(each[row] for each in history[3 + time :])) for row in watched]
    assert len(watched) == 200 and times[watched].tolist() == expected and len(set(expected)) > 3


def test_wrong_labels_are_forgotten_sooner():
    row = run(method="second_split", epochs=60).row
    assert row["forgetting_time_noisy"] < row["forgetting_time_clean"] / 2
