"""What every method and every part must do."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from earl_ray.data.dataset import Split
from earl_ray.results.schema import DETAIL_TABLES
from earl_ray.spec.recipes import RECIPES
from earl_ray.spec.settings import FIELDS
from tests.support.trials import begin, bit_equal, digits, finish, outcome, state_of

COMMON = {
    **{"tasks": 2, "epochs": 3, "train_per_class": 8, "batch_size": 16, "noise_rate": 0.25, "buffer_size": 20},
    **{"augment": True, "precision": "fp32", "backbone": "convnet", "lr": 0.01, "momentum": 0.5, "warmup_epochs": 1},
    **{"consolidation_epochs": 3, "finetune_epochs": 2, "spr_expert_epochs": 3, "spr_base_epochs": 3},
    **{"spr_graphs": 1, "rainbow_views": 3, "slca_samples": 4, "prompt_pool": 6},
}


def choices(setting):
    return [{setting: choice} for choice in FIELDS[setting].metadata["choices"]]


CASES = [
    *choices("method"),
    *({"method": name, "buffer_size": 0} for name in ("l2p", "coda_prompt", "slca")),
    *({"method": "earl", **part} for part in choices("eviction") + choices("admission")),
    *({"method": "derpp", "backbone": "mlp", **part} for part in choices("eviction") + choices("admission")),
    *({"method": "earl", **part} for part in choices("consolidation")[1:]),
    *(
        {"method": method, "backbone": "mlp", "consolidation_epochs": 2, **part}
        for method in ("er", "gdumb", "derpp")
        for part in choices("consolidation")[1:]
    ),
    {"method": "er_ace", "backbone": "mlp", "optimizer": "adam"},
    {"method": "earl_plus", "backbone": "linear", "alpha": "auto"},
    {"method": "earl", "alpha": "auto", "diagnostics": True},
]


@pytest.fixture(params=CASES, ids=lambda case: "-".join(map(str, case.values())))
def given(request, tiny):
    is_adapted = RECIPES[request.param["method"]].adapter
    return {**COMMON, **({"backbone": tiny("test_vit")} if is_adapted else {}), **request.param}


def test_the_contract(given, monkeypatch):
    undisturbed = begin(**given)
    learner, budget = undisturbed.learner, undisturbed._trial.settings.buffer_size or 0
    at_start = state_of(undisturbed)
    for _ in undisturbed.epochs():
        buffers = [learner.buffer, *learner.other_buffers]
        assert sum(buffer.capacity for buffer in buffers) + getattr(learner, "delay", 0) == budget
        assert all(len(set(buffer.ids)) == buffer.size <= buffer.capacity for buffer in buffers)
    result = undisturbed.result()
    assert not bit_equal(at_start, state_of(undisturbed))

    task_ends = 1 if RECIPES[given["method"]].merges_tasks else 2
    rows = {name: len(result.details[name]) for name in DETAIL_TABLES}
    assert (result.row["status"], rows["accuracy"], rows["tasks"], rows["epochs"]) == (
        "finished",
        task_ends + 1,
        task_ends,
        3 * task_ends,
    )
    assert (rows["buffer"] > 0) == (result.row["purity"] is not None) == (budget > 0)

    # The same seed again, from other global generators, resumed after every epoch.
    torch.manual_seed(123), np.random.seed(123)
    resumed = begin(**given)
    while next(resumed.epochs()) < 1:
        checkpoint, resumed = resumed.checkpoint(), begin(**given)
        resumed.resume(checkpoint)
    assert outcome(resumed.result()) == outcome(result)
    assert bit_equal(state_of(resumed), state_of(undisturbed))

    # The same noisy labels, over other true labels and other test data.
    data, random = digits(), np.random.default_rng(0)
    scrambled = replace(
        data,
        train=replace(data.train, true_labels=random.permutation(data.train.labels)),
        test=Split(random.permutation(data.test.inputs), random.permutation(data.test.labels)),
    )
    monkeypatch.setattr("earl_ray.data.materials.load_dataset", lambda *source: scrambled)
    misled = begin(**given)
    assert finish(misled).row["realised_noise_rate"] > 0.7
    assert bit_equal(state_of(misled), state_of(undisturbed))
    assert misled.learner.buffer.ids.tolist() == learner.buffer.ids.tolist()


@pytest.mark.parametrize("method", [name for name, recipe in RECIPES.items() if not recipe.adapter])
def test_seeds_differ_an_empty_task_passes_and_divergence_is_a_result(method):
    given = {**COMMON, "method": method, "backbone": "mlp", "epochs": 2}
    assert outcome(finish(begin(**given))) != outcome(finish(begin(**given, seed=1)))
    sparse = finish(begin(**{**given, "tasks": 10, "train_per_class": 1, "noise_rate": 0.9, "batch_size": 4}))
    assert sparse.row["status"] == "finished" and (
        RECIPES[method].merges_tasks or 0 in sparse.details["tasks"]["samples"].to_pylist()
    )
    row = finish(begin(**{**given, "lr": 1e20, "consolidation_lr": 1e20})).row
    assert row["status"] == "diverged" and "task" in row["error"] and "faa" not in row
