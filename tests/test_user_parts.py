"""A user's own loss, admission, eviction, task end, learner, backbone and noise model, each with its settings."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F

import earl_ray
from earl_ray.learn.userloss import UserLoss
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.resolve import resolve
from earl_ray.settings.userparts import user_part
from tests.support.files import measurements, save
from tests.support.trials import ROOT, SMALL, table

PARTS = """
from __future__ import annotations
import math
from typing import Annotated, Literal
import numpy as np, torch, torch.nn.functional as F
from pydantic import Field
from torch import nn
import earl_ray
from earl_ray.learn.base import Epoch, Learner

def scaled(logits, labels, *, Scale: Annotated[float, Field(ge=0)] = 1, untyped=3):
    return Scale * F.cross_entropy(logits, labels, reduction="none")

def smoothed(logits, labels, *, smoothing: float = 0.1):
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

class Normalised(nn.Module):
    def __init__(self, *, gain: float = 5.0):
        super().__init__()
        self.gain = gain

    def forward(self, logits, labels):
        return self.gain * F.cross_entropy(logits, labels, reduction="none") / -logits.log_softmax(1).sum(1)

def lowest(losses, labels, random, *, keep: float = 0.25):
    return losses.argsort()[: round(keep * len(losses))]

def of_class(losses, labels, random, *, parity: Literal["even", "odd"] = "even"):
    return labels % 2 == (parity == "odd")

def one_slot(buffer, task, random, *, slot: int = 0):
    return slot

def refit(bench, task, random, *, passes: int = 30):
    optimizer = bench.optimizer(bench.model.parameters(), lr=0.1)
    for _ in range(passes):
        for ids in bench.batches(bench.buffer.ids, 16, random):
            logits = bench.logits(bench.model, bench.view(ids, random))
            bench.minimise(F.cross_entropy(logits, bench.targets(ids)), optimizer)

class Constant(Learner):
    def __init__(self, bench, *, answer: int = 0):
        super().__init__(bench)
        bench.model.head.bias.data[answer] = 1e6

    def run_epoch(self, task, index, random):
        return Epoch(task.index, index)

class Residual(nn.Module):
    def __init__(self, shape, *, width: int = 64):
        super().__init__()
        self.flatten, self.linear, self.relu = nn.Flatten(), nn.Linear(math.prod(shape), width), nn.ReLU()

    def forward(self, inputs):
        return self.relu(self.linear(self.flatten(inputs))) + 1

def swap(labels, classes, random, *, share: float = 0.2):
    return np.where(random.random(len(labels)) < share, (labels + 1) % classes, labels)

with_loss = earl_ray.recipe("earl", stream_loss=scaled)
with_smoothing = earl_ray.recipe("earl", stream_loss=smoothed)
with_normalised = earl_ray.recipe("earl", stream_loss=Normalised)
with_lowest = earl_ray.recipe("earl", admit=lowest)
with_parity = earl_ray.recipe("er", admit=of_class)
with_slot = earl_ray.recipe("er", evict=one_slot)
with_refit = earl_ray.recipe("er", end_task=refit)
constant = earl_ray.recipe("finetune", learner=Constant)
derpp = earl_ray.recipe("derpp", defaults={"lr": 0.05})
plus = earl_ray.recipe("earl_plus", stream_loss=scaled, defaults={"lr": 0.05, "scale": 2})
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return save(tmp_path / "mine.py", PARTS)


def run(**given):
    return earl_ray.run(**{**SMALL, **given})


def final_buffer(store="store"):
    return table(store, "buffer").query("task == 4")


def test_a_parameter_of_a_loss_is_a_setting_with_a_column():
    default, off = run(method="mine:with_loss", store="store"), run(method="mine:with_loss", scale=0, store="store")
    assert default.trial_id == run(method="mine:with_loss", scale="1.0").trial_id != off.trial_id
    assert default.faa == pytest.approx(run(method="earl").faa, abs=1) and off.faa != default.faa
    assert sorted(table("store")["scale"]) == [0, 1] and default.own_settings == "scale"


