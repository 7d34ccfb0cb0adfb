"""`memory_mb`, against sizes worked out by hand."""

import pytest

from tests.support.trials import begin, digits, finish, run

FLOAT = 4
# 64 pixels, two hidden layers of 100, and 10 classes.
MLP = FLOAT * ((64 + 1) * 100 + (100 + 1) * 100 + (100 + 1) * 10)
# A mean and a scale for the pixels, and a flag for each class that the loop has seen.
SMALL_STATE = 2 * FLOAT + 10
# Its pixels, and the buffer's three numbers for it.
ENTRY = 64 + 3 * 8


def stored_bytes(**settings):
    return round(run(epochs=1, **settings).row["memory_mb"] * 10**6)


@pytest.mark.parametrize(
    ("settings", "beside_the_network"),
    [
        ({"method": "finetune"}, 0),
        ({"method": "finetune", "momentum": 0.5}, MLP),
        ({"method": "earl"}, 40 * ENTRY + 8),
        ({"method": "derpp"}, 40 * (ENTRY + 10 * FLOAT)),
        ({"method": "joint"}, 400 * 64),
        # Counts and biases twice over, the means and the weights, and one scatter matrix.
        ({"method": "slda"}, FLOAT * (3 * 10 + 2 * 10 * 100 + 100 * 100)),
    ],
)
def test_memory_is_the_weights_the_state_and_the_held_samples(settings, beside_the_network):
    assert digits().train.inputs[0].nbytes == 64
    assert stored_bytes(**settings) == MLP + SMALL_STATE + beside_the_network


def test_a_second_network_counts_and_a_working_copy_does_not():
    assert stored_bytes(method="idividemix") > 2 * MLP
    assert stored_bytes(method="earl_plus") - stored_bytes(method="slda") == pytest.approx(40 * ENTRY, abs=20)


def test_a_frozen_encoder_counts_whether_its_features_are_cached_or_not(tiny):
    given = {"backbone": tiny("test_vit"), "freeze": True, "epochs": 1, "train_per_class": 2, "method": "finetune"}
    in_the_loop = begin(**given, augment=True)
    weights = sum(each.nbytes for each in in_the_loop.trainer.learner.predictor.parameters())
    trainings = (in_the_loop, begin(**given, precision="bf16"), begin(**given, precision="fp32"))
    sizes = [finish(training).row["memory_mb"] for training in trainings]
    assert sizes[1] == sizes[2] == pytest.approx(sizes[0], abs=1e-4)
    assert sizes[0] == pytest.approx(weights / 10**6, rel=0.01)
