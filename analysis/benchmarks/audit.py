"""The audit on frozen CIFAR-100 features: beside cleanlab on human labels, and its estimate of the noise rate."""

import importlib.util
import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import cross_val_predict
from threadpoolctl import threadpool_limits

from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.datasets.sources import load_dataset
from earl_ray.model.audit import audit_learnt_labels
from earl_ray.testing.trials import CPU, finish
from earl_ray.trial.training import Training

# Lower seeds served to develop the method.
FIRST_SEED = 10
FROZEN_RESNET: dict[str, Any] = {
    "backbone": "timm:resnet18.a1_in1k",
    "freeze": True,
    "image_size": 128,
    "interpolation": "bilinear",
}
RANKING_COLUMNS = ["ranking", "AUROC", "wrong in the top 1,000", "CPU seconds"]
_SYNTHETIC = [("symmetric", 0), ("symmetric", 0.4), ("asymmetric", 0.4)]


def measure(cifar100: str | None, human: str | None) -> str:
    """The rankings of CIFAR-100N's labels, and the estimated noise rates."""
    given: dict[str, Any] = {"dataset": "cifar100", "data": cifar100, "method": "ridge", "seed": FIRST_SEED}
    true_labels = load_dataset("cifar100", cifar100).train.labels
    noises: dict[str, dict[str, Any]] = {
        f"{noise} {rate}": {"noise": noise, "noise_rate": rate} for noise, rate in _SYNTHETIC
    }
    noises["human"] = {"noise": "human", "noise_file": human}
    lines = []
    with threadpool_limits(1):
        for name, noise in noises.items():
            # Its sums do not depend on how the samples are split into tasks.
            training = start(CPU, **given, **FROZEN_RESNET, **noise, tasks=1)
            realised = finish(training).row["realised_noise_rate"]
            estimated = audit_learnt_labels(training.trainer, tasks_are_fixed=False).noise_rate
            lines.append([name, f"{realised:.3f}", f"{estimated:.3f}"])
        is_wrong = training.trainer.learner.bench.labels != true_labels
        # This penalty suits noisy labels far better than scikit-learn's default.
        ranked = rankings(training, is_wrong, inverse_penalties=[0.001], of_encoder=True)
    return f"{table(RANKING_COLUMNS, ranked)}\n\n{table(['noise', 'rate', 'estimate'], lines)}"


def rankings(
    training: Training, is_wrong: np.ndarray, inverse_penalties: Sequence[float], *, of_encoder: bool = False
) -> list[list[str]]:
    """A finished trial's audit, and cleanlab's ranking if that is installed, as lines of `RANKING_COLUMNS`.

    cleanlab gets cross-validated logistic regression on the features of the head, or else on those `of_encoder`.
    """

    def line(name: str, suspicion: np.ndarray, since: float) -> list[str]:
        auroc, precision = roc_auc_score(is_wrong, suspicion), is_wrong[np.argsort(-suspicion)[:1000]].mean()
        return [name, f"{auroc:.3f}", f"{precision:.3f}", f"{time.process_time() - since:.0f}"]

    began = time.process_time()
    audit = audit_learnt_labels(training.trainer, tasks_are_fixed=False)
    lines = [line("audit", audit.scores[audit.ids.argsort()], began)]
    if importlib.util.find_spec("cleanlab"):
        from cleanlab.rank import get_label_quality_scores

        bench, ids = training.trainer.learner.bench, np.arange(len(is_wrong))
        inputs = bench.inputs
        features = inputs.apply(inputs.prepare, ids, len(ids)) if of_encoder else bench.network.embed(inputs, ids)
        for inverse_penalty in inverse_penalties:
            began = time.process_time()
            model = LogisticRegression(C=inverse_penalty, max_iter=1000)
            shares = cross_val_predict(model, features, bench.labels, method="predict_proba")
            suspicion = -get_label_quality_scores(bench.labels, shares)
            lines.append(line(f"cleanlab, C={inverse_penalty:g}", suspicion, began))
    return lines