@pytest.mark.slow
@pytest.mark.parametrize("method", ["mine:with_smoothing", "mine:with_normalised"])
def test_losses_that_sum_over_the_classes_learn_under_the_mask(method):
    rows = [run(method=method, epochs=20, train_per_class=None, buffer_size=100, seed=seed) for seed in range(2)]
    # A loss that learns nothing leaves the purity at the stream's 0.6, and FAA near 10.
    assert np.mean([row.purity for row in rows]) > 0.72 and np.mean([row.faa for row in rows]) > 35


def test_a_loss_sees_only_the_classes_that_the_mask_leaves():
    seen = []

    def loss(logits, labels, classes):
        seen.append((logits.tolist(), labels.tolist(), classes.tolist()))
        return F.cross_entropy(logits, labels, reduction="none")

    wrapped, logits = UserLoss(user_part("stream_loss", loss), resolve({})), torch.tensor([[0.0, 1, 2, 3]])
    some, one = wrapped.masks(np.array([[True, False, True, False], [True, True, True, False]]), logits.device)
    assert wrapped(logits, torch.tensor([3]), some).item() == pytest.approx(np.log(1 + np.exp(-2)))
    assert wrapped(logits, torch.tensor([3]), one).tolist() == [0]
    assert seen == [([[1, 3]], [1], [1, 3])]


def test_an_admission_rule_decides_what_enters():
    low, everything = (run(method="mine:with_lowest", epochs=20, train_per_class=100, keep=keep) for keep in (0.25, 1))
    assert low.purity > everything.purity + 0.1 and (low.admission, low.alpha, low.eviction) == (None, None, "bifold")
    run(method="mine:with_parity", parity="ODD", store="store")
    assert set(final_buffer().label % 2) == {1} and len(final_buffer()) == 40


def test_an_eviction_a_task_end_and_a_learner_get_their_settings():
    run(method="mine:with_slot", slot=7, store="store")
    assert np.flatnonzero(final_buffer().label > 1).tolist() == [7]
    plain, refitted = (run(method="mine:with_refit", noise_rate=0, epochs=1, passes=passes) for passes in (0, 30))
    assert refitted.faa > plain.faa + 25
    run(method="mine:constant", answer=9, store="other")
    assert table("other", "accuracy").query("after_task == 4 and accuracy > 0").task.tolist() == [4]


@pytest.mark.slow
def test_a_backbone_runs_its_own_forward_and_is_exported_and_updated(cli, tmp_path, mine):
    data = save(tmp_path / "t.csv", measurements(each=30).to_csv())
    given = {
        "dataset": "custom",
        "data": data,
        "method": "joint",
        "backbone": "mine:Residual",
        "width": 16,
        "epochs": 30,
    }
    row = earl_ray.run(**given, store="store")
    assert row.faa > 95 and row.backbone_settings == "width"
    assert cli("export", "store", "--out", "model")[0] == 0
    assert cli("update", "model", data, "--out", "updated")[0] == 0
    assert cli("predict", "updated", data, "--out", "out.csv")[0] == 0
    assert (pd.read_csv("out.csv", dtype=str).prediction.fillna("NA") == measurements(each=30).label).mean() > 0.95
    assert json.loads((tmp_path / "updated/model.json").read_text())["settings"]["width"] == 16
    assert cli("update", "updated", "--drop", measurements().label.max(), "--out", "fewer")[0] == 0

    save(mine, PARTS + "# A comment changes nothing that it computes.")
    assert cli("predict", "updated", data, "--out", "out.csv")[0] == 0
    save(mine, PARTS.replace("))) + 1", "))) + 2"))
    status, printed = cli("predict", "updated", data, "--out", "out.csv")
    assert status == 2 and "no longer computes" in printed
    assert earl_ray.run(**given).trial_id != row.trial_id


