"""What frozen features in bf16 do to accuracy, with `ridge` at 40% symmetric noise.

`--data` names a folder with `eurosat/` and `own/banking77/`.
"""

import statistics
from pathlib import Path
from typing import Any

import numpy as np

from analysis.trials import start
from earl_ray.architecture.base import SampleSet
from earl_ray.console.text import table
from earl_ray.testing.trials import CPU, finish
from earl_ray.trial.training import Training

_COMMON = {"method": "ridge", "noise_rate": 0.4, "freeze": True}
_EUROSAT = {"dataset": "eurosat", "data": "eurosat", "train_per_class": 60, "interpolation": "bilinear"}
_BANKING = {"dataset": "custom", "data": "own/banking77", "label_column": "category", "train_per_class": 10, "tasks": 7}
_CASES: list[dict[str, Any]] = [
    {**_EUROSAT, "backbone": "timm:resnet18.a1_in1k", "image_size": 64},
    {**_EUROSAT, "backbone": "timm:vit_tiny_patch16_224.augreg_in21k_ft_in1k", "image_size": 96},
    {**_BANKING, "backbone": "hf:sentence-transformers/all-MiniLM-L6-v2"},
]


def measure(data: str | None, seeds: int = 3) -> str:
    """FAA in each precision, and how many predictions of a bf16 model stay the same on features in fp32."""
    if data is None:
        return "This benchmark needs --data."
    lines = []
    for case in _CASES:
        given, line = {**_COMMON, **case, "data": str(Path(data, case["data"]))}, [case["backbone"]]
        for precision in ("fp32", "bf16"):
            trainings = [start(CPU, **given, precision=precision, seed=seed) for seed in range(seeds)]
            faas = [finish(training).row["faa"] for training in trainings]
            line.append(f"{statistics.fmean(faas):.2f} ± {statistics.stdev(faas):.2f}")
        lines.append([*line, f"{statistics.fmean(map(_agreement, trainings)):.2%}"])
    return table(["encoder", "FAA in fp32", "FAA in bf16", "same predictions in fp32"], lines)


def _agreement(training: Training) -> float:
    """An export's program computes in fp32, and so does its model on a machine without native bf16."""
    trainer, samples = training.trainer, SampleSet.cached(training._dataset.test.inputs)
    predictions = []
    for precision in ("bf16", "fp32"):
        trainer.architecture.feature_precision = precision
        predictions.append(trainer.evaluate(trainer.inputs(samples), np.arange(len(samples.samples))).argmax(1))
    return float(np.mean(predictions[0] == predictions[1]))
