"""python -m analysis.benchmarks [NAME...] [--fashion FOLDER] [--cifar100 FOLDER] [--human FILE]"""

import argparse
import platform
from collections.abc import Callable

import torch

from analysis.benchmarks import audit, fashion, memory, report, resnet, scaling, sweeps, update


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m analysis.benchmarks", description="Run these on an idle machine.")
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="fashion, resnet, scaling, sweep, store, report, memory, audit or update",
    )
    parser.add_argument("--fashion", metavar="FOLDER", help="where Fashion-MNIST is (default: download it)")
    parser.add_argument("--cifar100", metavar="FOLDER", help="where CIFAR-100 is (default: download it)")
    parser.add_argument("--human", metavar="FILE", help="where CIFAR-100N's labels are (default: download them)")
    parser.add_argument("--seeds", type=int, default=3, help="seeds of the Fashion protocol")
    options = parser.parse_args()
    benchmarks: dict[str, Callable[[], str]] = {
        "fashion": lambda: fashion.measure(options.fashion, options.seeds),
        "resnet": resnet.measure,
        "scaling": lambda: scaling.measure(options.fashion),
        "sweep": sweeps.measure_overhead,
        "store": sweeps.measure_store,
        "report": report.measure,
        "memory": memory.measure,
        "audit": lambda: audit.measure(options.cifar100, options.human),
        "update": lambda: update.measure(options.fashion, options.seeds),
    }
    if unknown := set(options.names) - set(benchmarks):
        parser.error(f"no benchmark is called {min(unknown)}")
    torch.set_num_threads(1)
    print(f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}, one thread")
    for name in options.names or benchmarks:
        print(f"\n# {name}", benchmarks[name](), sep="\n", flush=True)


if __name__ == "__main__":
    main()
