"""What must work on a GPU. `test_device.py` runs this file in a process that has `support/second_device.py`."""

import pickle

import numpy as np
import pytest
import torch

import earl_ray
from earl_ray import ContinualClassifier
from earl_ray.learn import hardware
from earl_ray.settings.registry import RECIPES
from earl_ray.testing import check_method
from tests.support.files import save
from tests.support.tables import customers
from tests.support.trials import begin, finish

# Each operation passes through Python here, so these are as short as they can be.
SHORT = {
    **{"tasks": 2, "epochs": 2, "train_per_class": 2, "batch_size": 16, "buffer_size": 12, "lr": 0.01},
    **{"warmup_epochs": 1, "consolidation_epochs": 2, "finetune_epochs": 1, "spr_expert_epochs": 1},
    **{"spr_base_epochs": 1, "spr_graphs": 1, "slca_samples": 4, "prompt_pool": 6, "precision": "fp32"},
}
OWN_BACKBONE = """
from torch import nn

def network(shape):
    layers = nn.Conv2d(shape[0], 8, 3), nn.ReLU(), nn.Conv2d(8, 8, 3), nn.Flatten()
    for layer in layers[::2]:
        nn.init.normal_(layer.weight)
    return nn.Sequential(*layers)
"""


@pytest.fixture(scope="module")
def images():
    return np.random.default_rng(0).integers(0, 256, (12, 8, 8, 3), np.uint8)


def test_the_device_refuses_what_cuda_refuses(second_device):
    there, here = torch.arange(3, device=second_device), torch.arange(3)
    assert (there[here] + torch.tensor(1)).tolist() == [1, 2, 3]
    for mistake in (lambda: there + here, lambda: here[there], lambda: here.add_(there[0]), lambda: np.asarray(there)):
        with pytest.raises((RuntimeError, TypeError), match=r"same device|to numpy"):
            mistake()
    assert begin(**SHORT).trainer.learner.bench.model.head.weight.device == second_device


@pytest.mark.parametrize("method", [name for name, recipe in RECIPES.items() if not recipe.adapts_pretrained])
def test_the_contract(method):
    backbone = "mlp" if RECIPES[method].takes_gradient_steps else "linear"
    check_method(method, on_several_workers=False, backbone=backbone, **SHORT)


@pytest.mark.parametrize(
    "case",
    [
        {"method": "earl", "backbone": "convnet", "augment": True},
        {"method": "ridge", "backbone": "patches", "patch_filters": 4},
        *({"method": name, "backbone": "test_vit"} for name in ("l2p", "coda_prompt", "slca")),
    ],
    ids=lambda case: " ".join(map(str, case.values())),
)
def test_networks_for_images_train_on_a_users_files(case, tiny, images):
    backbone = tiny("test_vit") if case["backbone"] == "test_vit" else case["backbone"]
    model = ContinualClassifier(**{**case, "backbone": backbone}, **({} if "ridge" in case.values() else {"epochs": 1}))
    np.testing.assert_allclose(model.fit(images, [0, 1] * 6).predict_proba(images).sum(1), 1, atol=1e-5)


def test_a_scenario_transforms_on_the_device():
    assert finish(begin(scenario="rotated", **SHORT)).row["status"] == "finished"


def test_a_trial_needs_no_test_set(tmp_path):
    row = earl_ray.run(data=save(tmp_path / "customers.csv", customers().to_csv(index=False)), test_share=0)
    assert row.status == "finished"


@pytest.mark.parametrize("settings", [{}, {"method": "earl_plus", "epochs": 2}])
def test_a_table_is_learnt_audited_and_saved_as_on_the_cpu(settings, tmp_path, monkeypatch):
    table = customers()
    X, y = table.drop(columns="label"), table["label"]
    model = ContinualClassifier(**settings).fit(X[:60], y[:60]).partial_fit(X[60:], y[60:])
    assert len(model.audit(X, y)) == len(model.novelty(X)) == len(X)
    model.save(tmp_path / "saved")
    expected = model.predict_proba(X)
    monkeypatch.setattr(hardware, "best_device", lambda: torch.device("cpu"))
    for loaded in (ContinualClassifier.load(tmp_path / "saved"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(loaded.predict_proba(X), expected, atol=1e-6)


def test_texts_are_learnt(tiny):
    texts = ["good and fine 🙂", "bad, so bad " * 20] * 6
    assert list(ContinualClassifier(backbone=tiny("bert")).fit(texts, [0, 1] * 6).predict(texts[:2])) == [0, 1]


def test_a_users_convolutions_pass_their_export_check_and_load_without_a_device(images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mine.py", OWN_BACKBONE)
    model = ContinualClassifier(backbone="mine:network", method="er", epochs=1, lr=1e-9).fit(images, [0, 1] * 6)
    model.save("saved")
    with monkeypatch.context() as patch:
        patch.setattr(hardware, "best_device", lambda: pytest.fail("Loading chose a device, which starts CUDA."))
        loaded = pickle.loads(pickle.dumps(ContinualClassifier.load("saved")))
    np.testing.assert_allclose(loaded.predict_proba(images), model.predict_proba(images), atol=1e-6)
