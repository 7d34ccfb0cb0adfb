"""`earl-ray run`."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from earl_ray.console import text
from earl_ray.console.progress import ProgressDisplay
from earl_ray.errors import InputError, SweepError, describe
from earl_ray.locations import store_location
from earl_ray.results.load import load
from earl_ray.results.words import as_typed
from earl_ray.settings.search import Values, parse_overrides
from earl_ray.settings.usercode import in_user_code
from earl_ray.store.schema import Row
from earl_ray.store.store import Store
from earl_ray.sweeps.repeat import changed_content, settings_to_repeat
from earl_ray.sweeps.single import run_single


def main(assignments: list[str], store: str | None, source: str | None, trial: str | None) -> int:
    """Run one trial, given by its settings or by its row in the store `source`, and print its result."""
    if (source is None) != (trial is None):
        raise InputError("--from and --trial go together, as in --from results/mine --trial 530e07d0.")
    changes = _single_values(assignments)
    target = None if store is None else Store(store_location(store))
    given, original, source_store = changes, {}, None
    if source is not None and trial is not None:
        results = load(source)
        original, source_store = results.row_with_id(trial), results.stores[0]
        given = settings_to_repeat(original, changes)
        options = [f"--set {shlex.quote(f'{name}={as_typed(value)}')}" for name, value in given.items()]
        print(f"Repeating trial {original['trial_id']}:", *options)

    warnings: list[str] = []
    try:
        with ProgressDisplay(trials=1, cost=1) as display:
            row = run_single(
                given,
                target,
                lambda share: display.advance(0, share),
                display.note,
                warn=warnings.append,
                validation=original.get("validation"),
                source=source_store,
                while_training=partial(_process_tuned_for_training, original.get("threads")),
            )
        if original:
            warnings += changed_content(original, row, changes)
        print(_result(row), "", *text.problems([row]), sep="\n")
    except (InputError, BrokenPipeError):
        raise
    except Exception as error:
        raise SweepError(f"The trial failed. {describe(error)}{in_user_code(error)}") from None
    finally:
        # After the result, where they are read, and also after a failure.
        for warning in warnings:
            print(warning)
    print(f"Store: {target.address}" if target else "Not stored. Add --store FOLDER to keep its tables.")
    return 0


def _single_values(assignments: list[str]) -> Values:
    given = {}
    for name, values in parse_overrides(assignments).items():
        if len(values) > 1:
            raise InputError(f"--set {name} has several values, and run does one trial. Use earl-ray sweep.")
        given[name] = values[0]
    return given


@contextmanager
def _process_tuned_for_training(threads: int | None) -> Iterator[None]:
    """The command owns its process, so it may change malloc for good. A repeat needs equal threads to round alike."""
    from earl_ray.learn.hardware import keep_freed_memory, using_threads

    keep_freed_memory()
    with using_threads(threads):
        yield


def _result(row: Row) -> str:
    if row["phase"] != "search":
        summary = text.summary([row])
        return summary if row["test_accuracy"] is None else f"{summary}\n\n{text.accuracy(row)}"
    measure = "no result" if row["val_faa"] is None else f"validation FAA {row['val_faa']:.2f}"
    return f"This is a tuning trial, measured on held-out training data: {measure}."
