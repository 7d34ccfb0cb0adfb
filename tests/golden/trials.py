"""A tiny trial of every method and part, reduced to a few numbers that show any change in what it computes."""

import hashlib
import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file

from earl_ray.backbones.preprocessing import Pixels
from earl_ray.settings.identity import Fingerprints, trial_id
from earl_ray.settings.resolve import resolve
from tests.support.models import save_model
from tests.support.trials import begin, finish

PINNED = Path(__file__).with_name("results.json")
# The trials run in doubles, where CPUs differ far less than this. A few statistics are kept in single precision.
TOLERANCE = 1e-5

# A task has about 45 samples, so its last batch is short.
COMMON = {
    "tasks": 2,
    "epochs": 3,
    "train_per_class": 9,
    "batch_size": 16,
    "noise_rate": 0.25,
    "buffer_size": 20,
    "precision": "fp32",
    "lr": 0.02,
    "warmup_epochs": 1,
    "consolidation_epochs": 3,
    "finetune_epochs": 2,
    "spr_expert_epochs": 3,
    "spr_base_epochs": 3,
    "spr_graphs": 2,
    "rainbow_views": 3,
    "slca_samples": 4,
    "prompt_pool": 6,
}
CONVNET = {"backbone": "convnet", "augment": True, "momentum": 0.5}
VIT = {"backbone": "timm:tiny", "image_size": 32, "lr": 0.003, "train_per_class": 4, "batch_size": 8, "epochs": 2}

FROM_SCRATCH = [
    *("earl", "earl_plus", "er_ace", "er", "derpp", "earl_derpp", "finetune", "joint", "second_split", "gdumb"),
    *("puridiver", "puridiver_me", "idividemix", "spr", "cnll", "cltr", "co2l", "slda"),
    *("der", "icarl", "bic", "gem", "agem", "lwf", "ewc", "si", "ncm"),
]
CONSOLIDATIONS = ("fit", "mixmatch", "coteaching", "dividemix", "puridiver")
CASES = [
    *({"method": name} for name in FROM_SCRATCH),
    *({"method": name, **CONVNET} for name in ("earl", "er", "earl_derpp", "earl_plus", "gdumb", "idividemix")),
    *({"method": name, **VIT} for name in ("earl_l2p", "earl_coda_prompt", "earl_slca")),
    *({"method": name, **VIT, "buffer_size": 0} for name in ("l2p", "coda_prompt", "slca")),
    *({"method": name, **VIT, "consolidation": "fit"} for name in ("l2p", "slca")),
    *({"method": "earl", "admission": name} for name in ("all", "gmm")),
    *({"method": "earl", "eviction": name} for name in ("reservoir", "lass", "balanced", "herding", "rainbow")),
    *({"method": "derpp", "eviction": name} for name in ("bifold", "herding", "puridiver")),
    *({"method": "earl", "consolidation": name, "augment": True} for name in CONSOLIDATIONS),
    *({"method": "gdumb", "consolidation": name} for name in ("coteaching", "dividemix")),
    *({"method": name, "alpha": "auto"} for name in ("earl", "earl_plus")),
    *({"method": name, "backbone": "linear"} for name in ("slda", "earl_plus")),
    *({"method": "earl", "noise": name} for name in ("none", "asymmetric")),
    {"method": "ridge", "backbone": "linear"},
    {"method": "ridge", "backbone": "patches", "patch_filters": 4},
    {"method": "ridge", **VIT, "random_features": 64},
    {"method": "earl", "amnesia": False},
    {"method": "earl", "predict_by": "buffer_means"},
    *({"method": name, **CONVNET} for name in ("icarl", "gem", "ewc")),
    *({"method": name, "amnesia": True, "admission": "alpha", "eviction": "bifold"} for name in ("bic", "gem")),
    {"method": "er_ace", "optimizer": "adamw", "lr": 0.003, "weight_decay": 0.1, "consolidation": "fit"},
    {"method": "earl", **VIT, "freeze": True, "augment": True},
]


def name_of(case):
    return " ".join(f"{name}={value}" for name, value in case.items())


def save_tiny_vit(folder):
    """Its weights come from NumPy, so that they do not depend on timm's release."""
    backbone = save_model("test_vit", folder)
    random = np.random.default_rng(0)
    weights = {
        name: (0.05 * random.standard_normal(values.shape) + ("norm" in name and "weight" in name)).astype(np.float32)
        for name, values in sorted(load_file(folder / "model.safetensors").items())
    }
    (folder / "model.safetensors").unlink()
    save_file(weights, folder / "model.safetensors")
    return backbone


@contextmanager
def in_doubles():
    scale_pixels = Pixels.forward
    torch.set_default_dtype(torch.float64)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(Pixels, "forward", lambda module, pixels: scale_pixels(module, pixels).double())
            yield
    finally:
        torch.set_default_dtype(torch.float32)


def measure(case, tiny_vit):
    given = {**COMMON, **case}
    identity = trial_id(resolve(given), Fingerprints("data"))
    if given.get("backbone") == VIT["backbone"]:
        given["backbone"] = tiny_vit
    with in_doubles():
        training = begin(**given)
        result = finish(training)
        bench = training.trainer.learner.bench
        logits = bench.network.evaluate(
            training.trainer.learner.predictor, bench.inputs, np.flatnonzero(bench.labels >= 0)
        )
    epochs, entries = result.details["epochs"].to_pandas(), result.details["buffer"]["sample_id"].to_pylist()
    return {
        "trial_id": identity,
        "buffer": hashlib.sha256(repr(entries).encode()).hexdigest()[:12],
        "admissions": int(epochs.admissions.sum()),
        "faa": result.row["faa"],
        "loss_clean": float(epochs.loss_clean.sum()),
        "loss_noisy": float(epochs.loss_noisy.sum()),
        "logit_spread": float(logits.std(1).mean()),
    }


def read_pinned():
    return json.loads(PINNED.read_text())


def within_tolerance(result):
    return {
        name: pytest.approx(value, rel=TOLERANCE) if isinstance(value, float) else value
        for name, value in result.items()
    }
