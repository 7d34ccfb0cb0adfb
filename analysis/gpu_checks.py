"""python -m analysis.gpu_checks [CHECK...] --data FOLDER

Checks and times on a GPU what cannot be tested without one. Needs no network, and none of Ray, Optuna and DuckDB.
FOLDER holds CIFAR-100. To carry that to another machine in 43 MiB, first run: --data FOLDER --pack-into SMALL_FOLDER.
"""

import argparse
import gc
import io
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from analysis.trials import start, step_of
from earl_ray.datasets.sources import load_dataset
from earl_ray.errors import describe
from earl_ray.gpu_probe import measure
from earl_ray.gpu_probe.profile import MOST_PER_GPU
from earl_ray.learn import inputs
from earl_ray.learn.hardware import Hardware
from earl_ray.learn.state import first_difference
from earl_ray.settings.search import parse_overrides
from earl_ray.testing.trials import CPU, finish, prepared, state_of
from earl_ray.trial.training import Training
from tests.support.models import save_model

# Whether a check passed, and its figures.
Verdict = tuple[bool, str]
SHORT: dict[str, Any] = {"epochs": 2, "tasks": 2, "train_per_class": 10, "buffer_size": 100}
# A GPU rounds differently, which changes a few predictions.
_LEAST_AGREEMENT = 0.97
# Features in bf16 on a CPU stay above 0.999.
_LEAST_COSINE = 0.99
_MEMORY_GROWTH = 1.05
_PACKING_GAIN = 2.5
_FULL_TARGET_SECONDS = 240
# The full run is given up after this long, so that the checks fit a short loan of a GPU.
_FULL_PATIENCE_SECONDS = 540


@dataclass(frozen=True)
class Setup:
    """Where the checks run, and on what."""

    data: str
    hardware: Hardware
    # Settings that replace those of every check.
    overrides: dict[str, Any] = field(default_factory=dict)

    def settings(self, **given: Any) -> dict[str, Any]:
        """The paper's CIFAR-100 protocol with these changes."""
        return {"dataset": "cifar100", "data": self.data, "noise_rate": 0.4, **given, **self.overrides}

    def start(self, graphs: bool | None = None, **given: Any) -> Training:
        """Such a trial, before its first epoch."""
        hardware = self.hardware if graphs is None else replace(self.hardware, cuda_graphs=graphs)
        return start(hardware, **self.settings(**given))


def probe(setup: Setup) -> Verdict:
    """The probe of a sweep turns CUDA graphs on, and meets no fault."""
    host_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    room = measure.Room(min(MOST_PER_GPU, os.cpu_count() or 1), host_bytes)
    began = time.monotonic()
    with prepared(setup.settings()) as (trial, assets, _):
        profile = measure.probe(trial, assets, setup.hardware, room)
    figures = f"{profile.summary(trial)} {(profile.peak_bytes or 0) >> 20} MiB, {time.monotonic() - began:.0f} seconds"
    return profile.cuda_graphs and not profile.packing_fault, figures


def graphs(setup: Setup) -> Verdict:
    """Whole trials with CUDA graphs equal eager ones, to the bit."""
    cases: list[dict[str, Any]] = [
        {"method": "earl"},
        {"method": "earl_derpp", "precision": "fp32", "momentum": 0.9, "lr": 0.003},
        {"method": "er_ace", "optimizer": "adam", "lr": 1e-3},
    ]
    differences = {}
    for case in cases:
        eager, graphed = (setup.start(mode, **SHORT, **case) for mode in (False, True))
        difference = first_difference(_final_state(eager), _final_state(graphed))
        has_graphs = graphed.trainer.learner.bench.network.has_graphs
        differences[case["method"]] = difference if has_graphs else "nothing was captured"
    return not any(differences.values()), f"first difference between graphed and eager state: {differences}"


def streaming(setup: Setup) -> Verdict:
    """Data that is sent batch by batch gives the same result as data that stays on the GPU."""
    resident = _final_state(setup.start(**SHORT))
    share, inputs.RESIDENT_SHARE = inputs.RESIDENT_SHARE, 0
    try:
        difference = first_difference(resident, _final_state(setup.start(**SHORT)))
    finally:
        inputs.RESIDENT_SHARE = share
    return difference is None, f"first difference between streamed and resident state: {difference}"


