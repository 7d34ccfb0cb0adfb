"""The GPU checks are rarely run, so their own code is kept working here, on a CPU and a tiny network."""

import pytest
import torch

from analysis import gpu_checks
from analysis.trials import start
from earl_ray.data.sources import load_dataset
from tests.support.trials import CPU
from tests.test_data import images, write_parquet


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cifar100")
    write_parquet(folder, images(100, (32, 32, 3)), "fine_label")
    gpu_checks.pack(str(folder), folder / "small")
    assert (load_dataset("cifar100", str(folder / "small")).train.labels == images(100, (32, 32, 3))[0][1]).all()
    return str(folder / "small")


@pytest.mark.parametrize(
    ("check", "figures"),
    [
        ("graphs", "[0.0, 0.0, 0.0]"),
        ("streaming", "state: 0.0"),
        ("sync", "no step waited"),
        ("memory", f"{[1] * 10}"),
        ("bf16", "with bf16 ["),
        ("full", "'precision_used': 'fp32'"),
    ],
)
def test_a_check_reaches_its_figures(packed, monkeypatch, check, figures):
    small = {"backbone": "linear", "epochs": 2, "lr": 0.001}
    monkeypatch.setattr(gpu_checks, "start", lambda hardware, **given: start(hardware, **{**given, **small}))
    monkeypatch.setattr(torch.cuda, "set_sync_debug_mode", lambda mode: None)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda: 2**20)
    assert figures in gpu_checks.CHECKS[check](gpu_checks.Bench(packed, CPU))[1]
