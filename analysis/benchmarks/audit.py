"""The audit on frozen CIFAR-100 features: beside cleanlab on human labels, and its estimate of the noise rate."""

import importlib.util
import time
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.data.sources import load_dataset
from earl_ray.results.card import AUDIT
from earl_ray.results.tables import from_parquet
from earl_ray.testing.trials import CPU, finish

_FROZEN = {"dataset": "cifar100", "backbone": "timm:resnet18.a1_in1k", "freeze": True, "image_size": 128}
_SYNTHETIC = [*(("symmetric", rate) for rate in (0, 0.2, 0.4, 0.6)), ("asymmetric", 0.4), ("systematic", 0.4)]


def measure(cifar100: str | None, human: str | None) -> str:
    given: dict[str, Any] = {**_FROZEN, "data": cifar100, "epochs": 10, "buffer_size": 2000, "save_model": True}
    with threadpool_limits(1):
        lines = []
        for noise, rate in _SYNTHETIC:
            row = finish(start(CPU, **given, noise=noise, noise_rate=rate)).row
            lines.append([f"{noise} {rate}", *_estimates(row)])
        ranking, row = _beside_cleanlab({**given, "noise": "human", "noise_file": human})
    estimates = table(["noise", "rate", "estimate", "purity", "estimate"], [*lines, ["human", *_estimates(row)]])
    return f"{ranking}\n\n{estimates}"


def _estimates(row: dict[str, Any]) -> list[str]:
    return [
        f"{row[name]:.3f}" for name in ("realised_noise_rate", "estimated_noise_rate", "purity", "estimated_purity")
    ]


def _beside_cleanlab(given: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    training = start(CPU, **given)
    bench = training.model.learner.bench
    is_wrong, began = bench.labels != load_dataset("cifar100", given["data"]).train.labels, time.process_time()

    def line(name: str, suspicion: np.ndarray, since: float) -> list[str]:
        precision = is_wrong[np.argsort(-suspicion)[:1000]].mean()
        return [
            name,
            f"{roc_auc_score(is_wrong, suspicion):.3f}",
            f"{precision:.3f}",
            f"{time.process_time() - since:.0f}",
        ]

    result = finish(training)
    lines = [
        line("audit, with its trial", from_parquet(result.files[AUDIT]).sort_by("sample_id")["score"].to_numpy(), began)
    ]
    if importlib.util.find_spec("cleanlab"):
        from cleanlab.rank import get_label_quality_scores

        features = bench.network.embed(bench.inputs, np.arange(len(is_wrong)))
        # scikit-learn's default, and a penalty that suits noisy labels far better.
        for inverse_penalty in (1.0, 0.001):
            began = time.process_time()
            model = LogisticRegression(C=inverse_penalty)
            shares = cross_val_predict(model, features, bench.labels, method="predict_proba")
            lines.append(
                line(f"cleanlab, C={inverse_penalty:g}", -get_label_quality_scores(bench.labels, shares), began)
            )
    return table(["ranking", "AUROC", "wrong in the top 1,000", "CPU seconds"], lines), result.row
