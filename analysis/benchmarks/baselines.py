"""The standard baselines beside Mammoth's, at the DER paper's settings, on a share of split and of permuted MNIST.

`--mammoth` names a checkout of it, and `--mnist` a folder with the dataset's four .gz files.
"""

import gzip
import statistics
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

from analysis.benchmarks.mammoth import mammoth_trial
from analysis.benchmarks.turns import take_turns
from analysis.trials import start
from earl_ray.console.text import table
from earl_ray.learn.hardware import Hardware
from earl_ray.report.published import FOLDER
from earl_ray.settings.resolve import resolve
from earl_ray.settings.search import read_search
from earl_ray.testing.trials import finish

IS_SPEED_TARGET = True

# Both libraries get one in so many training and test images. Mammoth would need over an hour for all of them.
_ONE_IN = {"classes": 5, "permuted": 40}
_SEARCHES = {"classes": "der_table_4", "permuted": "der_table_2", "rotated": "der_table_2"}
# Mammoth's names, where they are not ours.
_DATASETS = {"classes": "seq-mnist", "permuted": "perm-mnist", "rotated": "rot-mnist"}
_METHODS = {"finetune": "sgd", "ewc": "ewc_on"}
_OWN_SETTINGS = {
    "ewc_lambda": "e_lambda",
    "ewc_gamma": "gamma",
    "si_c": "c",
    "si_xi": "xi",
    "lwf_alpha": "alpha",
    "lwf_temperature": "softmax_temp",
    "gem_gamma": "gamma",
    "der_alpha": "alpha",
    "derpp_alpha": "alpha",
    "derpp_beta": "beta",
    "bic_temperature": "temp",
    "bic_held_out": "valset_split",
}

Given = dict[str, Any]


def measure(mnist: str | None, mammoth: str | None) -> str:
    """CPU seconds of training and testing, without start-up."""
    if not (mnist and mammoth):
        return "It needs --mnist and --mammoth."
    with tempfile.TemporaryDirectory() as folder:
        trials = []
        for scenario, one_in in _ONE_IN.items():
            data = _write_share(Path(mnist), Path(folder, scenario), one_in)
            trials += [{**given, "data": str(data)} for given in paper_trials(scenario) if given["method"] != "joint"]
            if scenario == "classes":
                trials += [{"dataset": "mnist", "data": str(data), "method": name} for name in ("er_ace", "bic")]
        # The first trial of a process pays for imports, so it is run twice.
        trials.insert(0, trials[0])
        contenders = {"ours": partial(_ours, trials), "theirs": partial(_theirs, Path(mammoth).absolute(), trials)}
        slices = take_turns(contenders)

    lines, ratios = [], []
    # A contender's slices are in turn a trial's set-up and its run.
    for given, ours, theirs in zip(trials[1:], slices["ours"][3::2], slices["theirs"][3::2], strict=True):
        line = [given.get("scenario", "classes"), given["method"], f"{ours[0]:.2f}"]
        if isinstance(theirs[1], str):
            lines.append([*line, None, None, f"{ours[1]:.1f}", theirs[1]])
        else:
            ratios.append(theirs[0] / ours[0])
            lines.append([*line, f"{theirs[0]:.2f}", f"{ratios[-1]:.1f}", f"{ours[1]:.1f}", f"{theirs[1]:.1f}"])
    header = ["scenario", "method", "seconds", "Mammoth's", "times its speed", "FAA", "Mammoth's FAA"]
    return f"{table(header, lines)}\nThe median is {statistics.median(ratios):.1f} times its speed."


def paper_trials(scenario: str, seed: int = 0) -> list[Given]:
    """The settings of the shipped search's trials under this scenario."""
    every = read_search(FOLDER / f"{_SEARCHES[scenario]}.yaml").combinations()
    return [dict(given) for given in every if (given.get("scenario", "classes"), given["seed"]) == (scenario, seed)]


def mammoth_options(given: Given) -> dict[str, Any]:
    """Its command-line options for the same trial."""
    settings = resolve(given)
    options = {
        "dataset": _DATASETS[settings.scenario],
        "model": _METHODS.get(settings.method, settings.method),
        "lr": settings.lr,
        "batch_size": settings.batch_size,
        "n_epochs": settings.epochs,
        "seed": settings.seed,
        "opt_wd" if settings.method == "icarl" else "optim_wd": settings.weight_decay,
        **{_OWN_SETTINGS[name]: value for name, value in settings.own.items() if name in _OWN_SETTINGS},
    }
    if settings.buffer_size:
        replayed = settings.own.get("replay_batch_size", settings.batch_size)
        options |= {"buffer_size": settings.buffer_size, "minibatch_size": replayed}
    return options


def _ours(trials: list[Given]) -> Iterator[Any]:
    yield None
    for given in trials:
        training = start(Hardware(torch.device("cpu")), **given)
        yield None
        yield finish(training).row["faa"]


def _theirs(checkout: Path, trials: list[Given]) -> Iterator[Any]:
    yield None
    for given in trials:
        with mammoth_trial(checkout, Path(given["data"]), mammoth_options(given)) as run:
            yield None
            try:
                outcome: float | str = run()
            except Exception as error:
                outcome = f"fails: {str(error)[:60]}"
            yield outcome


def _write_share(source: Path, target: Path, one_in: int) -> Path:
    """The first of the images and labels, in the same format."""
    target.mkdir()
    for packed in source.glob("*-ubyte.gz"):
        content = gzip.decompress(packed.read_bytes())
        # The fourth byte is the number of dimensions. Each then has four bytes for its size, the samples' first.
        header = 4 + 4 * content[3]
        count = int.from_bytes(content[4:8], "big")
        kept = count // one_in
        samples = content[header : header + (len(content) - header) // count * kept]
        shortened = content[:4] + kept.to_bytes(4, "big") + content[8:header] + samples
        (target / packed.name).write_bytes(gzip.compress(shortened, compresslevel=1))
    return target
