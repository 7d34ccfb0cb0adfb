"""The pages on the commands and on the Python API. Each function yields its page's paragraphs and tables."""

import argparse
import html
import inspect
import pkgutil
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import earl_ray
from analysis.reference.markdown import table
from earl_ray.cli import build_parser

# What the public functions return, and what a user's own parts are given or derive from.
_FURTHER_NAMES = (
    "earl_ray.results.load.Results",
    "earl_ray.testing.check_method",
    "earl_ray.learn.terms.TrainingStep",
    "earl_ray.learn.bench.Bench",
    "earl_ray.learn.buffer.Buffer",
    "earl_ray.learn.base.TaskPart",
    "earl_ray.learn.base.Learner",
    "earl_ray.learn.base.Epoch",
)


def commands_page() -> Iterator[str]:
    """Each command with its arguments."""
    parser = build_parser()
    yield "# Commands"
    yield f"`earl-ray sweep` is the same as `python -m earl_ray.sweep`. {parser.epilog}"
    # argparse has no public way to list a parser's arguments.
    commands = next(each for each in parser._actions if isinstance(each, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        arguments = [each for each in command._actions if each.dest != "help"]
        yield f"## {name}"
        yield command.description
        yield "```\n" + " ".join(["earl-ray", name, *map(_usage, arguments)]) + "\n```"
        if explained := [[f"`{_form(each)}`", html.escape(each.help, quote=False)] for each in arguments if each.help]:
            yield table(["Argument", "Meaning"], explained)


def python_page() -> Iterator[str]:
    """Each public function and class with its docstring, as `help()` gives it."""
    yield "# Python API"
    public = [f"earl_ray.{name}" for name in earl_ray.__all__ if not name.startswith("_")]
    for name in (*public, *_FURTHER_NAMES):
        member = pkgutil.resolve_name(name)
        yield f"## {name}"
        entries = _class_entries(member) if inspect.isclass(member) else [_function_entry(member)]
        yield "```text\n" + "\n\n".join(entries) + "\n```"


def _form(argument: argparse.Action) -> str:
    if argument.nargs == 0:
        return argument.option_strings[0]
    value = argument.metavar or "|".join(argument.choices or [argument.dest.upper()])
    return " ".join([*argument.option_strings[:1], *([value] if isinstance(value, str) else value)])


def _usage(argument: argparse.Action) -> str:
    form = _form(argument) + ("..." if argument.nargs == "+" else "")
    return form if argument.required else f"[{form}]"


def _class_entries(owner: type) -> Iterator[str]:
    yield f"class {owner.__name__}\n{_indented(owner)}"
    for name, member in vars(owner).items():
        # scikit-learn adds methods of its own to an estimator's class.
        is_ours = getattr(member, "__module__", owner.__module__) == owner.__module__
        if name.startswith("_") or not member.__doc__:
            continue
        if isinstance(member, property | cached_property):
            yield f"{name}\n{_indented(member)}"
        elif is_ours and (inspect.isfunction(member) or isinstance(member, classmethod)):
            yield _function_entry(getattr(owner, name))


def _function_entry(function: Callable[..., Any]) -> str:
    """Without annotations, whose text differs between versions of Python and NumPy."""
    parameters = [
        each.replace(annotation=each.empty)
        for each in inspect.signature(function).parameters.values()
        if each.name != "self"
    ]
    return f"{function.__name__}{inspect.Signature(parameters)}\n{_indented(function)}"


def _indented(member: Any) -> str:
    return "\n".join(f"    {line}".rstrip() for line in (inspect.getdoc(member) or "").splitlines())
