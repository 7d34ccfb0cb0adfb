"""What a GPU needs of the step, as far as it can be tested without one."""

import math
import subprocess
import sys
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from earl_ray.backbones import patches
from earl_ray.backbones.preprocessing import Pixels
from earl_ray.learn import hardware
from earl_ray.learn.batches import Batch
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.inputs import Images
from earl_ray.settings.catalog import DATASETS
from earl_ray.settings.resolve import resolve
from earl_ray.testing.trials import prepared
from tests.support.gpu import SimulatedGpu
from tests.support.trials import CPU, ROOT, SMALL, begin, bit_equal, digits, finish, outcome, start, state_of


class Operations(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        self.calls.append((str(function), [(tensor.device.type, tuple(tensor.shape)) for tensor in tensors]))
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["earl", "earl_derpp"])
@pytest.mark.parametrize("backbone", ["mlp", "convnet"])
def test_a_step_needs_no_value_and_no_tensor_from_the_host(method, backbone):
    # Meta tensors have no values: reading one, or a shape that depends on one, raises.
    meta = torch.device("meta")
    step = start(hardware=Hardware(meta), method=method, backbone=backbone).trainer.learner.step
    ids, slots = np.arange(96 if method == "earl_derpp" else 64), np.arange(64 if method == "earl_derpp" else 32) % 40
    batch = Batch(ids, np.zeros((len(ids), 3), np.int64), torch.zeros(10, device=meta), slots)
    with Operations() as operations:
        losses, logits = step.train(batch)
        step.score_stream(batch._replace(ids=ids[:32]))
        step.score_buffer(ids[:32], slots[:32])
    assert (losses.shape, logits.shape) == ((32,), (32, 10))
    on_host = {name for name, tensors in operations.calls if any(device == "cpu" for device, _ in tensors)}
    assert on_host <= {"aten.lift_fresh.default", "aten._to_copy.default"}


@pytest.mark.slow
@pytest.mark.parametrize(("method", "forgetting_reads"), [("earl", 5), ("er_ace", 1), ("derpp", 1)])
def test_an_epoch_reads_from_the_device_a_few_times_at_most(method, forgetting_reads, monkeypatch):
    training = start(method=method, tasks=1, epochs=40, train_per_class=None, buffer_size=300)
    epochs, reads, to_host = training.epochs(), [], torch.Tensor.cpu
    for _ in range(30):
        next(epochs)
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: (reads.append(1), to_host(tensor))[1])
    with Operations() as operations:
        next(epochs)
        assert 1 <= len(reads) <= forgetting_reads
        reads.clear()
        next(epochs)
        assert len(reads) == 1
    counts = Counter(name for name, _ in operations.calls)
    # Each step of both epochs updates each of the MLP's three weights, so the steps were really watched.
    steps = 2 * math.ceil(len(digits().train.labels) / training.trainer.settings.batch_size)
    assert counts["aten.addmm_.default"] == 3 * steps
    assert counts["aten._local_scalar_dense.default"] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        {"method": "earl", "backbone": "convnet", "augment": True},
        {"method": "earl_derpp", "momentum": 0.5, "consolidation": "fit", "consolidation_epochs": 1},
        {"method": "er_ace", "optimizer": "adam"},
        {"method": "earl_plus"},
        {"method": "er", "lr_schedule": "cosine", "anytime_every": 10},
        *({"method": name, "backbone": "test_vit"} for name in ("earl_l2p", "earl_coda_prompt", "earl_slca")),
    ],
    ids=lambda case: " ".join(map(str, case.values())),
)
def test_graphed_steps_equal_eager_ones_over_a_whole_trial(case, monkeypatch, tiny):
    """The probe sees only a trial's first epochs, so this is what covers task ends and later changes."""
    settings = {**SMALL, "tasks": 2, "batch_size": 4, "train_per_class": 5, "epochs": 2, "lr": 0.01, **case}
    if case.get("backbone") == "test_vit":
        settings |= {"backbone": tiny("test_vit"), "image_size": 32, "slca_samples": 4, "prompt_pool": 6}
    with prepared(settings) as trial:
        eager = trial.start()
        expected = outcome(finish(eager))
        gpu = SimulatedGpu().install(monkeypatch.setattr)
        graphed = trial.start(replace(CPU, cuda_graphs=True))
        result = finish(graphed)
    assert result.row["cuda_graphs"] and gpu.replays >= 8
    assert outcome(result) == expected and bit_equal(state_of(graphed), state_of(eager))


def test_each_sample_gets_its_own_crop_and_flip():
    facts, random = DATASETS["cifar10"], np.random.default_rng(0)
    pixels = random.integers(256, size=(5, 32, 32, 3), dtype=np.uint8)
    images, ids = (
        Images(pixels, Pixels(facts.mean, facts.std, 32), torch.device("cpu"), flips=True),
        random.integers(5, size=600),
    )
    views = images.draw_views(len(ids), random)
    assert [sorted(set(column)) for column in views.T] == [list(range(9)), list(range(9)), [0, 1]]
    batch = images.prepare(images.fetch(ids), torch.tensor(views))
    assert batch.is_contiguous(memory_format=torch.channels_last)
    mean, std = (torch.tensor(values)[:, None, None] for values in (facts.mean, facts.std))
    for inputs, sample, (top, left, flip) in zip(batch[:50], ids, views, strict=False):
        crop = F.pad(torch.tensor(pixels[sample]).permute(2, 0, 1), [4] * 4)[:, top : top + 32, left : left + 32]
        torch.testing.assert_close(inputs, ((crop.flip(2) if flip else crop) - mean) / std)


@pytest.mark.parametrize(
    ("native", "backbone", "expected"), [(True, "resnet18", "bf16"), (True, "mlp", "fp32"), (False, "resnet18", "fp32")]
)
def test_auto_precision_takes_bf16_where_it_pays(native, backbone, expected, monkeypatch):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: native)
    assert Hardware(torch.device("cpu")).precision(resolve({"backbone": backbone})) == expected


@pytest.mark.slow
def test_methods_and_the_classifier_work_on_a_second_device(tmp_path):
    command = ["pytest", "-q", "-p", "tests.support.second_device", "tests/on_second_device.py", "--basetemp", tmp_path]
    run = subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout


def test_a_resumed_trial_keeps_the_patch_filters_that_it_began_with(monkeypatch):
    given = {"method": "ridge", "backbone": "patches", "patch_filters": 4, "tasks": 2, "train_per_class": 2}
    training = begin(**given)
    next(training.epochs())
    checkpoint = training.checkpoint()
    expected = outcome(finish(training))
    # As another device would, this one finds other filters.
    monkeypatch.setattr(patches, "_K_MEANS_ROUNDS", 1)
    (resumed := begin(**given)).resume(checkpoint)
    assert outcome(finish(resumed)) == expected and bit_equal(state_of(resumed), state_of(training))


def test_a_gpu_that_torch_cannot_use_is_named_and_left_alone(monkeypatch, caplog):
    ones = torch.ones

    def ones_without_kernels(*shape, device=None, **options):
        if device is not None and torch.device(device).type == "cuda":
            raise RuntimeError("CUDA error: no kernel image is available for execution on the device\nmore")
        return ones(*shape, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch, "ones", ones_without_kernels)
    monkeypatch.setattr(hardware, "best_device", hardware.best_device.__wrapped__)
    assert Hardware().device == torch.device("cpu")
    assert "Using the CPU, because torch cannot use the GPU: CUDA error: no kernel image" in caplog.text
