"""A user's term in the loss."""

import pytest
import torch

import earl_ray
from earl_ray.testing import check_method
from earl_ray.testing.trials import prepared
from tests.support.docs import script_of
from tests.support.files import save
from tests.support.trials import ROOT, SMALL, finish, state_of

TERMS = """
import torch, torch.nn.functional as F, earl_ray

def lwf(step):
    if step.previous_model is None:
        return 0
    old = step.previous_model(step.inputs)[:, step.old_classes]
    return F.cross_entropy(step.logits[:, step.old_classes] / 2, (old / 2).softmax(1))

def decay(step, *, rate: float = 0.01):
    return rate / 2 * sum(each.square().sum() for each in step.model.parameters())

def through_the_model(step):
    return 0 * step.model.features(step.inputs).sum()

class Counts:
    def __init__(self):
        self.rows = torch.zeros(2)

    def __call__(self, step):
        self.rows += torch.tensor([step.streamed, len(step.labels) - step.streamed])
        return 0

    def tensors(self):
        return {"rows": self.rows}

class Learns(torch.nn.Linear):
    def __init__(self):
        super().__init__(2, 2)

with_lwf = earl_ray.recipe("lwf", extra_loss=lwf, defaults={"lwf_alpha": 0})
with_decay = earl_ray.recipe("earl", extra_loss=decay)
with_counts = earl_ray.recipe("earl", extra_loss=Counts)
with_features = earl_ray.recipe("earl", extra_loss=through_the_model)
by_sample = earl_ray.recipe("er", extra_loss=lambda step: step.logits[:, 0])
detached = earl_ray.recipe("er", extra_loss=lambda step: step.logits.sum().detach())
as_float = earl_ray.recipe("er", extra_loss=lambda step: step.logits.sum().item())
learns = earl_ray.recipe("er", extra_loss=Learns)
on_earl, on_earl_plus, on_icarl, on_earl_coda_prompt = (
    earl_ray.recipe(base, extra_loss=lwf) for base in ("earl", "earl_plus", "icarl", "earl_coda_prompt")
)
"""
TINY = {**SMALL, "train_per_class": 10, "tasks": 2, "epochs": 2}


@pytest.fixture(autouse=True)
def beside_the_module(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(tmp_path / "mine.py", TERMS)


def trained(**given):
    with prepared({**TINY, **given}) as trial:
        training = trial.start()
        return finish(training).row, state_of(training)


@pytest.mark.parametrize(
    ("mine", "built_in"),
    [
        ({"method": "mine:with_lwf"}, {"method": "lwf"}),
        ({"method": "mine:with_decay", "rate": 0.05}, {"method": "earl", "weight_decay": 0.05}),
        ({"method": "mine:with_features", "backbone": "convnet"}, {"method": "earl", "backbone": "convnet"}),
    ],
    ids=["on the logits", "on the weights", "a second pass leaves batch norm alone"],
)
def test_a_term_trains_as_the_built_in_method_that_it_amounts_to(mine, built_in):
    found, expected = (
        {name: each for name, each in trained(**given)[1].items() if name.startswith("model.")}
        for given in (mine, built_in)
    )
    torch.testing.assert_close(found, expected, atol=1e-5, rtol=1e-4)


def test_a_terms_state_is_undone_with_a_forgetting_epoch():
    state = trained(method="mine:with_counts", batch_size=100, buffer_size=7)[1]
    # Each of the two tasks has one replay epoch of one step.
    assert [each.tolist() for name, each in state.items() if name.endswith(".rows")] == [[100, 2 * 7]]


def test_the_previous_model_counts_as_memory_only_if_it_is_read():
    plain, unread, read = (trained(method=name)[0]["memory_mb"] for name in ("earl", "mine:with_decay", "mine:on_earl"))
    assert unread == plain and read - plain == pytest.approx(4 * 17_610 / 1e6)


@pytest.mark.slow
@pytest.mark.parametrize("base", ["earl", "earl_plus", "icarl", "earl_coda_prompt"])
def test_a_term_keeps_the_contract_on_any_base_with_a_replay_loop(base, tiny):
    network = {"backbone": tiny("test_vit"), "prompt_pool": 10, "epochs": 2} if "prompt" in base else {}
    check_method(f"mine:on_{base}", on_several_workers=False, **network)


def test_the_shipped_ewc_keeps_the_contract_and_is_the_one_in_the_manual(monkeypatch):
    monkeypatch.chdir(ROOT / "searches")
    check_method("own_ewc:earl_ewc", on_several_workers=False)
    assert "This is `searches/own_ewc.py`:" in (ROOT / "docs/extending.md").read_text()
    # Fails if the page shows another text than the file has.
    script_of("docs/extending.md")


@pytest.mark.parametrize(
    ("method", "message"),
    [("by_sample", "the shape"), ("detached", "no gradient"), ("as_float", "item"), ("learns", "only the model's")],
)
def test_a_term_that_would_do_nothing_or_something_else_is_refused(method, message):
    with pytest.raises(earl_ray.InputError, match=message):
        earl_ray.run(**TINY, method=f"mine:{method}")


def test_a_base_with_a_loop_of_its_own_takes_no_term():
    with pytest.raises(earl_ray.InputError, match="cannot take an extra_loss"):
        earl_ray.recipe("cltr", extra_loss=lambda step: 0)
