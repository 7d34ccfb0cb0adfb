"""The few pieces of Markdown that the reference is made of."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table whose cells may hold a vertical bar."""
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def code(values: Iterable[str]) -> str:
    """Each value as code, joined by commas."""
    return ", ".join(f"`{value}`" for value in values)
