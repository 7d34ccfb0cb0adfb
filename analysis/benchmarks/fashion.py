"""The Fashion protocol: the product, bare steps and Avalanche, taking turns task by task."""

import importlib.util
import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from analysis.benchmarks.bare import bare_steps
from analysis.benchmarks.turns import Contender, take_turns, total, use_checkout
from earl_ray.backbones import build_classifier
from earl_ray.console.text import table
from earl_ray.datasets.sources import load_dataset
from earl_ray.protocol.stream import noisy_labels, split_into_tasks
from earl_ray.results.metrics import accuracy_among
from earl_ray.settings.resolve import resolve

# The dataset's defaults are the rest of the protocol.
PROTOCOL = {"dataset": "fashion_mnist", "noise_rate": 0.4, "precision": "fp32"}


def measure(fashion: str | None, seeds: int = 3) -> str:
    runs = [take_turns(_contenders({**PROTOCOL, "data": fashion, "seed": seed})) for seed in range(seeds)]
    seconds = {name: statistics.fmean(total(run[name]) for run in runs) for name in runs[0]}

    def line(name: str) -> list[Any]:
        results = [run[name][-1][1] or {} for run in runs]
        means = [
            f"{statistics.fmean(result[column] for result in results):.{digits}f}" if column in results[0] else None
            for column, digits in (("faa", 1), ("purity", 3))
        ]
        return [name, f"{seconds[name]:.1f}", f"{seconds[name] / seconds['bare']:.2f}", *means]

    report = table(["contender", "seconds", "times bare", "FAA", "purity"], [line(name) for name in seconds])
    if "avalanche er_ace" not in seconds:
        return f"{report}\nAvalanche is not installed."
    return f"{report}\ner_ace has {seconds['avalanche er_ace'] / seconds['er_ace']:.2f} times Avalanche's speed."


def _contenders(given: dict[str, Any]) -> dict[str, Contender]:
    settings = resolve(given)
    dataset = load_dataset(settings.dataset, settings.data)
    tasks = split_into_tasks(noisy_labels(dataset, settings), dataset, settings).tasks
    steps = [-(-len(task.sample_ids) // 32) * task.epochs // 2 for task in tasks]
    contenders: dict[str, Contender] = {
        "bare": partial(bare_steps, settings.dataset, "mlp", [[(32, count), (64, count)] for count in steps]),
        "earl": partial(product_tasks, {**given, "method": "earl"}),
        "er_ace": partial(product_tasks, {**given, "method": "er_ace"}),
    }
    if importlib.util.find_spec("avalanche"):
        contenders["avalanche er_ace"] = partial(avalanche_tasks, given)
    return contenders


def product_tasks(given: dict[str, Any], checkout: str | None = None) -> Iterator[Any]:
    """A contender whose slices are the tasks of this trial, as this release or the one in `checkout` runs it."""
    if checkout:
        use_checkout(checkout)
    from analysis.trials import start
    from earl_ray.learn.hardware import Hardware

    training = start(Hardware(torch.device("cpu")), **given)
    yield None
    for share in training.epochs():
        if training.at_task_end:
            yield training.result().row if share == 1 else None


def avalanche_tasks(given: dict[str, Any]) -> Iterator[Any]:
    """On the same noisy labels, as ready tensors, with no logging and no metrics of its own."""
    from avalanche.benchmarks import nc_benchmark
    from avalanche.training import ER_ACE
    from avalanche.training.plugins import EvaluationPlugin

    settings = resolve(given)
    dataset = load_dataset(settings.dataset, settings.data)
    torch.manual_seed(settings.seed)

    def tensors(pixels: np.ndarray, labels: np.ndarray) -> Any:
        samples: Any = torch.utils.data.TensorDataset(torch.tensor(pixels) / 255, torch.tensor(labels))
        samples.targets = labels.tolist()
        return samples

    train, test = (
        tensors(dataset.train.array, noisy_labels(dataset, settings)),
        tensors(dataset.test.array, dataset.test.labels),
    )
    benchmark = nc_benchmark(train, test, settings.tasks, task_labels=False, shuffle=False)
    model = build_classifier("mlp", (28, 28, 1), 10, settings.seed)
    strategy = ER_ACE(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=settings.lr),
        criterion=torch.nn.CrossEntropyLoss(),
        mem_size=settings.buffer_size,
        batch_size_mem=32,
        train_mb_size=32,
        train_epochs=settings.epochs,
        evaluator=EvaluationPlugin(loggers=[]),
    )
    yield None
    for experience in benchmark.train_stream:
        strategy.train(experience)
        logits = model(test.tensors[0]).detach().numpy()
        # The test classes are balanced, so after the last task this is the FAA.
        yield {"faa": accuracy_among(logits, dataset.test.labels, np.arange(10))}
