"""python -m analysis.benchmarks [NAME...] [--fashion FOLDER]"""

import argparse
import platform
from collections.abc import Callable

import torch

from analysis.benchmarks import fashion, resnet, scaling, sweeps


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m analysis.benchmarks", description="Run these on an idle machine.")
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help="fashion, resnet, scaling, sweep or store (default: all)"
    )
    parser.add_argument("--fashion", metavar="FOLDER", help="where Fashion-MNIST is (default: download it)")
    parser.add_argument("--seeds", type=int, default=3, help="seeds of the Fashion protocol")
    options = parser.parse_args()
    benchmarks: dict[str, Callable[[], str]] = {
        "fashion": lambda: fashion.measure(options.fashion, options.seeds),
        "resnet": resnet.measure,
        "scaling": lambda: scaling.measure(options.fashion),
        "sweep": sweeps.measure_overhead,
        "store": sweeps.measure_store,
    }
    if unknown := set(options.names) - set(benchmarks):
        parser.error(f"no benchmark is called {min(unknown)}")
    print(f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}, one thread")
    for name in options.names or benchmarks:
        print(f"\n# {name}", benchmarks[name](), sep="\n", flush=True)


if __name__ == "__main__":
    main()
