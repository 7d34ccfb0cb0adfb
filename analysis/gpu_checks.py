"""python -m analysis.gpu_checks [CHECK...] --data FOLDER

Checks and times on a GPU what cannot be tested without one. Needs neither Ray nor a network. FOLDER holds
CIFAR-100. To carry that to another machine in 43 MiB, first run: --data FOLDER --pack-into SMALL_FOLDER.
"""

import argparse
import gc
import io
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from analysis.trials import start, step_of
from earl_ray.data.sources import load_dataset
from earl_ray.learn import inputs
from earl_ray.learn.hardware import Hardware
from earl_ray.testing.trials import finish
from earl_ray.trial.training import Training

Verdict = tuple[bool, str]
SHORT: dict[str, Any] = {"epochs": 2, "tasks": 2, "train_per_class": 10, "buffer_size": 100}


@dataclass(frozen=True)
class Bench:
    data: str
    hardware: Hardware

    def start(self, graphs: bool | None = None, **given: Any) -> Training:
        hardware = self.hardware if graphs is None else replace(self.hardware, cuda_graphs=graphs)
        return start(hardware, **{"dataset": "cifar100", "data": self.data, "noise_rate": 0.4, **given})


def graphs(bench: Bench) -> Verdict:
    cases: list[dict[str, Any]] = [
        {"method": "earl"},
        {"method": "earl_derpp", "precision": "fp32", "momentum": 0.9, "lr": 0.003},
    ]
    cases.append({"method": "er_ace", "optimizer": "adam", "lr": 1e-3})
    gaps = [_gap(*(_final_state(bench.start(mode, **SHORT, **case)) for mode in (False, True))) for case in cases]
    return all(gap == 0 for gap in gaps), f"largest difference between graphed and eager state: {gaps}"


def streaming(bench: Bench) -> Verdict:
    resident = _final_state(bench.start(**SHORT))
    with patch.object(inputs, "RESIDENT_SHARE", 0):
        gap = _gap(resident, _final_state(bench.start(**SHORT)))
    return gap == 0, f"largest difference between streamed and resident state: {gap}"


def sync(bench: Bench) -> Verdict:
    def strict(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            torch.cuda.set_sync_debug_mode("error")
            try:
                return function(*arguments)
            finally:
                torch.cuda.set_sync_debug_mode("default")

        return call

    for method in ("earl", "earl_derpp"):
        training = bench.start(False, **SHORT, method=method)
        for name in ("train", "score_stream", "score_buffer"):
            setattr(step_of(training), name, strict(getattr(step_of(training), name)))
        finish(training)
    return True, "no step waited for the GPU"


def memory(bench: Bench) -> Verdict:
    training = bench.start(epochs=2)
    megabytes = [torch.cuda.memory_allocated() // 2**20 for _ in training.epochs() if training.at_task_end]
    return max(megabytes[2:]) <= 1.05 * megabytes[1], f"MiB allocated at each task's end: {megabytes}"


def bf16(bench: Bench) -> Verdict:
    full, half = (
        [finish(bench.start(epochs=4, precision=precision, seed=seed)).row["faa"] for seed in range(3)]
        for precision in ("fp32", "bf16")
    )
    noise = 2 * statistics.stdev(full)
    return abs(statistics.fmean(full) - statistics.fmean(half)) <= noise, f"FAA with fp32 {full}, with bf16 {half}"


def packing(bench: Bench) -> Verdict:
    rates = {}
    for side_by_side in (1, 4, 8):
        with multiprocessing.get_context("spawn").Pool(side_by_side) as pool:
            spans = pool.starmap(_timed_trial, [(bench, seed) for seed in range(side_by_side)], chunksize=1)
        rates[side_by_side] = side_by_side / (max(end for _, end in spans) - min(begin for begin, _ in spans))
    gains = {count: round(rate / rates[1], 2) for count, rate in rates.items()}
    return max(gains.values()) >= 2.5, f"throughput by trials side by side: {gains}"


def full(bench: Bench) -> Verdict:
    training, began = bench.start(buffer_size=2000), time.monotonic()
    for share in training.epochs():
        if time.monotonic() - began > 540:
            return False, f"stopped after 9 minutes, at {share:.0%}"
    row = training.result().row
    figures = {name: row.get(name) for name in ("train_seconds", "faa", "ff", "purity", "precision_used")}
    return row["status"] == "finished" and row["train_seconds"] <= 240, f"EARL with a buffer of 2,000: {figures}"


CHECKS = {check.__name__: check for check in (graphs, streaming, sync, memory, bf16, packing, full)}


def _timed_trial(bench: Bench, seed: int) -> tuple[float, float]:
    torch.set_num_threads(1)
    training, began = bench.start(epochs=4, seed=seed), time.time()
    finish(training)
    return began, time.time()


def _final_state(training: Training) -> list[torch.Tensor]:
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        if (row := finish(training).row)["status"] != "finished":
            raise RuntimeError(row["error"])
    return step_of(training).state


def _gap(first: list[torch.Tensor], second: list[torch.Tensor]) -> float:
    return (
        torch.stack([(one - other).abs().max().float() for one, other in zip(first, second, strict=True)]).max().item()
    )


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
    parser = argparse.ArgumentParser(prog="python -m analysis.gpu_checks", description=__doc__)
    parser.add_argument("checks", nargs="*", metavar="CHECK", help=f"{', '.join(CHECKS)} (default: all)")
    parser.add_argument("--data", required=True, metavar="FOLDER")
    parser.add_argument("--pack-into", type=Path, metavar="FOLDER")
    parser.add_argument("--eager", action="store_true", help="time without CUDA graphs")
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no check is called {min(unknown)}")
    if options.pack_into:
        pack(options.data, options.pack_into)
        return 0
    if not torch.cuda.is_available():
        parser.error("there is no GPU here")
    bench, verdicts = Bench(options.data, Hardware(cuda_graphs=not options.eager)), []
    print(f"{bench.hardware.name}, torch {torch.__version__}, data {load_dataset('cifar100', bench.data).fingerprint}")
    for name in options.checks or CHECKS:
        gc.collect()
        passed, figures = CHECKS[name](bench)
        print(f"{name}: {'passed' if passed else 'FAILED'}. {figures}", flush=True)
        verdicts.append(passed)
    return int(not all(verdicts))


if __name__ == "__main__":
    sys.exit(main())
