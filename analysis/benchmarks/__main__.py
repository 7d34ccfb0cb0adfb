"""python -m analysis.benchmarks [NAME...] [OPTIONS], where NAME is a module of this package.

A module is a benchmark if it has a function `measure` that returns its table as text. Each parameter of `measure` gets
the option of the same name. The name `speed` stands for all modules that set `IS_SPEED_TARGET = True`.
"""

import argparse
import importlib
import inspect
import platform
from pathlib import Path

import torch

_FOLDER = Path(__file__).parent


def main() -> None:
    """Run the benchmarks that the command line names, and print their tables."""
    # Reading the sources is much faster than importing every benchmark.
    sources = {path.stem: path.read_text() for path in sorted(_FOLDER.glob("[!_]*.py"))}
    benchmarks = [name for name, source in sources.items() if "\ndef measure(" in source]
    speed_targets = [name for name in benchmarks if "\nIS_SPEED_TARGET = True" in sources[name]]

    parser = _parser(benchmarks, speed_targets)
    options = vars(parser.parse_args())
    names = [each for name in options.pop("names") for each in (speed_targets if name == "speed" else [name])]
    if unknown := set(names) - set(benchmarks):
        parser.error(f"no benchmark is called {min(unknown)}")

    torch.set_num_threads(1)
    print(f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}, torch {torch.__version__}, one thread")
    for name in names or benchmarks:
        measure = importlib.import_module(f"analysis.benchmarks.{name}").measure
        parameters = inspect.signature(measure).parameters
        # An option that is not given leaves a parameter its own default.
        arguments = {
            option: options[option]
            for option, parameter in parameters.items()
            if options.get(option) is not None or parameter.default is parameter.empty
        }
        print(f"\n# {name}", measure(**arguments), sep="\n", flush=True)


def _parser(benchmarks: list[str], speed_targets: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m analysis.benchmarks", description="Run these on an idle machine.")
    names = f"any of {', '.join(benchmarks)}; or speed, for {', '.join(speed_targets)} (default: all)"
    parser.add_argument("names", nargs="*", metavar="NAME", help=names)
    parser.add_argument("--fashion", metavar="FOLDER", help="where Fashion-MNIST is (default: download it)")
    parser.add_argument("--mnist", metavar="FOLDER", help="where MNIST's four .gz files are")
    parser.add_argument("--cifar100", metavar="FOLDER", help="where CIFAR-100 is (default: download it)")
    parser.add_argument("--human", metavar="FILE", help="where CIFAR-100N's labels are (default: download them)")
    parser.add_argument("--data", metavar="FOLDER", help="the folder of real datasets that a benchmark asks for")
    parser.add_argument("--before", metavar="FOLDER", help="a checkout of another release, to time beside this one")
    parser.add_argument("--mammoth", metavar="FOLDER", help="a checkout of Mammoth, to time beside this project")
    parser.add_argument("--seeds", type=int, help="how many seeds (default: the benchmark's own)")
    return parser


if __name__ == "__main__":
    main()