def sync(setup: Setup) -> Verdict:
    """No step waits for the GPU. If one does, torch raises."""

    def strict(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            torch.cuda.set_sync_debug_mode("error")
            try:
                return function(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return call

    for method in ("earl", "earl_derpp"):
        training = setup.start(False, **SHORT, method=method)
        for name in ("train", "score_stream", "score_buffer"):
            setattr(step_of(training), name, strict(getattr(step_of(training), name)))
        finish(training)
    return True, "no step waited for the GPU"


def ridge(setup: Setup) -> Verdict:
    """Ridge predicts on the GPU what it does on the CPU."""
    settings = setup.settings(method="ridge", train_per_class=20, tasks=2)
    predictions, figures = [], []
    for hardware in (setup.hardware, CPU):
        training = start(hardware, **settings)
        row, trainer = finish(training).row, training.trainer
        predictions.append(trainer.evaluate(trainer.learner.bench.inputs, training.tasks[0].sample_ids).argmax(1))
        figures.append(f"FAA {row['faa']:.2f} in {row['train_seconds']:.1f} s on {row['device']}")
    agreement = float(np.mean(predictions[0] == predictions[1]))
    return agreement >= _LEAST_AGREEMENT, f"{agreement:.1%} of the predictions agree. {', '.join(figures)}"


def hf(setup: Setup) -> Verdict:
    """Models of transformers train on the GPU, frozen or not, and give the CPU's features. Their weights are random."""
    cosines = {}
    with tempfile.TemporaryDirectory() as folder:
        # A CSV file would need DuckDB.
        texts, rows = Path(folder, "texts.parquet"), range(80)
        columns = {"text": [f"this is text {row} of all" for row in rows], "label": ["abcd"[row % 4] for row in rows]}
        pq.write_table(pa.table(columns), texts)
        for name, data in (("vit", setup.settings()), ("bert", {"dataset": "custom", "data": str(texts)})):
            settings = {**data, **SHORT, "method": "earl", "backbone": save_model(name, Path(folder, name))}
            _final_state(start(replace(setup.hardware, cuda_graphs=False), **settings, freeze=False))
            on_gpu, on_cpu = (
                _frozen_features(hardware, {**settings, "precision": precision})
                for hardware, precision in ((setup.hardware, "auto"), (CPU, "fp32"))
            )
            cosines[name] = round(torch.cosine_similarity(on_gpu, on_cpu).min().item(), 4)
    return min(cosines.values()) >= _LEAST_COSINE, f"least cosine between the GPU's and the CPU's features: {cosines}"


def memory(setup: Setup) -> Verdict:
    """Allocated memory stays level from the second task on."""
    training = setup.start(epochs=2)
    sizes = [torch.cuda.memory_allocated() for _ in training.epochs() if training.at_task_end]
    return max(sizes[2:]) <= _MEMORY_GROWTH * sizes[1], f"MiB at each task's end: {[size >> 20 for size in sizes]}"


def bf16(setup: Setup) -> Verdict:
    """The mean FAA of bf16 is within two standard deviations of fp32's."""
    full, half = (
        [finish(setup.start(epochs=4, precision=precision, seed=seed)).row["faa"] for seed in range(3)]
        for precision in ("fp32", "bf16")
    )
    noise = 2 * statistics.stdev(full)
    return abs(statistics.fmean(full) - statistics.fmean(half)) <= noise, f"FAA with fp32 {full}, with bf16 {half}"


def packing(setup: Setup) -> Verdict:
    """Whole trials side by side multiply the throughput."""
    rates = {}
    for side_by_side in (1, 4, 8):
        with multiprocessing.get_context("spawn").Pool(side_by_side) as pool:
            spans = pool.starmap(_timed_trial, [(setup, seed) for seed in range(side_by_side)], chunksize=1)
        rates[side_by_side] = side_by_side / (max(end for _, end in spans) - min(begin for begin, _ in spans))
    gains = {count: round(rate / rates[1], 2) for count, rate in rates.items()}
    return max(gains.values()) >= _PACKING_GAIN, f"throughput by trials side by side: {gains}"


def full(setup: Setup) -> Verdict:
    """The paper's run takes at most four minutes."""
    training, began = setup.start(buffer_size=2000), time.monotonic()
    for share in training.epochs():
        if time.monotonic() - began > _FULL_PATIENCE_SECONDS:
            return False, f"stopped after {_FULL_PATIENCE_SECONDS} seconds, at {share:.0%}"
    row = training.result().row
    figures = {name: row.get(name) for name in ("train_seconds", "faa", "ff", "purity", "precision_used")}
    is_in_time = row["status"] == "finished" and row["train_seconds"] <= _FULL_TARGET_SECONDS
    return is_in_time, f"EARL with a buffer of 2,000: {figures}"


CHECKS = {each.__name__: each for each in (probe, graphs, streaming, sync, ridge, hf, memory, bf16, packing, full)}


def _timed_trial(setup: Setup, seed: int) -> tuple[float, float]:
    torch.set_num_threads(1)
    training, began = setup.start(epochs=4, seed=seed), time.time()
    finish(training)
    return began, time.time()


def _final_state(training: Training) -> dict[str, torch.Tensor]:
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        if (row := finish(training).row)["status"] != "finished":
            raise RuntimeError(row["error"])
    return state_of(training)


def _frozen_features(hardware: Hardware, settings: dict[str, Any]) -> torch.Tensor:
    """Of the first task's samples, computed anew. The cache would hand one device the other's."""
    cache_before = os.environ.get("EARL_RAY_CACHE", "")
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EARL_RAY_CACHE"] = cache
        try:
            training = start(hardware, **settings, freeze=True, augment=False)
            _final_state(training)
            return training.trainer.learner.bench.inputs.fetch(np.sort(training.tasks[0].sample_ids)).cpu()
        finally:
            os.environ["EARL_RAY_CACHE"] = cache_before


def pack(data: str, folder: Path) -> None:
    """CIFAR-100 as JPEG of quality 93 without chroma subsampling. It is lossy: say so beside any figure from it."""

    def jpeg(pixels: Any) -> bytes:
        Image.fromarray(pixels).save(content := io.BytesIO(), "JPEG", quality=93, subsampling=0)
        return content.getvalue()

    dataset = load_dataset("cifar100", data)
    folder.mkdir(parents=True, exist_ok=True)
    for name, split in (("train", dataset.train), ("test", dataset.test)):
        table = pa.table({"img": [jpeg(pixels) for pixels in split.array], "fine_label": split.labels})
        pq.write_table(table, folder / f"{name}.parquet", compression="zstd")


def main() -> int:
    """Run the checks that the command line names. The status is 1 if any fails."""
    parser = argparse.ArgumentParser(prog="python -m analysis.gpu_checks", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)} (default: all)")
    parser.add_argument("--data", required=True, metavar="FOLDER")
    parser.add_argument("--pack-into", type=Path, metavar="FOLDER")
    parser.add_argument("--eager", action="store_true", help="time without CUDA graphs")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="a setting for every check")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no check is called {min(unknown)}")
    if options.pack_into:
        pack(options.data, options.pack_into)
        return 0
    overrides = {name: values[0] for name, values in parse_overrides(options.set).items()}
    setup = Setup(options.data, Hardware(cuda_graphs=not options.eager), overrides)
    if not setup.hardware.is_gpu:
        parser.error("there is no GPU here")
    print(f"{setup.hardware.name}, torch {torch.__version__}, data {load_dataset('cifar100', setup.data).fingerprint}")
    failures = 0
    for name in options.checks or CHECKS:
        gc.collect()
        try:
            passed, figures = CHECKS[name](setup)
        except Exception as error:
            passed, figures = False, describe(error)
        print(f"{name}: {'passed' if passed else 'FAILED'}. {figures}", flush=True)
        failures += not passed
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
