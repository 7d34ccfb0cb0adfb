import io
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from rich.console import Console
from torch import nn

from earl_ray import progress_bar
from earl_ray.backbones import seeded
from earl_ray.backbones.cpu_kernels import attention, convolution
from earl_ray.backbones.inference import InferenceEncoder
from earl_ray.model.model import Model
from earl_ray.settings.registry import RECIPES
from earl_ray.settings.usercode import TrialCode
from tests.support.trials import begin, digits, finish

FROZEN = {"freeze": True, "epochs": 1, "tasks": 2, "train_per_class": 4}


def native_bf16(monkeypatch, is_native):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: is_native)


def features_of(training):
    bench = training.trainer.learner.bench
    return bench.inputs.fetch(np.flatnonzero(bench.labels >= 0))


def relative_error(found, expected):
    return float(np.linalg.norm(found - expected) / np.linalg.norm(expected))


@pytest.mark.parametrize("name", ["test_vit", "resnet"])
def test_each_precision_has_its_own_features_in_one_cache(tiny, monkeypatch, name):
    native_bf16(monkeypatch, True)
    auto, fp32, bf16 = (begin(backbone=tiny(name), precision=each, **FROZEN) for each in ("auto", "fp32", "bf16"))
    native_bf16(monkeypatch, False)
    elsewhere = begin(backbone=tiny(name), **FROZEN)
    assert [each.trainer.precision for each in (auto, fp32, bf16, elsewhere)] == ["bf16", "fp32", "bf16", "fp32"]
    assert torch.equal(features_of(auto), features_of(bf16))
    assert torch.equal(features_of(elsewhere), features_of(fp32))
    assert 1e-4 < relative_error(features_of(bf16), features_of(fp32)) < 0.03


@pytest.mark.parametrize(
    ("trains_in_bf16", "predicts_in_bf16", "expected"),
    [(True, True, "bf16"), (True, False, "fp32"), (False, True, "fp32")],
)
def test_a_saved_model_reads_the_features_that_it_learnt_from(
    tiny, monkeypatch, trains_in_bf16, predicts_in_bf16, expected
):
    native_bf16(monkeypatch, trains_in_bf16)
    training = begin(backbone=tiny("test_vit"), **FROZEN)
    assert finish(training).row["precision_used"] == ("bf16" if trains_in_bf16 else "fp32")
    bench = training.trainer.learner.bench
    ids = np.flatnonzero(bench.labels >= 0)
    learnt_from = bench.network.embed(bench.inputs, ids)

    saved = training.trainer.model().saved
    native_bf16(monkeypatch, predicts_in_bf16)
    loaded = Model(saved, TrialCode(RECIPES[training.trainer.settings.method]))
    assert loaded.architecture.feature_precision == expected
    error = relative_error(loaded.embed(digits().train.inputs[ids]), learnt_from)
    assert error < (1e-3 if expected == training.trainer.precision else 0.2)


def test_an_exports_program_computes_in_fp32_and_agrees_with_the_model(tiny, cli):
    given = {**FROZEN, "backbone": tiny("resnet"), "precision": "bf16", "save_model": True}
    assert cli("run", "--store", "store", *(f"--set={name}={value}" for name, value in given.items()))[0] == 0
    assert cli("export", "store", "--out", "model")[0] == 0
    assert json.loads(Path("model/model.json").read_text())["feature_precision"] == "bf16"
    program, samples = torch.export.load("model/model.pt2"), digits().test.inputs[:50]
    assert torch.bfloat16 not in {each.dtype for each in program.state_dict.values()}
    with Model.opened(Path("model")) as model:
        expected = model.probabilities(samples)
    assert relative_error(program.module()(torch.tensor(samples)).detach().softmax(1).numpy(), expected) < 0.05


class NormBesideShortcut(nn.Sequential):
    def forward(self, images):
        convolved = self[0](images)
        return self[1](convolved) + convolved


@pytest.mark.parametrize(("kind", "is_folded"), [(nn.Sequential, True), (NormBesideShortcut, False)])
def test_a_batch_norm_is_folded_only_where_that_changes_nothing(kind, is_folded):
    with seeded(0):
        encoder, images = kind(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)), torch.randn(12, 3, 8, 8)
    encoder[1].running_var.fill_(9)
    encoder[1].running_mean.fill_(1)
    expected = encoder.eval()(images).detach()
    fast = InferenceEncoder(encoder, 8, "fp32")
    assert any(isinstance(layer, nn.BatchNorm2d) for layer in fast.modules()) != is_folded
    torch.testing.assert_close(fast(images), expected)


def test_large_images_are_encoded_a_few_at_a_time_and_keep_their_order():
    sizes, encoder = [], nn.Sequential(nn.AdaptiveMaxPool2d(1), nn.Flatten())
    encoder.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    images = torch.arange(20.0)[:, None, None, None].expand(-1, 3, 224, 224)
    assert InferenceEncoder(encoder, 224, "bf16")(images)[:, 0].tolist() == list(range(20))
    assert sizes == [8, 8, 4]


@pytest.mark.parametrize(("stride", "padding", "dilation"), [((1, 1), (1, 1), (1, 1)), ((2, 1), (0, 2), (1, 2))])
def test_the_convolution_for_small_maps_equals_torchs(stride, padding, dilation):
    with seeded(0):
        arguments = torch.randn(9, 3, 7, 5), torch.randn(4, 3, 3, 2), torch.randn(4), stride, padding, dilation
    torch.testing.assert_close(convolution(*arguments), F.conv2d(*arguments))


@pytest.mark.parametrize("options", [{}, {"scale": 0.1}, {"is_causal": True}, {"attn_mask": torch.eye(6).bool()}])
def test_attention_in_bf16_is_near_torchs_in_fp32(options):
    with seeded(0):
        parts = torch.randn(3, 2, 2, 6, 8)
    expected = F.scaled_dot_product_attention(*parts, **options)
    assert relative_error(attention(*parts.bfloat16(), **options).float(), expected) < 0.02


def test_a_terminal_shows_a_bar_while_features_are_computed(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("EARL_RAY_CACHE", str(tmp_path))

    def shown(is_terminal):
        console = Console(file=io.StringIO(), force_terminal=is_terminal, force_interactive=is_terminal)
        token = progress_bar.SHARED_CONSOLE.set(console)
        begin(backbone=tiny("test_vit"), precision="fp32" if is_terminal else "bf16", **FROZEN)
        progress_bar.SHARED_CONSOLE.reset(token)
        return console.file.getvalue()

    first, cached = shown(True), shown(True)
    assert "Encoding samples" in first and "100%" in first
    assert cached == shown(False) == ""
