"""`earl-ray report`."""

from contextlib import suppress
from typing import Any

from earl_ray.errors import InputError
from earl_ray.locations import is_uri
from earl_ray.report.page import write_report
from earl_ray.report.published import paper_values
from earl_ray.results.load import Results, load
from earl_ray.results.revisions import code_by_trial

# The values given for each key.
Assignments = dict[str, list[Any]]


def main(
    stores: list[str], out: str | None, only: list[str], baseline: list[str], rename: list[tuple[str, str]]
) -> int:
    """Write the report of these stores, and print where its page is."""
    wanted, against = _assignments("--only", only), _assignments("--baseline", baseline)
    if several := [name for name, values in against.items() if len(values) > 1]:
        raise InputError(f"--baseline {several[0]} has several values. Give one.")
    results = load(*stores)
    if out is None:
        address = results.stores[0].address
        out = "report" if stores[1:] or is_uri(address) else f"{address}/report"
    page = write_report(
        _narrowed(results, _typed(wanted, results)),
        out,
        baseline={name: value for name, (value,) in _typed(against, results).items()},
        published=paper_values(results),
        rename=dict(rename),
    )
    print(f"Report: {page}")
    return 0


def _assignments(option: str, texts: list[str]) -> Assignments:
    """Unlike --set, these are not checked against this release's choices: a store may hold any method."""
    parsed: Assignments = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not values:
            raise InputError(f"{option} {text}: write KEY=VALUE, as in {option} method=er_ace.")
        parsed.setdefault(name, []).extend(value.strip() for value in values.split(","))
    return parsed


def _typed(assignments: Assignments, results: Results) -> Assignments:
    """The stored values decide the type, since a setting of a user's part is declared nowhere else."""
    typed = {}
    for name, texts in assignments.items():
        holds_text = any(isinstance(row.get(name), str) for row in results.rows)
        typed[name] = texts if holds_text else [_number_or_word(text) for text in texts]
    return typed


def _number_or_word(text: str) -> Any:
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)


def _narrowed(results: Results, wanted: Assignments) -> Results:
    """`code` is no stored column, so it is turned into the trials that have it."""
    columns = {name: values for name, values in wanted.items() if name != "code"}
    if "code" in wanted:
        code = code_by_trial(results.rows)
        trial_ids = [trial_id for trial_id in code if code[trial_id] in wanted["code"]]
        if not trial_ids:
            found = ", ".join(sorted(set(code.values()))) or "none"
            raise InputError(f"No trial has code={','.join(map(str, wanted['code']))}. The store has: {found}.")
        results = results.only(trial_id=trial_ids)
        results.chosen = {"code": wanted["code"]}
    return results.only(**columns) if columns else results
