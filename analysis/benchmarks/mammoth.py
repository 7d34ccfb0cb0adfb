"""Running a checkout of Mammoth in this process, on files that are already here."""

import gzip
import importlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import torch


@contextmanager
def mammoth_trial(checkout: Path, mnist: Path, options: Mapping[str, Any]) -> Iterator[Callable[[], float]]:
    """A function that runs its own training loop with these command-line options, and gives the final accuracy.

    `mnist` is a folder with four .gz files in MNIST's format.
    """
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        # It reads MNIST through two classes, and torchvision gives each a folder.
        for reader in ("MNIST", "MyMNIST"):
            (raw := Path(folder, "MNIST", reader, "raw")).mkdir(parents=True)
            for packed in mnist.glob("*-ubyte.gz"):
                (raw / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
        if str(checkout) not in sys.path:
            sys.path.insert(0, str(checkout))
        # One thread, as for all contenders, and no progress bar.
        fixed = {"num_workers": 0, "non_verbose": 1, "disable_noisy_labels_cache": 1}
        fixed_paths = {"base_path": folder, "checkpoint_path": folder}
        sys.argv = ["main.py", *(f"--{name}={value}" for name, value in {**options, **fixed, **fixed_paths}.items())]
        model, dataset, arguments = importlib.import_module("main").initialize()
        # Its EARL reads this, and its MNIST leaves it unset.
        model.normalization_transform = None
        torch.set_num_threads(1)
        train = importlib.import_module("utils.training").train

        # Its loop returns nothing, and hands each task's accuracies to this method.
        logged: list[list[float]] = []
        log = dataset.log

        def keep_and_log(*given: Any, **named: Any) -> Any:
            logged.append(given[2][0])
            return log(*given, **named)

        dataset.log = keep_and_log

        def run() -> float:
            train(model, dataset, arguments)
            return sum(logged[-1]) / len(logged[-1])

        yield run
