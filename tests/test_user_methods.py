import sys

import pytest

import earl_ray
from tests.support.files import save
from tests.support.trials import ROOT, SMALL

MODULE = """
import earl_ray

def loss(logits, labels):
    from . import weights
    return weights.SCALE * logits.log_softmax(1).gather(1, labels[:, None])[:, 0].neg()

mine = earl_ray.recipe("finetune", stream_loss=loss)
"""
LEARNER = """
import earl_ray
from earl_ray.learn.base import Epoch, Learner

class Idle(Learner):
    def run_epoch(self, task, index, random):
        return Epoch(task.index, index)

def always_say_zero(bench, task, random):
    bench.model.head.bias.data[0] = 1e6

idle = earl_ray.recipe("finetune", learner=Idle, end_task=always_say_zero)
"""


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_an_edit_to_the_method_or_to_what_it_imports_is_a_new_trial(tmp_path):
    save(tmp_path / "lab/methods.py", MODULE), save(tmp_path / "lab/weights.py", "SCALE = 1")
    given = {**SMALL, "method": "lab.methods:mine", "store": "store"}
    first = earl_ray.run(**given)
    assert first.faa == earl_ray.run(**SMALL, method="finetune").faa
    save(tmp_path / "lab/unrelated.py", "")
    assert earl_ray.run(**given).trial_id == first.trial_id
    save(tmp_path / "lab/weights.py", "SCALE = 0")
    edited = earl_ray.run(**given)
    assert edited.trial_id != first.trial_id and edited.method_revision != first.method_revision
    assert edited.faa_task_il < 70 < first.faa_task_il and "lab" not in sys.modules


def test_a_learner_and_a_task_end_of_ones_own(tmp_path):
    save(tmp_path / "idle.py", LEARNER)
    assert earl_ray.run(**SMALL, method="idle:idle").faa == pytest.approx(10, abs=0.5)


def test_the_shipped_example_uses_its_parts(monkeypatch):
    monkeypatch.chdir(ROOT / "searches")
    row = earl_ray.run(method="own_method:robust_earl", noise_rate=0.4, epochs=20)
    assert (row.amnesia, row.alpha, row.eviction) == (True, 0.75, None) and row.purity > 0.9


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (None, "no module mine"),
        ("def (", "SyntaxError"),
        ("1 / 0", "ZeroDivisionError"),
        ("", "no attribute"),
        ("method = 3", "earl_ray.recipe"),
    ],
)
def test_a_method_that_does_not_load_is_refused_by_a_dry_run(cli, tmp_path, source, message):
    if source is not None:
        save(tmp_path / "folder/mine.py", source)
    status, printed = cli("sweep", save(tmp_path / "folder/s.yaml", "settings:\n  method: mine:method"), "--dry-run")
    assert status == 2 and message in printed


@pytest.mark.parametrize("base", ["ncm", "slda", "earl_plus"])
def test_a_loss_that_would_never_be_called_is_refused(base, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(
        tmp_path / "idle.py",
        f"import earl_ray\ndef term(step): ...\nmethod = earl_ray.recipe({base!r}, extra_loss=term)",
    )
    with pytest.raises(earl_ray.InputError, match="would never use its extra_loss"):
        earl_ray.run(method="idle:method", backbone="linear")