def test_a_backbone_of_linear_layers_is_not_taken_for_a_plain_stack():
    # The step without autograd would skip what this one's forward adds.
    quick = {"backbone": "mine:Residual", "epochs": 1}
    assert run(**quick).faa == pytest.approx(run(**quick, weight_decay=1e-12).faa)


def test_a_noise_model_corrupts_the_labels_and_cannot_be_tuned(cli, tmp_path):
    row = earl_ray.run(noise="mine:swap", share=0.5, epochs=2)
    assert row.realised_noise_rate == pytest.approx(0.5, abs=0.05) and row.noise_settings == "share"
    search = save(tmp_path / "s.yaml", "settings: {noise: 'mine:swap'}\ntune: {space: {share: [0.1, 0.2]}}")
    status, printed = cli("sweep", search, "--dry-run")
    assert status == 2 and "Move it to grid" in printed


def test_a_search_sweeps_own_settings_and_leaves_them_out_where_no_part_has_them(cli, tmp_path):
    search = save(tmp_path / "s.yaml", "grid: {method: [earl, 'mine:with_loss'], scale: [1, 1.0, 2]}")
    status, printed = cli("sweep", search, "--dry-run")
    assert status == 0 and "scale" in printed and printed.endswith("3 trials, 3 to run\n")
    for assignment, message in (("scale=-1", "at least 0"), ("scal=1", "Did you mean scale?"), ("untyped=1", "not a")):
        status, printed = cli("sweep", search, "--dry-run", "--set", assignment)
        assert status == 2 and message in printed


def test_a_stored_trial_with_own_settings_is_repeated_from_its_row(cli):
    row = run(method="mine:with_slot", slot=3, backbone="mine:Residual", width=7, store="store")
    status, printed = cli("run", "--from", "store", "--trial", row.trial_id, "--store", "store")
    assert status == 0 and "is reused" in printed


def test_other_defaults_keep_those_of_the_base(cli, tmp_path, mine):
    derived, plain = run(method="mine:derpp"), run(method="derpp", lr=0.05)
    assert (derived.faa, derived.derpp_alpha, derived.lr) == (plain.faa, 0.3, 0.05)
    data = save(tmp_path / "t.csv", measurements().to_csv())
    row = earl_ray.run(dataset="custom", data=data, method="mine:plus", epochs=2, save_model=True, store="store")
    assert (row.shrinkage, row["scale"]) == (0.2, 2)
    assert cli("export", "store", "--out", "model")[0] == 0
    assert cli("update", "model", data, "--out", "updated")[0] == 0
    mine.unlink()
    assert cli("predict", "updated", data, "--out", "out.csv")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize("base", ["earl", "earl_plus", "slda"])
def test_an_export_of_release_0_2_with_a_users_method_still_predicts(cli, tmp_path, base):
    data = save(tmp_path / "t.csv", measurements().to_csv())
    earl_ray.run(dataset="custom", data=data, method=base, backbone="linear", epochs=2, store="store")
    assert cli("export", "store", "--out", "model")[0] == cli("predict", "model", data, "--out", "new.csv")[0] == 0
    card = json.loads((tmp_path / "model/model.json").read_text())
    old = {name: value for name, value in card.items() if name not in ("base_method", "own_settings", "probe_logits")}
    shutil.copytree("model", "old")
    save(tmp_path / "old/model.json", json.dumps({**old, "settings": {**card["settings"], "method": "gone:method"}}))
    assert cli("predict", "old", data, "--out", "old.csv")[0] == 0
    assert pd.read_csv("old.csv").equals(pd.read_csv("new.csv"))


