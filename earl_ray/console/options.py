"""Options of the form KEY=VALUE that several commands share."""

from contextlib import suppress
from typing import Any

from earl_ray.errors import InputError
from earl_ray.results.load import Results
from earl_ray.settings.search import parse_overrides

# The values given for each key.
Assignments = dict[str, list[Any]]


def parse_assignments(option: str, texts: list[str]) -> Assignments:
    """The texts of an option such as --only, by key.

    Unlike --set, these are not checked against this release's choices: a store may hold any method.
    """
    parsed: Assignments = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not values:
            raise InputError(f"{option} {text}: write KEY=VALUE, as in {option} method=er_ace.")
        parsed.setdefault(name, []).extend(value.strip() for value in values.split(","))
    return parsed


def typed(assignments: Assignments, results: Results) -> Assignments:
    """The stored values decide the type, since a setting of a user's part is declared nowhere else."""
    values = {}
    for name, texts in assignments.items():
        holds_text = any(isinstance(row.get(name), str) for row in results.rows)
        values[name] = texts if holds_text else [_number_or_word(text) for text in texts]
    return values


def _number_or_word(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def narrowed(results: Results, wanted: Assignments) -> Results:
    """The trials that --only asks for."""
    return results.only(**typed(wanted, results)) if wanted else results


def only_label_column(assignments: list[str]) -> str | None:
    """The column of labels in `--set`, if any, for a command that learns nothing. Other settings are refused."""
    changes = parse_overrides(assignments)
    if wrong := [name for name, values in changes.items() if name != "label_column" or len(values) > 1]:
        raise InputError(f"--set {wrong[0]}: this command takes only label_column, with one value.")
    return changes["label_column"][0] if changes else None
