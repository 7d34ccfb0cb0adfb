"""The command line: its arguments and its exit status. Each command's imports wait until it is chosen."""

import argparse
import io
import os
import sys
from collections.abc import Sequence

from earl_ray.errors import InputError, Interrupted, SweepError
from earl_ray.importing import import_quickly
from earl_ray.version import __version__


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments`, or else on the command line, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A job's log may be ASCII, and neither a name nor a ± is worth a crash.
        sys.stdout.reconfigure(errors="replace")
    options = vars(build_parser().parse_args(arguments))
    try:
        return import_quickly(f"earl_ray.console.{options.pop('command')}").main(**options)
    except (InputError, SweepError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except (KeyboardInterrupt, Interrupted):
        print("Interrupted. What finished is stored, and the same command goes on from there.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # As after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def build_parser() -> argparse.ArgumentParser:
    """All the commands with their arguments."""
    parser = argparse.ArgumentParser(
        prog="earl-ray",
        description="Continual learning under noisy labels, on Ray.",
        epilog="Exit status: 0 all done, 1 some trial failed or the model is worse, 2 bad input and nothing started.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, about: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=about, description=about[0].upper() + about[1:] + ".")

    def add_set(to: argparse.ArgumentParser, form: str, about: str) -> None:
        to.add_argument("--set", dest="assignments", action="append", default=[], metavar=form, help=about)

    sweep = command("sweep", "run the trials of a search file that the store lacks")
    sweep.add_argument("search_file", metavar="SEARCH.yaml")
    sweep.add_argument("--store", metavar="URI", help="folder, s3:// or gs:// address (default: results/<name>)")
    add_set(sweep, "KEY=VALUE[,VALUE...]", "replace a setting or an axis; several values make an axis")
    sweep.add_argument("--dry-run", action="store_true", help="check everything, list the trials and start nothing")
    sweep.add_argument("--show-settings", action="store_true", help="a dry run that also shows every cell's settings")

    run = command("run", "run one trial in this process, without Ray")
    add_set(run, "KEY=VALUE", "a setting; see earl-ray list settings")
    run.add_argument("--store", metavar="URI", help="keep the trial's tables there (default: only print)")
    run.add_argument("--from", dest="source", metavar="STORE", help="take the settings from a trial in this store")
    run.add_argument("--trial", metavar="ID", help="that trial's id, or its start")

    check = command("check", "test whether this machine, or the cluster in RAY_ADDRESS, can train as configured")
    check.add_argument("search_file", nargs="?", metavar="SEARCH.yaml", help="default: a small built-in trial")
    check.add_argument("--store", metavar="URI", help="the store to test (default: results/<name>)")
    add_set(check, "KEY=VALUE[,VALUE...]", "replace a setting or an axis, as for sweep")

    status = command("status", "show what has finished, what is running, and what failed and why")
    status.add_argument("store", metavar="STORE")
    status.add_argument("--watch", action="store_true", help="keep it current, with the best cells so far")

    report = command("report", "write the tables and figures of one or more stores, and a page that shows them")
    report.add_argument("stores", nargs="+", metavar="STORE")
    report.add_argument("--out", metavar="DIR", help="default: STORE/report, or report for a bucket or several stores")
    about = "the column to compare by, such as faa_task_il or ff (default: faa)"
    report.add_argument("--measure", default="faa", metavar="COLUMN", help=about)
    for option, form, about in (
        ("--only", "KEY=VALUE[,VALUE...]", "report only these trials; KEY is a setting, search or code"),
        ("--baseline", "KEY=VALUE", "what the others are compared with (default: method=er_ace, if it is there)"),
    ):
        report.add_argument(option, action="append", default=[], metavar=form, help=about)
    about = "your own name for a method, a setting or a row, in tables and figures"
    report.add_argument("--rename", nargs=2, action="append", default=[], metavar=("OLD", "NEW"), help=about)

    merge = command("merge", "write the trials of one or more stores as a new, compact store")
    merge.add_argument("stores", nargs="+", metavar="STORE")
    merge.add_argument("--out", metavar="STORE", required=True, help="a new or empty folder, s3:// or gs:// address")
    for option, form, about in (
        ("--only", "KEY=VALUE[,VALUE...]", "take only these trials; KEY is a setting, status or search"),
        ("--without", "TRIAL_ID", "leave this trial out"),
    ):
        merge.add_argument(option, action="append", default=[], metavar=form, help=about)

    export = command("export", "write a trial's model for use elsewhere")
    export.add_argument("store", metavar="STORE")
    audit = command("audit", "list labels, likeliest wrong first: a trial's own, or new ones that an export judges")
    audit.add_argument("store", metavar="STORE|MODEL_DIR")
    audit.add_argument("source", metavar="DATA", nargs="?", help="with MODEL_DIR: the labelled data to judge")
    audit.add_argument("--checked", metavar="FILE.csv", help="verified labels, for the noise rate and calibration")
    add_set(audit, "KEY=VALUE", "with DATA: label_column")
    for of_store in (export, audit):
        of_store.add_argument("--trial", metavar="ID", help="default: the only one, or the winner of the best study")
    predict = command("predict", "classify a folder or a table with an exported model")
    update = command("update", "teach an exported model new data or take some back, and write a new export")
    for of_model in (predict, update):
        of_model.add_argument("model", metavar="MODEL_DIR")
    predict.add_argument("source", metavar="INPUT")
    update.add_argument("source", metavar="DATA", nargs="?", help="it is learnt last, with the classes' new names")
    for option, form, about in (
        ("--forget", "FILE", "first take back these samples, with the labels that they were learnt with"),
        ("--drop", "CLASS", "then remove this class"),
        ("--rename", "OLD=NEW", "then rename a class; classes that get one name are merged"),
    ):
        update.add_argument(option, action="append", default=[], metavar=form, help=about)
    predict.add_argument("--probabilities", action="store_true", help="add a column of probabilities for each class")
    add_set(update, "KEY=VALUE", "label_column, corrections, ignore, tasks, epochs, batch_size, lr or seed")
    for to_file in (audit, predict):
        to_file.add_argument("--out", metavar="FILE.csv", required=True)
    for to_folder in (export, update):
        to_folder.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
        to_folder.add_argument(
            "--without-buffer",
            action="store_true",
            help="for sharing: leave out training samples, their hashes and their sums",
        )

    evaluate = command("evaluate", "score an exported model on labelled data, and test it against an older one")
    evaluate.add_argument("model", metavar="MODEL_DIR")
    evaluate.add_argument("source", metavar="DATA")
    evaluate.add_argument("--against", metavar="OLD_DIR", help="exit with 1 if it is significantly worse than this one")
    add_set(evaluate, "KEY=VALUE", "label_column")

    listing = command("list", "show the methods, datasets, backbones or settings")
    listing.add_argument("kind", nargs="?", choices=["methods", "datasets", "backbones", "settings"])
    return parser