def test_a_derived_method_is_a_new_trial_when_its_base_changes(monkeypatch):
    before = run(method="mine:derpp", epochs=1)
    monkeypatch.setitem(RECIPES, "derpp", replace(RECIPES["derpp"], revision=99))
    assert run(method="mine:derpp", epochs=1).trial_id != before.trial_id


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ('"erl"', "Did you mean earl?"),
        ('"earl", admission="gmmm"', "Did you mean gmm?"),
        ('"earl", defaults={"aplha": 0.5}', "Did you mean alpha?"),
        ('"earl", defaults={"alpha": 5}', "[0, 1)"),
        ('"earl", defaults={"derpp_alpha": 1}', "no part of earl has"),
        ('"earl", defaults={"noise_rate": 0.1}', "Set it in the search"),
        ('"finetune", defaults={"buffer_size": 5}', "has no buffer"),
        ('"earl_plus", evict=one_slot', "has no eviction"),
        ('"earl_plus", amnesia=True', "has no amnesia"),
        ('"finetune", admit=lowest', "has no admission"),
        ('"cltr", stream_loss=scaled', "loss of its own"),
        ('"earl", evict=one_slot, eviction="lass"', "Give one of them"),
        ('"earl", learner=Constant, stream_loss=scaled', "which this learner replaces"),
        ('"earl", learner=dict', "subclass"),
        ('"earl", stream_los=scaled', "unexpected keyword"),
        ('"earl", stream_loss=named("alpha")', "also a setting of another part"),
        ('"earl", stream_loss=named("lr")', "already means"),
        ('"earl", stream_loss=named("faa")', "column of results"),
        ('"earl", stream_loss=lambda logits, labels, *, q: 0', "needs a default"),
    ],
)
def test_what_would_be_ignored_is_refused_by_a_dry_run(cli, tmp_path, mine, arguments, message):
    named = "def named(name):\n    exec(f'def f(logits, labels, *, {name}: float = 0.5): ...', s := {}); return s['f']"
    save(mine, f"{PARTS}\n{named}\nbad = earl_ray.recipe({arguments})")
    status, printed = cli("sweep", save(tmp_path / "s.yaml", "settings:\n  method: mine:bad"), "--dry-run")
    assert status == 2 and message in printed and "Traceback" not in printed


@pytest.mark.parametrize(
    ("setting", "code", "message"),
    [
        ("method", 'earl_ray.recipe("earl", stream_loss=F.cross_entropy)', 'reduction="none"'),
        ("method", 'earl_ray.recipe("earl", stream_loss=lambda x, y: scaled(x, y).detach())', "no gradient"),
        ("method", 'earl_ray.recipe("earl", admit=lambda losses, labels, random: losses)', "rows that pass"),
        ("method", 'earl_ray.recipe("earl", evict=lambda buffer, task, random: -1)', "slots are 0 to 39"),
        ("backbone", "lambda shape: nn.Identity()", "a row of features"),
        ("backbone", "lambda shape: nn.Linear(3, 3)", "cannot take a batch of (2, 1, 8, 8)"),
        ("noise", "lambda labels, classes, random: labels + 1", "from 0 to 9"),
    ],
)
def test_a_part_that_returns_the_wrong_thing_gets_a_message(cli, mine, setting, code, message):
    save(mine, f"{PARTS}\nbad = {code}")
    status, printed = cli("run", "--set", f"{setting}=mine:bad", "--set", "epochs=2", "--set", "buffer_size=40")
    assert status == 2 and message in printed


def test_a_failure_in_a_users_code_is_shown_and_stored_with_its_traceback(cli, mine):
    save(
        mine, f"{PARTS}\ndef broken(logits, labels):\n    return 1 / 0\nbad = earl_ray.recipe('er', stream_loss=broken)"
    )
    status, printed = cli("run", "--set", "method=mine:bad", "--store", "store")
    assert status == 1 and "mine.py" in printed and "return 1 / 0" in printed
    assert "in broken\n    return 1 / 0" in table("store").traceback[0]


def test_the_shipped_search_is_planned(cli):
    assert cli("sweep", ROOT / "searches/own_parts.yaml", "--dry-run")[1].endswith("21 trials, 21 to run\n")
