"""Every built-in method and part keeps the contract, and the contract catches methods that do not."""

import pytest

from earl_ray.settings.registry import PARTS, RECIPES
from earl_ray.store.schema import DETAIL_TABLES
from earl_ray.testing import check_method
from tests.support.files import save
from tests.support.trials import ROOT, begin, finish, outcome

COMMON = {
    **{"tasks": 2, "epochs": 3, "train_per_class": 8, "batch_size": 16, "noise_rate": 0.25, "buffer_size": 20},
    **{"augment": True, "precision": "fp32", "backbone": "convnet", "lr": 0.01, "momentum": 0.5, "warmup_epochs": 1},
    **{"consolidation_epochs": 3, "finetune_epochs": 2, "spr_expert_epochs": 3, "spr_base_epochs": 3},
    **{"spr_graphs": 1, "rainbow_views": 3, "slca_samples": 4, "prompt_pool": 10},
}


def choices(*settings):
    return [{setting: choice} for setting in settings for choice in PARTS[setting]]


CASES = [
    *({"method": name} for name, recipe in RECIPES.items() if recipe.takes_gradient_steps),
    {"method": "ridge", "backbone": "linear", "augment": False},
    {"method": "ridge", "backbone": "patches", "augment": False, "patch_filters": 4, "train_per_class": 2},
    *({"method": name, "buffer_size": 0} for name in ("l2p", "coda_prompt", "slca")),
    *({"method": "earl", **part} for part in choices("eviction", "admission", "consolidation")),
    *({"method": "derpp", "backbone": "mlp", **part} for part in choices("eviction", "admission")),
    *(
        {"method": method, "backbone": "mlp", "consolidation_epochs": 2, **part}
        for method in ("er", "gdumb", "derpp")
        for part in choices("consolidation")
    ),
    {"method": "er_ace", "backbone": "mlp", "optimizer": "adam"},
    {"method": "earl_plus", "backbone": "linear", "alpha": "auto"},
    {"method": "earl", "alpha": "auto", "diagnostics": True},
    *({"method": name, "backbone": "mlp", "predict_by": "buffer_means"} for name in ("earl", "gdumb", "cltr")),
    *(
        {"method": name, "backbone": "mlp", "amnesia": True, "admission": "alpha", "eviction": "bifold"}
        for name in ("icarl", "bic", "gem", "agem", "der")
    ),
]
FROM_SCRATCH = [
    name for name, recipe in RECIPES.items() if recipe.takes_gradient_steps and not recipe.adapts_pretrained
]


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES, ids=lambda case: "-".join(map(str, case.values())))
def test_the_contract(case, tiny):
    backbone = {"backbone": tiny("test_vit")} if RECIPES[case["method"]].adapts_pretrained else {}
    given = {**COMMON, **backbone, **case}
    # test_workers.py runs every method on several workers.
    check_method(given.pop("method"), on_several_workers=False, **given)


@pytest.mark.parametrize("method", FROM_SCRATCH)
def test_the_rows_the_budget_other_seeds_empty_tasks_and_divergence(method):
    given = {**COMMON, "method": method, "backbone": "mlp", "epochs": 2}
    training = begin(**given)
    learner, budget = training.trainer.learner, training.trainer.settings.buffer_size or 0
    capacities = [buffer.capacity for buffer in (learner.buffer, *learner.other_buffers)]
    assert sum(capacities) + getattr(learner, "delay", 0) == budget

    result = finish(training)
    task_ends = 1 if RECIPES[method].merges_tasks else 2
    rows = {name: len(result.details[name]) for name in DETAIL_TABLES}
    assert (rows["accuracy"], rows["tasks"], rows["epochs"]) == (task_ends + 1, task_ends, 2 * task_ends)
    assert (rows["buffer"] > 0) == (result.row["purity"] is not None) == (budget > 0)
    assert outcome(result) != outcome(finish(begin(**given, seed=1)))

    sparse = finish(begin(**{**given, "tasks": 10, "train_per_class": 1, "noise_rate": 0.9, "batch_size": 4}))
    assert RECIPES[method].merges_tasks or 0 in sparse.details["tasks"]["samples"].to_pylist()
    row = finish(begin(**{**given, "lr": 1e20, "consolidation_lr": 1e20})).row
    assert row["status"] == "diverged" and "task" in row["error"] and "faa" not in row


@pytest.mark.slow
def test_the_shipped_example_keeps_the_contract_on_two_workers_too(monkeypatch):
    monkeypatch.chdir(ROOT / "searches")
    check_method("own_parts:robust_earl", backbone="own_parts:one_hidden_layer", q=0.5, width=8)


LEARNER = """
import numpy as np, torch, earl_ray
from earl_ray.learn.base import Epoch, Learner

class Mine(Learner):
    calls = 0

    def run_epoch(self, task, index, random):
        bias = self.bench.model.head.bias.data
        self.calls += 1
        {line}
        return Epoch(task.index, index)

method = earl_ray.recipe("er", learner=Mine, {declared})
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "declared", "message"),
    [
        ("pass", "", "changed nothing"),
        ("bias += self.calls", "", "resumed after every epoch, differs in model.head.bias"),
        ("bias += np.random.random()", "", "draw only from the generators"),
        ("bias += float('nan')", "", "did not finish"),
        ("self.buffer.put(self.buffer.size, 7, 0, 0)", "", "a sample twice"),
        ("bias += task.sample_ids[0]", "", "out of bounds"),
        ("bias += 1 + self.bench.network.process_group.rank", "several_workers=True", "Two workers ended with"),
    ],
)
def test_the_contract_catches_a_learner_that_breaks_it(line, declared, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mine.py", LEARNER.format(line=line, declared=declared))
    with pytest.raises((AssertionError, IndexError), match=message):
        check_method("mine:method")
