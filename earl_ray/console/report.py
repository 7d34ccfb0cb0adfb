"""`earl-ray report`."""

from contextlib import suppress
from typing import Any

from earl_ray.errors import InputError
from earl_ray.locations import is_uri
from earl_ray.report.page import write_report
from earl_ray.report.published import paper_values
from earl_ray.results.load import load
from earl_ray.results.schema import SCHEMAS


def main(stores: list[str], out: str | None, only: list[str], baseline: list[str]) -> int:
    wanted, against = _assignments("--only", only), _assignments("--baseline", baseline)
    if several := [name for name, values in against.items() if len(values) > 1]:
        raise InputError(f"--baseline {several[0]} has several values. Give one.")
    results = load(*stores)
    if out is None:
        address = results.stores[0].address
        out = "report" if stores[1:] or is_uri(address) else f"{address}/report"
    page = write_report(
        results.only(**wanted) if wanted else results,
        out,
        baseline={name: one for name, (one,) in against.items()},
        published=paper_values(results),
    )
    print(f"Report: {page}")
    return 0


def _assignments(option: str, texts: list[str]) -> dict[str, list[Any]]:
    """Unlike --set, these are not checked against this release's choices: a store may hold any method."""
    parsed: dict[str, list[Any]] = {}
    for text in texts:
        name, _, values = (part.strip() for part in text.partition("="))
        if not name or not values:
            raise InputError(f"{option} {text}: write KEY=VALUE, as in {option} method=er_ace.")
        parsed.setdefault(name, []).extend(_value(name, value.strip()) for value in values.split(","))
    return parsed


def _value(name: str, text: str) -> Any:
    columns = SCHEMAS["trials"]
    if name not in columns.names or columns.field(name).type == "string":
        return text
    for number in (int, float):
        with suppress(ValueError):
            return number(text)
    return {"true": True, "false": False, "null": None}.get(text.lower(), text)
